import shutil

import cv2
import numpy as np
import pytest

from rgbd_edge.bench.accuracy import _match
from rgbd_edge.capture.stereo import matching
from rgbd_edge.core.detections import Detections
from rgbd_edge.core.errors import InputError
from rgbd_edge.datasets.dataset import collecting
from rgbd_edge.datasets.formats import dataset_splits, open_dataset
from rgbd_edge.datasets.formats.kitti import read_objects


def median_m(folder):
    depth = open_dataset(folder, "train")[0].frame.depth
    return np.median(depth[depth > 0])


def test_depth_is_cached_until_an_input_changes(write_kitti, tmp_path, monkeypatch):
    monkeypatch.setenv("RGBD_EDGE_CACHE", str(tmp_path / "cache"))
    folder = write_kitti(tmp_path / "data")
    assert median_m(folder) == pytest.approx(10, rel=0.01)
    with monkeypatch.context() as patch:
        patch.setattr(matching, "StereoDepth", None)
        assert median_m(folder) == pytest.approx(10, rel=0.01)
    (cached,) = (tmp_path / "cache/stereo").iterdir()
    cached.write_bytes(cached.read_bytes()[:100])
    assert median_m(folder) == pytest.approx(10, rel=0.01)
    calibration = folder / "calib/000000.txt"
    calibration.write_text(calibration.read_text().replace("-50", "-100"))
    assert median_m(folder) == pytest.approx(20, rel=0.01)
    left = cv2.imread(str(folder / "image_2/000000.png"))
    cv2.imwrite(str(folder / "image_3/000000.png"), np.roll(left, -10, axis=1))
    assert median_m(folder) == pytest.approx(10, rel=0.01)
    monkeypatch.setenv("RGBD_EDGE_CACHE", str(cached))  # a file, so nothing can be written below it
    assert median_m(folder) == pytest.approx(10, rel=0.01)


def test_dont_care_spares_every_class(write_kitti, tmp_path):
    dataset = open_dataset(write_kitti(tmp_path), "train")
    assert dataset.labels == ("Car", "Pedestrian")
    boxes = np.array([[62, 7, 70, 20]] * 2, np.float32)
    found = Detections(boxes, np.ones(2), np.arange(2), np.zeros((2, 3)), dataset.labels)
    matches = _match([found], [dataset[0].truth], dataset.labels)
    assert [one.ignored.all() for one in matches.values()] == [True, True]


def test_image_sets_without_the_unlabelled_test_list(write_kitti, tmp_path):
    write_kitti(tmp_path / "training", count=3)
    assert dataset_splits(tmp_path) == ["train", "val", "test"]
    (tmp_path / "ImageSets").mkdir()
    for name, text in {"train": "\ufeff000000\r\n\r\n000002\r\n", "val": "000001", "test": "000000"}.items():
        (tmp_path / f"ImageSets/{name}.txt").write_bytes(text.encode())
    assert dataset_splits(tmp_path) == dataset_splits(tmp_path / "training") == ["train", "val"]
    assert [item.frame.name for item in open_dataset(tmp_path, "train")] == ["000000", "000002"]


def test_missing_right_images(write_kitti, tmp_path):
    (write_kitti(tmp_path) / "image_3/000001.png").unlink()
    with pytest.raises(InputError, match="image_3 has no file for frame 000001"):
        open_dataset(tmp_path, "train")
    shutil.rmtree(tmp_path / "image_3")
    assert open_dataset(tmp_path, "train")[1].frame.depth is None


def test_result_file_and_bad_lines(tmp_path):
    path = tmp_path / "0.txt"
    path.write_text("car 0.25 2 0 1 2 3 4 1 1 1 5 6 7 0 0.9\nCar 1 2\nCar" + " nan" * 14)
    with collecting() as problems:
        (one,) = read_objects(path)
    assert (one.label, one.truncation, one.occlusion, one.score) == ("Car", 0.25, 2, 0.9)
    assert (one.box, one.location_m) == ((1, 2, 3, 4), (5, 6, 7))
    assert "line 2: it has 3 fields" in str(problems[0]) and "line 3" in str(problems[1])
