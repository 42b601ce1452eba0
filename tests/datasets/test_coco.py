import json
import shutil

import cv2
import numpy as np
import pytest
from PIL import Image

from rgbd_edge.capture.frame_names import recorded_stems
from rgbd_edge.core.errors import InputError
from rgbd_edge.datasets.check import check_dataset
from rgbd_edge.datasets.formats import dataset_splits, open_dataset

IMAGE = {"id": 1, "file_name": "color/a.png"}
CATEGORIES = [{"id": 10, "name": "cup"}, {"id": 2, "name": "box"}]


def box(**changes):
    return {"id": 7, "image_id": 1, "category_id": 10, "bbox": [1, 2, 10, 20], **changes}


@pytest.fixture
def written(tmp_path):
    """Write a split over one 40x30 frame, and return the folder."""
    for sensor, image in (
        ("color", np.zeros((30, 40, 3), np.uint8)),
        ("depth", np.full((30, 40), 900, np.uint16)),
    ):
        (tmp_path / sensor).mkdir()
        cv2.imwrite(str(tmp_path / sensor / "a.png"), image)
    (tmp_path / "camera.json").write_text('{"depth_units_per_meter": 1000}')

    def write(*annotations, split="train", images=(IMAGE,), categories=CATEGORIES):
        coco = {"images": images, "annotations": annotations, "categories": categories}
        (tmp_path / f"{split}.json").write_text(json.dumps(coco))
        return tmp_path

    return write


def test_boxes_classes_and_crowds(written):
    folder = written(box(), box(category_id="2", image_id="1", iscrowd=1.0, bbox=[-1, 0, 42, 30.5]))
    dataset = open_dataset(folder, "train")
    dataset[0].truth.boxes[:] = 0  # must not reach the next read
    truth = dataset[0].truth
    assert truth.boxes.tolist() == [[1, 2, 11, 22], [0, 0, 40, 30]]
    assert dataset.labels == ("box", "cup") and truth.class_ids.tolist() == [1, 0]
    assert truth.ignored.tolist() == [False, True]


@pytest.mark.parametrize("name", ["a.png", "C:\\Users\\me\\a.jpg", "/data/upload/a.png", "a_png.rf.0f3c.jpg"])
def test_foreign_path_and_no_boxes(written, name):
    labelled = open_dataset(written(images=[{"id": "x", "file_name": name}]), "train")[0]
    assert labelled.frame.name == "a" and labelled.truth.boxes.shape == (0, 4)


def test_splits_that_number_classes_differently_share_labels(written):
    written(box())
    folder = written(
        box(category_id=0), split="val", categories=[{"id": 0, "name": "cup "}, {"id": 1, "name": "can"}]
    )
    train, val = open_dataset(folder, "train"), open_dataset(folder, "val")
    assert train.labels == val.labels == ("box", "cup", "can")
    assert val[0].truth.class_ids.tolist() == [1]


@pytest.mark.parametrize("parent", ["things", "cup"])
def test_roboflow_parent_is_no_class(written, parent):
    categories = [{"id": 0, "name": parent, "supercategory": "none"}]
    categories += [{**category, "supercategory": parent} for category in CATEGORIES]
    assert open_dataset(written(box(), categories=categories), "train").labels == ("box", "cup")


def test_other_json_files_are_not_splits(written):
    for split in ("night", "test", "train"):
        folder = written(split=split)
    (folder / "detections.json").write_text("[]")
    (folder / "report.json").write_text('{"images": 31}')
    assert dataset_splits(folder) == ["train", "test", "night"]
    with pytest.raises(InputError, match=r"no split 'val'.*train, test, night"):
        open_dataset(folder, "val")


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"bbox": [30, 2, 20, 5]}, "annotation 7 of color/a.png lies outside its 40x30"),
        ({"bbox": [40, 2, 1, 5]}, "annotation 7.*outside"),
        ({"bbox": ["nan", 2, 1, 5]}, "annotation 7.*outside"),
        ({"bbox": [5, 5, -2, 5]}, "annotation 7.*no area"),
        ({"bbox": [0.25, 0.4, 0.5, 0.2]}, "annotation 7.*shares of the image"),
        ({"bbox": [5, 5]}, "annotation 7.*four numbers"),
        ({"image_id": 9}, "annotation 7 has image_id 9"),
        ({"category_id": 9}, "annotation 7 has category_id 9"),
    ],
)
def test_bad_annotation(written, changes, message):
    with pytest.raises(InputError, match=rf"train\.json.*{message}"):
        open_dataset(written(box(**changes)), "train")


