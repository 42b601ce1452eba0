"""The contract of every label format. A new row in FORMATS needs an example with a train split here."""

import pickle

import label_examples as examples
import numpy as np
import pytest
from label_examples import put, write_voc, write_yolo

from rgbd_edge.capture.simulated import FIRST_SEED
from rgbd_edge.core.errors import InputError
from rgbd_edge.datasets.folder_writer import write_dataset
from rgbd_edge.datasets.formats import FORMATS, dataset_splits, open_dataset
from rgbd_edge.datasets.simulated import MAX_SCENES, SimulatedDataset
from rgbd_edge.sources import open_source, source_paths


def coco_example(folder):
    write_dataset(folder, {"train": SimulatedDataset(range(2), (64, 48), by_kind=True)})
    return folder


EXAMPLES = {
    "yolo": write_yolo,
    "voc": write_voc,
    "tools": examples.write_labelme,
    "simulated": lambda folder: "simulated:2",
    "coco": coco_example,
}


@pytest.mark.parametrize("name", ["simulated", *(row.module.__name__.rpartition(".")[2] for row in FORMATS)])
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
    for item, played in zip(items, open_source(path, split="train"), strict=True):
        assert (played.name, played.intrinsics) == (item.frame.name, item.frame.intrinsics)
        assert np.array_equal(played.color, item.frame.color) and np.array_equal(
            played.depth, item.frame.depth
        )
    if name != "simulated":
        assert len(list(open_source(path))) == 2
        assert tmp_path in dataset.paths and tmp_path in source_paths(path, split="train")


def test_a_label_file_plays_and_its_paths_reach_what_lies_elsewhere(tmp_path):
    root = write_yolo(tmp_path / "far")
    config = put(tmp_path / "project/data.yaml", f"path: {root}\ntrain: images/train\nnc: 3")
    assert [frame.depth[0, 0] for frame in open_source(config)] == [1.5, 1.5]
    expected = {config, *(root / name for name in ("images", "labels", "depth", "camera.json"))}
    assert set(open_dataset(config, "train").paths) == set(source_paths(config)) == expected


def test_a_bad_label_does_not_stop_playing(tmp_path, caplog):
    put(write_yolo(tmp_path) / "labels/train/a1.txt", "nonsense")
    assert len(list(open_source(tmp_path))) == 2 and "a1.txt, line 1" in caplog.text
    with pytest.raises(InputError, match="no split 'night'"):
        open_source(tmp_path, split="night")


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


@pytest.mark.parametrize("style", [(), (examples.as_on_windows, ".PNG", "\\")], ids=["plain", "windows"])
@pytest.mark.parametrize(
    "name", ["coco", "yolo", "darknet", "voc", "kitti", "bop", "labelme", "label_studio", "cvat"]
)
def test_same_boxes(name, style, tmp_path):
    dataset = open_dataset(getattr(examples, f"write_{name}")(tmp_path / "données [1]", *style), "train")
    assert dataset.labels == (("1", "2", "3") if name == "bop" else examples.NAMES)
    for item, rows in zip(dataset, examples.BOXES.values(), strict=True):
        assert np.column_stack([item.truth.class_ids, item.truth.boxes]).tolist() == list(map(list, rows))
        assert not item.truth.ignored.any()
        assert name == "kitti" or (item.frame.depth == 1.5).all()
