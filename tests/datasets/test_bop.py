import pytest

from rgbd_edge.core.errors import InputError
from rgbd_edge.datasets.formats import dataset_splits, open_dataset


def test_scenes_splits_and_visibility(write_bop_scene, tmp_path):
    write_bop_scene(tmp_path / "train_pbr/000000", mm_per_unit=0.1)
    write_bop_scene(tmp_path / "train_pbr/000001")
    write_bop_scene(tmp_path / "test/000001", object_id=12)
    assert dataset_splits(tmp_path) == ["train", "test"]
    train = open_dataset(tmp_path, "train")
    assert train.labels == open_dataset(tmp_path, "test").labels == ("2", "5", "12")
    assert [item.frame.depth[0, 0] for item in train] == pytest.approx([0.5, 0.5, 5, 5])
    last = train[3]
    assert (last.frame.name, last.frame.intrinsics.fx) == ("000001_000001", 51)
    assert last.truth.boxes.tolist() == [[1, 2, 12, 23], [5, 5, 8, 8]]  # the last pixel is inside
    assert last.truth.class_ids.tolist() == [1, 0] and last.truth.ignored.tolist() == [False, True]
    assert [item.frame.name for item in open_dataset(tmp_path / "train_pbr", "val")] == ["000001_000000"]


@pytest.mark.parametrize(
    ("name", "message"), [("depth/000001.png", "image 1, whose"), ("scene_gt_info.json", "no file.*gt_info")]
)
def test_missing_file(write_bop_scene, tmp_path, name, message):
    (write_bop_scene(tmp_path) / name).unlink()
    with pytest.raises(InputError, match=message):
        open_dataset(tmp_path, "train")
