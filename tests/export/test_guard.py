"""The starter, rescaled without changing what it computes in FP32, so that it breaks at lower precision."""

from dataclasses import replace
from pathlib import Path

import numpy as np
import onnx
import pytest
from onnx import numpy_helper
from onnx.reference import ReferenceEvaluator

from rgbd_edge import Frame
from rgbd_edge.core.damage import without_sensor
from rgbd_edge.core.detections import Truth
from rgbd_edge.core.errors import ParityError
from rgbd_edge.core.model_files import STARTER_FP32
from rgbd_edge.core.onnx_file import replace_metadata, spec_of
from rgbd_edge.core.parity import compare_backends
from rgbd_edge.core.resize import frame_inputs
from rgbd_edge.export.graph import GraphIndex
from rgbd_edge.export.precision import guard, ranges
from rgbd_edge.export.precision.balancing import balance_channels
from rgbd_edge.export.precision.fp16 import emulated, to_fp16
from rgbd_edge.export.precision.int8 import lay_out, quantize
from rgbd_edge.export.samples import Samples, read_samples
from rgbd_edge.runtime.backends import open_backend
from rgbd_edge.runtime.backends.onnx_runtime import OnnxRuntimeBackend

# It quantizes whole, so whatever the guard keeps in float was broken by the test.
ROBUST = Path(__file__).parents[1] / "release/0.1.0/starter.onnx"
FIRST, SECOND = "stages.3.0.conv", "stages.3.1.conv"


def rescaled(gain, channels=slice(None)):
    """Channels between two layers grow by `gain`. ReLU passes that on, and the second layer undoes it."""
    model = onnx.load(ROBUST)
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


def test_balancing_evens_out_channels_and_changes_no_detection(samples):
    model = rescaled(5, slice(8))
    inputs = [frame_inputs(frame, spec_of(model))[0] for frame in samples.calibration[:2]]
    graphs = model, balance_channels(model, inputs)
    tensor = next(node for node in model.graph.node if node.name == SECOND).input[0]
    before, after = (
        ranges.activations(one, [tensor])(inputs[0])[tensor].max(axis=(0, 2, 3)) for one in graphs
    )
    assert np.median(after) > 1.3 * np.median(before) and after.max() < 1.5 * before.max()
    backends = (OnnxRuntimeBackend(one.SerializeToString()) for one in graphs)
    assert compare_backends(*backends, samples.held_out).passed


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


def test_each_cpu_back_end_runs_the_tensorrt_int8_graph_as_the_guard_measured_it(samples, tmp_path):
    lowered = guard.lower(onnx.load(STARTER_FP32), "int8", "tensorrt", samples, 5.0)
    onnx.save(lowered.graph, path := tmp_path / "int8.onnx")
    emulation = OnnxRuntimeBackend(emulated(lowered.graph).SerializeToString())
    # Any change in rounding moves values across INT8's steps, so it is the size of the error that must agree.
    reference = OnnxRuntimeBackend(STARTER_FP32)
    expected = compare_backends(reference, emulation, samples.held_out).score_drift
    for name in "onnxruntime", "openvino":
        drift = compare_backends(reference, open_backend(path, name), samples.held_out).score_drift
        assert drift == pytest.approx(expected, abs=0.01)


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
    lowered = guard.lower(onnx.load(ROBUST), "int8", "cpu", unlabelled, 5.0)
    assert (lowered.method, lowered.float_layers, lowered.labelled) == ("min-max", [], False)
    assert lowered.parity.ap_drops_points


def test_what_cannot_be_repaired_is_refused(samples, monkeypatch):
    monkeypatch.setattr(guard, "ESTIMATORS", {"clipping": lambda found, symmetric: (0.0, found.high / 200)})
    monkeypatch.setattr(guard, "_by_sensitivity", lambda build, layers, *rest: tuple(layers[:3]))
    with pytest.raises(ParityError, match=r"(?s)int8 cannot keep.*% of the multiplications.*Worst frames"):
        guard.lower(onnx.load(STARTER_FP32), "int8", "cpu", samples, 1.0)


WALL = Frame(np.full((240, 320, 3), 150, np.uint8), np.full((240, 320), 2, np.float32))
BLACK = Frame(np.zeros((240, 320, 3), np.uint8), np.zeros((240, 320), np.float32))


@pytest.mark.parametrize(
    ("precision", "target"), [("int8", "cpu"), ("int8", "tensorrt"), ("fp16", "tensorrt")]
)
@pytest.mark.parametrize("frame", [WALL, BLACK], ids=["wall", "black"])
@pytest.mark.parametrize("labelled", [False, True])
def test_frames_with_no_objects_show_nothing(precision, target, frame, labelled):
    nothing = Truth(np.empty((0, 4), np.float32), np.empty(0, int), np.empty(0, bool))
    empty = Samples([frame] * 3, [frame] * 3, [nothing] * 3 if labelled else None, ("object",))
    with pytest.raises(ParityError, match=r"cannot be measured.* 0 objects"):
        guard.lower(onnx.load(STARTER_FP32), precision, target, empty)


def test_labels_that_the_model_does_not_find_show_nothing(samples):
    walls = replace(samples, held_out=[WALL] * len(samples.held_out))
    with pytest.raises(ParityError, match="none to lose"):
        guard.lower(onnx.load(STARTER_FP32), "int8", "cpu", walls)


@pytest.mark.parametrize("sensor", ["color", "depth"])
def test_int8_takes_no_ranges_from_a_sensor_that_is_out(samples, sensor):
    blind = replace(samples, calibration=[without_sensor(one, sensor) for one in samples.calibration])
    with pytest.raises(ParityError, match=f"{sensor} is .* in all"):
        guard.lower(onnx.load(STARTER_FP32), "int8", "cpu", blind)


def test_no_scale_is_subnormal_in_fp16():
    model = rescaled(1e-4, slice(8))
    tensors = lay_out(GraphIndex(model), "tensorrt").tensors
    graph = GraphIndex(to_fp16(quantize(model, "tensorrt", dict.fromkeys(tensors, (0, 1e-4)))))
    scales = [graph.value(node.input[1]) for node in graph.nodes if node.op_type == "QuantizeLinear"]
    assert min(scale.min() for scale in scales) == np.finfo(np.float16).smallest_normal


@pytest.mark.parametrize("least", [0, 1, 2, 3, 7, 40, 60, 61])
def test_the_search_ends_near_the_fewest_and_gives_up_in_two_tries(least):
    tried = set()
    count = guard._fewest(lambda n: tried.add(n) or n >= least, 60)
    assert (count, tried) == (None, {1, 60}) if least > 60 else least <= count <= max(1, least * 4 / 3)
    assert len(tried) <= 8
