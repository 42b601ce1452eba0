from collections import Counter
from pathlib import Path

import onnx
import onnxruntime as ort
import pytest

import rgbd_edge
from rgbd_edge.core.errors import InputError, ModelError, ParityError
from rgbd_edge.core.spec import ModelSpec
from rgbd_edge.export import tracing
from rgbd_edge.export.exporter import export_model
from rgbd_edge.export.samples import read_samples
from rgbd_edge.models.checkpoint import save_checkpoint
from rgbd_edge.models.registry import build_network


def test_fp32_matches_pytorch_and_holds_no_paths(float_export):
    path, done = float_export
    assert done.parity.box_error_px < 0.1
    assert done.parity.score_error < 0.001
    assert str(Path(rgbd_edge.__file__).parent).encode() not in path.read_bytes()
    assert b"site-packages" not in path.read_bytes()
    assert [file.name for file in path.parent.iterdir()] == ["fp32.onnx"]


def test_int8_runs_every_convolution_as_an_integer_kernel(float_export, scenes, tmp_path):
    export_model(float_export[0], tmp_path / "int8.onnx", precision="int8", data=scenes)
    options = ort.SessionOptions()
    options.graph_optimization_level = ort.GraphOptimizationLevel.ORT_ENABLE_EXTENDED
    options.optimized_model_filepath = str(tmp_path / "fused.onnx")
    ort.InferenceSession(tmp_path / "int8.onnx", options)
    kernels = Counter(node.op_type for node in onnx.load(tmp_path / "fused.onnx").graph.node)
    assert kernels["QLinearConv"] == sum(
        node.op_type == "Conv" for node in onnx.load(float_export[0]).graph.node
    )
    assert kernels["Conv"] + kernels["FusedConv"] == 0


@pytest.fixture
def untrained(tmp_path):
    """A model that finds nothing at any usual threshold."""
    spec = ModelSpec(architecture="compact", labels=("a", "b"), inputs="depth", size_px=(64, 64))
    save_checkpoint(build_network(spec), tmp_path / "untrained.safetensors")
    return tmp_path / "untrained.safetensors"


def test_several_classes_one_sensor_and_another_size(untrained, tmp_path):
    export_model(untrained, tmp_path / "a.onnx", size_px=(96, 64))
    inputs = ort.InferenceSession(tmp_path / "a.onnx").get_inputs()
    assert [(one.name, one.shape) for one in inputs] == [("depth", [1, 64, 96])]


def test_a_wrong_graph_is_refused_though_both_sides_find_nothing(untrained, tmp_path, monkeypatch):
    def trace_with_wider_boxes(network):
        wrong = build_network(network.spec).eval()
        wrong.load_state_dict(network.state_dict())
        for layer in wrong.decode.sides:
            layer.bias.data += 0.05
        return trace(wrong)

    trace = tracing.trace
    monkeypatch.setattr("rgbd_edge.export.importers.pytorch.trace", trace_with_wider_boxes)
    (tmp_path / "a.onnx").write_bytes(b"earlier")
    with pytest.raises(ParityError, match=r"(?s)Worst frames.*scene"):
        export_model(untrained, tmp_path / "a.onnx")
    assert (tmp_path / "a.onnx").read_bytes() == b"earlier"


def test_mistakes_are_named(float_export, tmp_path):
    path, output = float_export[0], tmp_path / "out.onnx"
    with pytest.raises(InputError, match="`data`"):
        export_model(path, output, precision="int8")
    with pytest.raises(InputError, match="write over"):
        export_model(path, path)
    (tmp_path / "cut.onnx").write_bytes(path.read_bytes()[:5000])
    with pytest.raises(ModelError, match=r"cut\.onnx is truncated"):
        export_model(tmp_path / "cut.onnx", output)


@pytest.mark.parametrize("labelled", [True, False])
def test_no_checked_frame_was_calibrated_on(scenes, tmp_path, labelled):
    for name in "color", "depth", "camera.json":
        (tmp_path / name).symlink_to(scenes / name)
    samples = read_samples(
        scenes if labelled else tmp_path,
        ModelSpec(architecture="compact", labels=("a",), size_px=(64, 64)),
        12,
    )
    calibration, held_out = (
        {frame.name for frame in part} for part in (samples.calibration, samples.held_out)
    )
    assert len(calibration) >= 3
    assert len(held_out) >= 3
    assert not calibration & held_out
    assert {frame.size_px for frame in (*samples.calibration, *samples.held_out)} == {(64, 48)}
