"""The same labels give the same boxes in every format, however they were saved."""

import label_examples as examples
import numpy as np
import pytest

from rgbd_edge.datasets.formats import open_dataset


@pytest.mark.parametrize("style", [(), (examples.as_on_windows, ".PNG", "\\")], ids=["plain", "windows"])
@pytest.mark.parametrize("name", ["coco", "yolo", "darknet", "voc", "kitti", "bop"])
def test_same_boxes(name, style, tmp_path):
    dataset = open_dataset(getattr(examples, f"write_{name}")(tmp_path / "données [1]", *style), "train")
    assert dataset.labels == (("1", "2", "3") if name == "bop" else examples.NAMES)
    for item, rows in zip(dataset, examples.BOXES.values(), strict=True):
        assert np.column_stack([item.truth.class_ids, item.truth.boxes]).tolist() == list(map(list, rows))
        assert not item.truth.ignored.any()
        assert name == "kitti" or (item.frame.depth == 1.5).all()
