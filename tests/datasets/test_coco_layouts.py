import json

import cv2
import numpy as np
import pytest

from rgbd_edge.datasets.formats import dataset_splits, open_dataset
from rgbd_edge.datasets.formats.coco import recorded_names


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
    assert recorded_names(["20240101-1200.png"]) == {"20240101-1200.png": "20240101-1200"}
