import json
import shutil

import numpy as np
import pytest
from PIL import Image
from toy_model import ToyDataset

from rgbd_edge.core.errors import InputError
from rgbd_edge.datasets.check import check_dataset, write_contact_sheet
from rgbd_edge.datasets.folder_writer import write_dataset


@pytest.fixture
def data(tmp_path):
    write_dataset(tmp_path / "data", {"train": ToyDataset(range(6)), "val": ToyDataset((6, 7))})
    return tmp_path / "data"


def set_boxes(path, boxes):
    coco = json.loads(path.read_text())
    first = coco["annotations"][0]
    coco["annotations"] = [first | {"id": row, "bbox": box} for row, box in enumerate(boxes)]
    path.write_text(json.dumps(coco))


def set_depth(data, stem, stored, side_px=128):
    Image.fromarray(np.full((side_px, side_px), stored, np.uint16)).save(data / "depth" / f"{stem}.png")


def assert_one_each(messages, *parts):
    assert [sum(part in message for message in messages) for part in parts] == [1] * len(parts), messages
    assert len(messages) == len(parts), messages


def test_a_clean_dataset_has_only_figures(data):
    findings = check_dataset(data)
    assert findings.errors + findings.warnings == []
    train = findings.splits["train"]
    assert (train.frames, train.boxes, train.sizes_px) == (6, {"object": 6}, {(128, 128): 6})
    assert {median_m for _, median_m in train.medians_m} == {3}


def test_every_error_is_listed_and_fails_the_command(data, command):
    set_boxes(data / "train.json", [[0, 0, 32, 32], [5, 5, -2, 9], [500, 0, 9, 9]])
    set_depth(data, "cell1", 3000, side_px=64)
    (data / "depth" / "cell3.png").unlink()
    picture = data / "color" / "cell7.png"
    picture.write_bytes(picture.read_bytes()[:-40])
    done = command("rgbd-train", "check", data, "--sheet", data / "sheet.png")
    errors = [line for line in done.stdout.splitlines() if line.startswith("error")]
    assert_one_each(errors, "has no area", "lies outside", "64x64", "cell3", "cell7")
    assert done.returncode == 1
    assert "5 errors" in done.stderr
    assert (data / "sheet.png").exists()


def test_what_only_harms_the_result_is_a_warning(data):
    set_boxes(data / "train.json", [[0, 0, 32, 32], [0, 0, 32, 32], [50, 50, 2, 9]])
    shutil.copy(data / "color" / "cell2.png", data / "color" / "cell6.png")
    shutil.copy(data / "depth" / "cell2.png", data / "depth" / "spare.png")
    set_depth(data, "cell1", 3)
    set_depth(data, "cell3", 0)
    findings = check_dataset(data)
    assert findings.errors == []
    assert_one_each(
        findings.warnings,
        "under 4 px",
        "same box twice",
        "train/cell2 = val/cell6",
        "spare.png",
        "train/cell1 at 0.003 m",
        "depth missing (1): train/cell3",
    )


def test_what_training_refuses_is_an_error(data):
    set_boxes(data / "val.json", [])
    (data / "train.json").unlink()
    assert_one_each(check_dataset(data).errors, "no train split", "val split has no labelled object")


def test_a_wrong_unit_is_an_error(data):
    errors = check_dataset(data, depth_units_per_meter=1).errors
    assert errors
    assert all("Are the units right?" in error for error in errors)


def test_the_box_surrounds_its_object_on_color_and_on_depth(tmp_path):
    write_contact_sheet(tmp_path / "sheet.PNG", {"train": ToyDataset([6])})
    sheet = np.asarray(Image.open(tmp_path / "sheet.PNG"))
    for half in sheet[:, :320], sheet[:, 320:]:
        rows, columns = np.nonzero((half == (0x40, 0xFF, 0x70)).all(axis=2))
        assert (columns.min(), columns.max(), rows.max() - rows.min()) == (120, 180, 60)
        inside, outside = half[rows.max() - 8, 150], half[rows.max() + 8, 150]
        assert inside[0] > 150 > outside[0]  # red on color, and red for near on depth


def test_a_name_that_is_no_picture_is_refused(tmp_path):
    with pytest.raises(InputError, match=r"\.jpg or \.png"):
        check_dataset("simulated", sheet=tmp_path / "train.json")


def test_val_without_a_class_of_train_is_an_error(data):
    (data / "val.json").write_text((data / "val.json").read_text().replace('"object"', '"thing"'))
    assert_one_each(check_dataset(data).errors, "No class of val (thing)")


@pytest.mark.parametrize("name", ["color/cell1.png", "depth/new.png", "color/../color/new.jpg", "link.png"])
def test_the_sheet_neither_replaces_nor_joins_the_frames(data, name):
    (data / "link.png").symlink_to("color/cell2.png")
    before = {path: path.read_bytes() for path in data.glob("*/*")}
    with pytest.raises(InputError, match="`sheet`"):
        check_dataset(data, sheet=data / name)
    for _ in range(2):
        assert check_dataset(data, sheet=data / "sheet.jpg").sheet.is_file()
    assert {path: path.read_bytes() for path in data.glob("*/*")} == before
