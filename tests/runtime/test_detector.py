from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from toy_model import SPEC, toy_sample, write_toy

from rgbd_edge import Detector, Frame, RgbdError
from rgbd_edge.runtime.mount import Mount


@pytest.fixture
def detector(tmp_path):
    with Detector(write_toy(tmp_path / "toy.onnx")) as opened:
        yield opened


def test_a_frame_gives_boxes_with_positions_that_outlive_the_next(detector):
    found = detector(toy_sample(6).frame)
    detector(toy_sample(0).frame)
    assert (found.boxes.tolist(), found.labels) == ([[64, 32, 96, 64]], ["object"])
    assert found.scores == pytest.approx([0.9], abs=1e-4)
    assert found.positions[0] == pytest.approx([0.16, -0.16, 1])


def test_either_sensor_may_be_out(detector):
    frame = toy_sample(6).frame
    detector(frame)
    found = detector(Frame(color=frame.color))
    assert found.scores == pytest.approx([0.6], abs=1e-4)
    assert np.isnan(found.positions).all()
    assert len(detector(Frame(depth=frame.depth))) == 0
    detector.threshold = 0.2
    assert len(detector(Frame(depth=frame.depth))) == 8


def test_the_default_threshold_is_the_models_own(tmp_path):
    with Detector(write_toy(tmp_path / "strict.onnx", spec=SPEC.replace(threshold=0.95))) as strict:
        assert not len(strict(toy_sample(6).frame))


def test_threads_each_get_their_own_frame_back(detector):
    samples = [toy_sample(index % 16) for index in range(300)]
    with ThreadPoolExecutor(4) as pool:
        results = list(pool.map(detector, (sample.frame for sample in samples)))
    assert [found.boxes.tolist() for found in results] == [one.truth.boxes.tolist() for one in samples]


def test_misuse_is_explained(detector):
    for threshold in (40, -1, float("nan")):
        with pytest.raises(RgbdError, match="0 to 1"):
            detector.threshold = threshold
    with pytest.raises(RgbdError, match="takes Frame"):
        detector(np.zeros((8, 8, 3), np.uint8))
    detector.close()
    with pytest.raises(RgbdError, match="closed"):
        detector(toy_sample(0).frame)


def test_a_mount_moves_positions_and_names_their_frame(detector, tmp_path):
    frame = toy_sample(6).frame
    assert detector(frame).coordinate_frame == "camera_optical"
    with Detector(tmp_path / "toy.onnx", mount=Mount.parse("0.1 0 0.3 0 0 0")) as mounted:
        found, blind = mounted(frame), mounted(Frame(color=frame.color))
    assert found.positions[0] == pytest.approx([1.1, -0.16, 0.46])
    assert found.sizes_m[0] == pytest.approx([0.32, 0.32])
    assert (found.depth_shares.tolist(), blind.depth_shares.tolist()) == ([1], [0])
    assert found.coordinate_frame == blind.coordinate_frame == "base_link"
    assert np.isnan(blind.positions).all()


def test_only_the_chosen_classes_are_reported(tmp_path):
    path, frame = (
        write_toy(tmp_path / "two.onnx", spec=SPEC.replace(labels=("cup", "can"))),
        toy_sample(6).frame,
    )
    for classes, labels in (("cup", ["cup"]), ("can, cup", ["cup"]), (["can"], [])):
        with Detector(path, classes=classes) as detector:
            assert detector(frame).labels == labels
    for classes, message in (("Cup", "Choose from: cup, can"), ([], "no class")):
        with pytest.raises(RgbdError, match=message):
            Detector(path, classes=classes)


def test_a_full_top_k_is_reported(detector, caplog):
    frame = toy_sample(6).frame
    assert not detector(frame).truncated and "candidates" not in caplog.text
    detector.threshold = 0.2
    assert detector(frame).truncated and detector(frame).truncated
    assert caplog.text.count("All 8 candidates") == 1
