"""The starter, rescaled without changing what it computes in FP32, so that it breaks at lower precision."""

import numpy as np
import onnx
import pytest
from onnx import numpy_helper
from onnx.reference import ReferenceEvaluator

from rgbd_edge.core.errors import ParityError
from rgbd_edge.core.model_files import STARTER_FP32
from rgbd_edge.core.onnx_file import replace_metadata, spec_of
from rgbd_edge.core.parity import compare_backends
from rgbd_edge.core.resize import frame_inputs
from rgbd_edge.export.graph import GraphIndex
from rgbd_edge.export.precision import guard, ranges
from rgbd_edge.export.precision.fp16 import emulated, to_fp16
from rgbd_edge.export.samples import read_samples
from rgbd_edge.runtime.backends import open_backend
from rgbd_edge.runtime.backends.onnx_runtime import OnnxRuntimeBackend

FIRST, SECOND = "stages.3.0.conv", "stages.3.1.conv"


def rescaled(gain, channels=slice(None)):
    """Channels between two layers grow by `gain`. ReLU passes that on, and the second layer undoes it."""
    model = onnx.load(STARTER_FP32)
    index = GraphIndex(model)
    first, second = (next(node for node in index.nodes if node.name == name) for name in (FIRST, SECOND))
    for name, rows, factor in [
        (first.input[1], channels, gain),
        (first.input[2], channels, gain),
        (second.input[1], (slice(None), channels), 1 / gain),
    ]:
        value = index.value(name).copy()
        value[rows] *= factor
        index.constants[name].CopyFrom(numpy_helper.from_array(value, name))
    return model


@pytest.fixture(scope="module")
def samples():
    return read_samples("simulated", spec_of(onnx.load(STARTER_FP32)), 16)


def test_the_starter_needs_no_layer_in_fp32(samples):
    lowered = guard.lower(onnx.load(STARTER_FP32), "fp16", "tensorrt", samples, 1.0)
    assert lowered.float_layers == []
    assert list(lowered.parity.ap_drops_points) == ["with every sensor", "without color", "without depth"]
    assert 1e-5 < lowered.parity.score_error < 0.02, "rounding is emulated, and is small"


@pytest.mark.filterwarnings("ignore:overflow")
def test_layers_that_would_overflow_stay_fp32(samples):
    model = rescaled(3e4)
    lowered = guard.lower(model, "fp16", "tensorrt", samples, 1.0)
    assert lowered.float_layers == [FIRST, SECOND]
    assert 0.05 < lowered.float_work_share < 0.3
    # ONNX's reference evaluator computes in real FP16.
    inputs = frame_inputs(samples.held_out[0], spec_of(model))[0]
    tensor = next(node for node in model.graph.node if node.name == SECOND).output[0]
    for graph, finite in (to_fp16(model), False), (lowered.graph, True):
        needed = GraphIndex(graph).upstream([tensor])
        front = onnx.helper.make_graph(
            [node for node in graph.graph.node if node.name in needed],
            "front",
            [],
            [],
            graph.graph.initializer,
        )
        with np.errstate(all="ignore"):
            (values,) = ReferenceEvaluator(front, opsets={"": 19}).run([tensor], inputs)
        assert np.isfinite(values).all() == finite


def test_each_cpu_back_end_runs_the_tensorrt_int8_graph_as_the_guard_judged_it(samples, tmp_path):
    lowered = guard.lower(onnx.load(STARTER_FP32), "int8", "tensorrt", samples, 5.0)
    onnx.save(lowered.graph, path := tmp_path / "int8.onnx")
    judged = OnnxRuntimeBackend(emulated(lowered.graph).SerializeToString())
    for name in "onnxruntime", "openvino":
        assert compare_backends(judged, open_backend(path, name), samples.held_out).score_drift < 0.025


def test_emulation_rounds_as_fp16_does():
    text = """<ir_version: 9, opset_import: ["" : 19]>
    g (float[1000] x) => (float[1000] y) { h = Cast<to=10>(x)  y = Cast<to=1>(h) }"""
    model = replace_metadata(onnx.parser.parse_model(text), spec_of(onnx.load(STARTER_FP32)))
    values = np.geomspace(1e-3, 6e4, 1000, dtype=np.float32)
    found = ranges.activations(emulated(model), ["y"])({"x": values})["y"]
    np.testing.assert_array_equal(found, values.astype(np.float16))


@pytest.mark.parametrize("target", ["cpu", "tensorrt"])
def test_the_layers_that_int8_breaks_are_found_and_kept_in_float(samples, target, monkeypatch):
    monkeypatch.setattr(guard, "_SENSITIVITY_FRAMES", 1)
    lowered = guard.lower(rescaled(300, slice(8)), "int8", target, samples, 5.0)
    assert SECOND in lowered.float_layers
    assert set(lowered.float_layers) <= {FIRST, SECOND}


def test_another_estimator_is_tried_first_and_labels_are_optional(samples, monkeypatch):
    estimators = {"clipping": lambda found, symmetric: (0.0, found.high / 20), "min-max": ranges.full_range}
    monkeypatch.setattr(guard, "ESTIMATORS", estimators)
    unlabelled = type(samples)(samples.calibration, samples.held_out)
    lowered = guard.lower(onnx.load(STARTER_FP32), "int8", "cpu", unlabelled, 5.0)
    assert (lowered.method, lowered.float_layers, lowered.labelled) == ("min-max", [], False)
    assert lowered.parity.ap_drops_points


def test_what_cannot_be_repaired_is_refused(samples, monkeypatch):
    monkeypatch.setattr(guard, "ESTIMATORS", {"clipping": lambda found, symmetric: (0.0, found.high / 200)})
    monkeypatch.setattr(guard, "_by_sensitivity", lambda build, layers, *rest: tuple(layers[:3]))
    with pytest.raises(ParityError, match=r"(?s)int8 cannot keep.*Worst frames"):
        guard.lower(onnx.load(STARTER_FP32), "int8", "cpu", samples, 1.0)
