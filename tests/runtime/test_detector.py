import json
import logging
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import numpy as np
import pytest
from toy_model import SPEC, ToyDataset, toy_sample, write_toy

from rgbd_edge import Detector, Frame, Pipeline, Result, RgbdError
from rgbd_edge.datasets.folder_writer import write_dataset
from rgbd_edge.runtime.mount import Mount
from rgbd_edge.runtime.outputs.text import json_line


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


def on_a_floor():
    """The toy's square, seen by a level camera 0.5 m above a floor."""
    frame, slopes = toy_sample(9).frame, (np.arange(128)[:, None] - 63.5) / 100
    return replace(frame, depth=np.minimum(frame.depth, 0.5 / np.maximum(slopes, 1e-3)).astype(np.float32))


def test_shapes_follow_their_rows_into_the_json_line(detector, tmp_path):
    assert detector(on_a_floor()).shapes is None
    with Detector(tmp_path / "toy.onnx", mount="0 0 0.5 0 0 0", shapes=True) as shaping:
        found = shaping(on_a_floor())
    (shape,) = found[found.scores > 0.5].shapes
    assert not len(found[:0].shapes) and shape.mask[64:96, 32:64].mean() > 0.8
    (row,) = json.loads(json_line(Result(0, on_a_floor(), found)))["detections"]
    assert row["nearest_m"][0] == pytest.approx(1, abs=0.01) and row["outline"]
    assert row["box_3d"]["size_m"][::2] == pytest.approx([0.32, 0.5], abs=0.04)


def test_the_mount_can_come_from_the_floor(detector, tmp_path, caplog):
    caplog.set_level(logging.INFO, "rgbd_edge")
    write_dataset(tmp_path / "wall", {"test": ToyDataset([9] * 7)})
    with Detector(tmp_path / "toy.onnx", mount="auto") as finder:
        with pytest.raises(RgbdError, match="floor"):
            Pipeline(tmp_path / "wall", finder).run()
        frames = ToyDataset(())
        frames += [replace(toy_sample(9), frame=replace(on_a_floor(), name=f"f{n}")) for n in range(7)]
        write_dataset(tmp_path / "data", {"test": frames})
        results = list(Pipeline(tmp_path / "data", finder, zones=["a=0.5,0,1.5,1"]))
        assert [result.zones for result in results] == [{"a": "occupied"}] * 7
        for found in results[0].found, finder(on_a_floor()):
            assert found.positions[0] == pytest.approx([1, 0.16, 0.34], abs=0.02)
    assert caplog.text.count("To keep it") == 2
