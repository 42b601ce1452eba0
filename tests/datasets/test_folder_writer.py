import numpy as np
import pytest

from rgbd_edge.core.errors import InputError
from rgbd_edge.datasets.folder_writer import write_dataset
from rgbd_edge.datasets.formats import open_dataset
from rgbd_edge.datasets.simulated import SimulatedDataset

SCENES = SimulatedDataset(range(3), (64, 48), by_kind=True)


def test_round_trip_of_splits_whose_names_collide(tmp_path):
    splits = {"train": SCENES, "val": SimulatedDataset(range(1), (32, 32), by_kind=True)}
    write_dataset(tmp_path / "new", splits)
    for split, dataset in splits.items():
        again = open_dataset(tmp_path / "new", split)
        assert again.labels == dataset.labels
        for before, after in zip(dataset, again, strict=True):
            assert np.array_equal(before.frame.color, after.frame.color)
            assert np.abs(before.frame.depth - after.frame.depth).max() < 0.00051
            assert before.frame.intrinsics == after.frame.intrinsics
            for name, values in vars(before.truth).items():
                assert np.array_equal(values, getattr(after.truth, name))


def test_existing_files_are_never_replaced(tmp_path):
    (tmp_path / "train.json").write_text("mine")
    with pytest.raises(InputError, match="already exists"):
        write_dataset(tmp_path, {"train": SCENES})
    assert (tmp_path / "train.json").read_text() == "mine"


@pytest.mark.parametrize(
    ("split", "units", "message"),
    [("train", 1e6, "16 bits"), ("../up", 1000, "name"), ("camera", 1000, "name")],
)
def test_a_failure_leaves_nothing(tmp_path, split, units, message):
    with pytest.raises(InputError, match=message):
        write_dataset(tmp_path / "new", {split: SCENES}, depth_units_per_meter=units)
    assert not any(tmp_path.iterdir())
