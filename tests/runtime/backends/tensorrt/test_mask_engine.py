"""The mask network as an engine, against the stand-in and in the real builder."""

from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import numpy as np
import onnx
import pytest
from fake_tensorrt_builder import fake_board, state
from toy_model import toy_sample, write_toy

from rgbd_edge import Detector, locate
from rgbd_edge.capture.simulation import render_scene
from rgbd_edge.runtime.backends.tensorrt import check
from rgbd_edge.runtime.backends.tensorrt.builder import build_plan
from rgbd_edge.runtime.backends.tensorrt.engines import Engines, open_mask_engine
from rgbd_edge.runtime.backends.tensorrt.masks import fixed_graph
from rgbd_edge.runtime.locate import measure, measure_inside

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning")  # as from a check on boxes without an area


@pytest.fixture
def gpu(tmp_path, monkeypatch):
    """Each test also fails on any misuse or leak."""
    monkeypatch.setenv("RGBD_EDGE_CACHE", str(tmp_path / "cache"))
    monkeypatch.setattr(check, "CHECK_FRAMES", 1)
    with fake_board("11.4.1") as (gpu, _):
        yield gpu


def launches_for_a_frame(gpu, model):
    frame = toy_sample(5).frame
    with Detector(model, "tensorrt") as detector:
        before = gpu.calls["cuGraphLaunch"]
        found = detector(frame)
    assert np.isfinite(found.positions).all() and len(found)
    np.testing.assert_allclose(found.positions, locate(frame, found.boxes))
    return gpu.calls["cuGraphLaunch"] - before


def with_last_bias_moved(by):
    model = onnx.load_from_string(fixed_graph())
    last = [node for node in model.graph.node if node.op_type == "Conv"][-1]
    bias = next(one for one in model.graph.initializer if one.name == last.input[2])
    bias.CopyFrom(onnx.numpy_helper.from_array(onnx.numpy_helper.to_array(bias) + np.float32(by), bias.name))
    return model.SerializeToString()


def test_a_detector_runs_both_engines_that_were_built_ahead(gpu, tmp_path):
    model = write_toy(tmp_path / "toy.onnx")
    Engines(model).prepare()
    assert len(state.builds) == 2
    assert launches_for_a_frame(gpu, model) == 2
    assert len(state.builds) == 2


def test_any_number_of_boxes_from_any_thread_gets_the_cpus_positions(gpu):
    frame, rng = render_scene(0, (320, 240)).frame, np.random.default_rng(0)
    corners = rng.uniform(0, (240, 160), (170, 2))
    boxes = np.hstack([corners, corners + rng.uniform(20, 80, (170, 2))]).astype(np.float32)
    parts = [boxes[-count:] for count in (170, 1, 33, 32, 5)]
    with closing(open_mask_engine()) as engine, ThreadPoolExecutor(3) as pool:
        found = list(pool.map(lambda part: measure_inside(frame, part, engine), parts))
    for part, measured in zip(parts, found, strict=True):
        np.testing.assert_allclose(np.column_stack(measured), np.column_stack(measure(frame, part)))


@pytest.mark.parametrize("by", [0.1, np.nan])
def test_an_engine_that_differs_is_refused_once_and_the_cpu_takes_over(gpu, tmp_path, by, caplog):
    state.compile = lambda graph, monitor: with_last_bias_moved(by) if graph == fixed_graph() else graph
    model = write_toy(tmp_path / "toy.onnx")
    assert launches_for_a_frame(gpu, model) == launches_for_a_frame(gpu, model) == 1
    assert caplog.text.count("stays on the CPU. The engine of masks.onnx was not kept") == 2
    assert len(state.builds) == 2 and len(list(tmp_path.glob("cache/engines/*.plan"))) == 1


def test_an_engine_with_right_masks_and_wrong_depths_is_refused(gpu, caplog):
    model = onnx.load_from_string(fixed_graph())
    next(node for node in model.graph.node if node.output[0] == "middle").input[1] = "three"
    state.compile = lambda graph, monitor: model.SerializeToString()
    assert open_mask_engine() is None
    assert "of its depths agree" in caplog.text


def test_a_failed_build_leaves_the_masks_on_the_cpu(gpu, caplog):
    state.compile = lambda graph, monitor: None
    assert open_mask_engine() is None
    assert "could not build" in caplog.text


def test_real_tensorrt_builds_it():
    assert build_plan(pytest.importorskip("tensorrt_rtx"), fixed_graph())