@pytest.mark.parametrize(
    ("images", "message"),
    [
        ([], "no images"),
        ([IMAGE, IMAGE], "image id 1 2 times"),
        ([IMAGE, {"id": 2, "file_name": "elsewhere/a.png"}], "a.png 2 times"),
        ([IMAGE, {"id": 2, "file_name": "b.png"}], "is missing 1 of the 2 .*: b"),
        ([{**IMAGE, "width": 30, "height": 40}], "is 40x30 .* at 30x40"),
    ],
)
def test_bad_image_list(written, images, message):
    with pytest.raises(InputError, match=message):
        open_dataset(written(images=images), "train")


def test_missing_depth_file_is_refused_but_color_alone_opens(written):
    folder = written(box())
    (folder / "depth/a.png").unlink()
    with pytest.raises(InputError, match="is missing its depth"):
        open_dataset(folder, "train")
    shutil.rmtree(folder / "depth")
    assert open_dataset(folder, "train")[0].frame.depth is None


def test_unaligned_depth_is_found_at_open(written):
    folder = written()
    cv2.imwrite(str(folder / "depth/a.png"), np.full((15, 20), 900, np.uint16))
    with pytest.raises(InputError, match=r"a\.png is 40x30 but .*a\.png is 20x15"):
        open_dataset(folder, "train")


@pytest.mark.parametrize("name", [" ", "\x1b[32mcup"])
def test_unprintable_class_name(written, name):
    with pytest.raises(InputError, match=r"class name.*categories\[0\]"):
        open_dataset(written(categories=[{"id": 1, "name": name}]), "train")


def test_given_unit_wins(written):
    assert open_dataset(written(), "train", depth_units_per_meter=450)[0].frame.depth[0, 0] == 2


def test_real_frames_match_opencv(real_data):
    dataset = open_dataset(real_data / "tabletop", "val")
    frame = dataset[0].frame
    stored = cv2.imread(str(real_data / f"tabletop/depth/{frame.name}.png"), cv2.IMREAD_UNCHANGED)
    assert len(dataset) == 8 and np.array_equal(np.rint(frame.depth * 1000), stored)


def export(root, label_file, images, depths, name, count):
    """Frame n has a box at x = n and lies at n + 1 meters."""
    names = [name.format(n=n, mixed=f"{99 - n:08x}") for n in range(count)]
    for folder in (root / images, root / depths, (root / label_file).parent):
        folder.mkdir(parents=True, exist_ok=True)
    for n, one in enumerate(names):
        cv2.imwrite(str(root / images / one.split("\\")[-1]), np.zeros((30, 40, 3), np.uint8))
        cv2.imwrite(str(root / depths / f"é{n}.png"), np.full((30, 40), 1000 * (n + 1), np.uint16))
    coco = {
        "images": [{"id": n, "file_name": one} for n, one in enumerate(names)],
        "annotations": [{"image_id": n, "category_id": 1, "bbox": [n, 2, 5, 5]} for n in range(count)],
        "categories": [{"id": 1, "name": "007"}],
    }
    (root / label_file).write_text(json.dumps(coco, indent=1), encoding="utf-8-sig", newline="\r\n")


def frames(path, split):
    dataset = open_dataset(path, split, depth_units_per_meter=1000)
    assert dataset.labels == ("007",)
    assert all(item.frame.depth[0, 0] == item.truth.boxes[0, 0] + 1 for item in dataset)
    return [item.truth.boxes[0, 0] for item in dataset]


@pytest.mark.parametrize(
    "layout",
    [
        ("annotations/instances_val2017.json", "val2017", "depth/val2017", "é{n}.JPG"),
        ("annotations/instances_Validation.json", "images/Validation", "depth", "é{n}.png"),
        ("valid/_annotations.coco.json", "valid", "depth", "é{n}_png.rf.{mixed}.jpg"),
    ],
)
def test_stated_split(tmp_path, layout):
    export(tmp_path, *layout, count=2)
    for path in (tmp_path, tmp_path / layout[0]):
        assert dataset_splits(path) == ["val"] and frames(path, "val") == [0, 1]


@pytest.mark.parametrize(
    "layout",
    [
        ("annotations/instances_default.json", "images/default", "depth", "é{n}.png"),
        ("result.json", "images", "depth", "images\\{mixed}-é{n}.png"),
    ],
)
def test_one_file_is_divided_in_recorded_order(tmp_path, layout, caplog):
    export(tmp_path, *layout, count=12)
    for path in (tmp_path, tmp_path / layout[0]):
        assert [frames(path, split) for split in dataset_splits(path)] == [[*range(8)], [8, 9], [10, 11]]
    assert "states no splits" in caplog.text


