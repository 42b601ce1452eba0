"""The contract of every label format. A new row in FORMATS needs an example with a train split here."""

import pickle

import numpy as np
import pytest
from label_examples import write_voc, write_yolo

from rgbd_edge.capture.simulated import FIRST_SEED
from rgbd_edge.core.errors import InputError
from rgbd_edge.datasets.folder_writer import write_dataset
from rgbd_edge.datasets.formats import FORMATS, dataset_splits, open_dataset
from rgbd_edge.datasets.simulated import MAX_SCENES, SimulatedDataset


def coco_example(folder):
    write_dataset(folder, {"train": SimulatedDataset(range(2), (64, 48), by_kind=True)})
    return folder


EXAMPLES = {
    "yolo": write_yolo,
    "voc": write_voc,
    "simulated": lambda folder: "simulated:2",
    "coco": coco_example,
}


@pytest.mark.parametrize("name", [row.splits.__module__.rpartition(".")[2] for row in FORMATS])
def test_contract(name, tmp_path, write_kitti, write_bop_scene):
    path = {**EXAMPLES, "kitti": write_kitti, "bop": write_bop_scene}[name](tmp_path)
    assert dataset_splits(path)[0] == "train"
    dataset = pickle.loads(pickle.dumps(open_dataset(path, "train")))
    items = list(dataset)
    assert len(items) == len(dataset) == len({item.frame.name for item in items}) == 2
    assert np.array_equal(items[-1].frame.color, dataset[-1].frame.color)
    for item in items:
        boxes, class_ids, ignored = item.truth.boxes, item.truth.class_ids, item.truth.ignored
        assert (boxes.dtype, class_ids.dtype, ignored.dtype) == (np.float32, np.int64, bool)
        assert boxes.shape == (len(class_ids), 4) == (len(ignored), 4)
        assert (boxes >= 0).all() and (boxes <= item.frame.size_px * 2).all()
        assert set(class_ids) <= set(range(len(dataset.labels)))


def test_simulated_splits_and_source_share_no_scene():
    assert [len(open_dataset("simulated", split)) for split in dataset_splits("simulated")] == [
        2000,
        100,
        100,
    ]
    train, val, test = (
        open_dataset(f"simulated:{MAX_SCENES}", split).seeds for split in ("train", "val", "test")
    )
    assert train.stop <= val.start < val.stop <= test.start < test.stop <= FIRST_SEED
    assert open_dataset("simulated", "test").seeds == test


@pytest.mark.parametrize("path", ["simulated:0", "simulated:x", "simulated:", "nowhere", __file__])
def test_no_dataset(path):
    with pytest.raises(InputError, match=r"number of scenes|no dataset|not a dataset"):
        open_dataset(path, "train")
