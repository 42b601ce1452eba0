import os
import subprocess
import sys
from contextlib import closing

import numpy as np
import pytest
from onnx import TensorProto, helper, numpy_helper
from toy_model import write_toy

from rgbd_edge import Detector, open_source
from rgbd_edge.core.errors import BackendError, ModelError
from rgbd_edge.core.model_files import STARTER_FP32, STARTER_INT8
from rgbd_edge.core.parity import compare_backends
from rgbd_edge.core.system import call_in_child
from rgbd_edge.runtime.backends import auto, open_backend, open_vino, resolve

ALONE = """
import sys
sys.addaudithook(lambda event, _: event.startswith(("socket.", "subprocess.", "os.fork")) and print(event))
from rgbd_edge import Detector
Detector(backend="openvino").backend.run()
print([name for name in sys.modules if "telemetry" in name], callable(sys.modules["openvino"].convert_model))
"""


@pytest.fixture
def free_choice(monkeypatch, tmp_path):
    monkeypatch.delenv(auto.VARIABLE)
    monkeypatch.setenv("RGBD_EDGE_CACHE", str(tmp_path / "cache"))


@pytest.mark.parametrize("path", [STARTER_FP32, STARTER_INT8])
def test_the_starter_agrees_with_onnx_runtime(path):
    with open_source("simulated:stills") as source:
        frames = [next(source) for _ in range(3)]
    compare_backends(open_backend(path, "onnxruntime"), open_backend(path, "openvino"), frames).require("It")


def test_nothing_that_reports_home_is_loaded(tmp_path):
    # This home declines, so that a failing test sends nothing either.
    (tmp_path / "intel").mkdir()
    (tmp_path / "intel/openvino_telemetry").write_text("0")
    line, environment = [sys.executable, "-c", ALONE], os.environ | {"HOME": str(tmp_path)}
    assert subprocess.check_output(line, env=environment, text=True) == "[] True\n"


def test_a_leaky_activation_reads_its_layer_unrounded():
    nodes = [
        helper.make_node("QuantizeLinear", ["x", "scale", "zero"], ["stored"]),
        helper.make_node("DequantizeLinear", ["stored", "scale", "zero"], ["rounded"]),
        helper.make_node("LeakyRelu", ["rounded"], ["y"], alpha=0.1),
    ]
    grid = [numpy_helper.from_array(np.float32(1), "scale"), numpy_helper.from_array(np.uint8(128), "zero")]
    x, y = ([helper.make_tensor_value_info(name, TensorProto.FLOAT, [2])] for name in "xy")
    model = helper.make_model(
        helper.make_graph(nodes, "", x, y, grid), opset_imports=[helper.make_opsetid("", 19)]
    )
    core = open_vino.import_openvino().Core()
    graph = core.read_model(model.SerializeToString())
    open_vino._fuse_activations(graph)
    run = core.compile_model(graph, "CPU", {"INFERENCE_PRECISION_HINT": "f32"})
    assert run(np.array([-2.25, 0.25], np.float32))[0] == pytest.approx([-0.225, 0.25])


def test_auto_holds_its_trial_once_for_each_model(free_choice, tmp_path, caplog):
    path = write_toy(tmp_path / "toy.onnx")
    with caplog.at_level("INFO", "rgbd_edge"):
        names = {Detector(path).backend.name for _ in range(2)}
        assert len(names) == caplog.text.count("Both agree") == 1
        resolve(write_toy(path, gain=0.5))
    assert caplog.text.count("Both agree") == 2


@pytest.mark.parametrize(("wrong", "winner"), [({}, "openvino"), ({"shift_px": 2}, "onnxruntime")])
def test_the_faster_wins_only_with_the_same_detections(wrong, winner, tmp_path, monkeypatch):
    rival = open_vino.OpenVinoBackend(write_toy(tmp_path / "rival.onnx", **wrong), 1)
    monkeypatch.setattr(open_vino, "OpenVinoBackend", lambda *_: rival)
    monkeypatch.setattr(auto, "repeat", lambda run, **_: [1.0 if run.__self__ is rival else 2.0])
    assert auto.trial(write_toy(tmp_path / "toy.onnx"), 1)[0] == winner


def test_a_broken_openvino_leaves_auto_working(free_choice, tmp_path, monkeypatch, caplog):
    (tmp_path / "openvino.py").write_text("import os; os.abort()")
    monkeypatch.syspath_prepend(tmp_path)
    with closing(open_backend(write_toy(tmp_path / "toy.onnx"))) as backend:
        assert backend.name == "onnxruntime"
    assert "trial failed" in caplog.text


def test_a_damaged_model_is_named_and_not_blamed_on_the_trial(free_choice, tmp_path):
    (tmp_path / "cut.onnx").write_bytes(STARTER_INT8.read_bytes()[:999])
    with pytest.raises(ModelError, match=r"cut\.onnx is truncated"):
        resolve(tmp_path / "cut.onnx")


def test_the_variable_takes_only_cpu_back_ends(monkeypatch):
    monkeypatch.setenv(auto.VARIABLE, "torch")
    with pytest.raises(BackendError, match="onnxruntime or openvino"):
        resolve("starter")


def test_a_child_starts_though_the_search_path_holds_a_path_object(monkeypatch, tmp_path):
    monkeypatch.setattr(sys, "path", [*sys.path, tmp_path])
    assert call_in_child(abs, -3) == 3