def test_a_date_is_no_upload_prefix():
    assert recorded_stems(["20240101-1200"]) == ["20240101-1200"]


@pytest.mark.parametrize(
    ("changes", "corners"),
    [
        (
            {"bbox": [10, 12.5, 20, 5], "attributes": {"occluded": False, "rotation": 90.0}},
            [17.5, 5, 22.5, 25],
        ),
        ({"bbox": [0, 0, 20, 4], "attributes": {"rotation": 270}}, [8, 0, 12, 12]),
        ({"attributes": ["shiny"]}, [1, 2, 11, 22]),
        ({"bbox": [], "segmentation": [[3, 4, 9, 4, 9, 8], [20, 20, 21, 21, 20, 21]]}, [3, 4, 21, 21]),
    ],
)
def test_the_upright_box_around_a_shape(written, changes, corners):
    assert open_dataset(written(box(**changes)), "train")[0].truth.boxes.tolist() == [corners]


MASK = {"iscrowd": 1, "segmentation": {"size": [30, 40], "counts": [32, 20, 1148]}}


def test_masks_marked_as_crowds(written, caplog):
    with pytest.raises(InputError, match=r"3 of its 4 annotations as crowds \(iscrowd\)"):
        open_dataset(written(box(), *[box(**MASK)] * 3), "train")
    for annotations in [box(**MASK, ignore=1)] * 3, [*[box()] * 9, *[box(**MASK)] * 3]:
        assert open_dataset(written(*annotations), "train")[0].truth.ignored.sum() == 3
    from_cvat = written(*[box(**MASK, attributes={"occluded": False})] * 3)
    assert not open_dataset(from_cvat, "train")[0].truth.ignored.any()
    assert "read as objects (3 in train)" in caplog.text


@pytest.mark.parametrize("spelling", ["Wine glass", "wine_glass", "wineglass"])
def test_two_spellings_of_a_class(written, spelling):
    both = [{"id": 10, "name": "wine glass"}, {"id": 11, "name": spelling}]
    written(box(), categories=both[:1])
    with pytest.raises(InputError, match=f"both 'wine glass' and '{spelling}'"):
        open_dataset(written(box(category_id=11), split="val", categories=both[1:]), "train")
    assert len(open_dataset(written(box(), categories=both), "train").labels) == 2


def test_overshoot_and_empty_boxes_are_mended_and_counted(written):
    folder = written(box(bbox=[-4, 500, 804, 500]), box(bbox=[1900, 5, 130, 9]), box(bbox=[7, 7, 3, 0]))
    shutil.rmtree(folder / "depth")
    cv2.imwrite(str(folder / "color/a.png"), np.zeros((1500, 2000), np.uint8))
    findings = check_dataset(folder)
    assert findings.datasets["train"].truths[0].boxes.tolist() == [[0, 500, 800, 1000], [1900, 5, 2000, 14]]
    warnings = " ".join(findings.warnings)
    assert (
        not findings.errors and "their image (2 in train)" in warnings and "dropped (1 in train)" in warnings
    )


@pytest.mark.parametrize(
    "names",
    [
        ("Train.json", "Valid.json"),
        ("coco_train.json", "coco_dev.json"),
        ("annotations/training-set.json", "annotations/validation-set.json"),
        ("train/labels.json", "valid/annotations.json"),
    ],
)
def test_spellings_of_splits(written, names):
    for name in names:
        folder = written(box())
        (folder / name).parent.mkdir(exist_ok=True)
        (folder / "train.json").rename(folder / name)
    assert dataset_splits(folder) == ["train", "val"] and len(open_dataset(folder, "val")) == 1


@pytest.mark.parametrize(("size", "shape"), [((40, 30), (30, 40)), ((30, 40), (40, 30))])
def test_the_labelled_size_tells_which_way_up_a_picture_was(written, size, shape):
    folder = written(box(), images=[{**IMAGE, "width": size[0], "height": size[1]}])
    shutil.rmtree(folder / "depth")
    exif = Image.Exif()
    exif[0x0112] = 6
    Image.new("RGB", (40, 30)).save(folder / "color/a.png", exif=exif)
    assert open_dataset(folder, "train")[0].frame.color.shape[:2] == shape
