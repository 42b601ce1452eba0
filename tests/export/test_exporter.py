import sys
from collections import Counter
from pathlib import Path

import numpy as np
import onnx
import onnxruntime as ort
import pytest

import rgbd_edge
from rgbd_edge import Detector, Frame
from rgbd_edge.core.boxes import box_iou
from rgbd_edge.core.errors import BackendError, InputError, ModelError, ParityError
from rgbd_edge.core.model_files import STARTER_CHECKPOINT, STARTER_FP32
from rgbd_edge.core.spec import ModelSpec
from rgbd_edge.export import tracing
from rgbd_edge.export.exporter import export_model
from rgbd_edge.export.precision.targets import balanced_rounding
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


def test_int8_runs_every_convolution_as_an_integer_kernel(scenes, tmp_path):
    export_model(STARTER_FP32, tmp_path / "int8.onnx", precision="int8", data=scenes)
    options = ort.SessionOptions()
    options.graph_optimization_level = ort.GraphOptimizationLevel.ORT_ENABLE_EXTENDED
    options.optimized_model_filepath = str(tmp_path / "fused.onnx")
    ort.InferenceSession(tmp_path / "int8.onnx", options)
    kernels = Counter(node.op_type for node in onnx.load(tmp_path / "fused.onnx").graph.node)
    assert kernels["QLinearConv"] == sum(
        node.op_type == "Conv" for node in onnx.load(STARTER_FP32).graph.node
    )
    assert kernels["Conv"] + kernels["FusedConv"] == 0


@pytest.mark.parametrize("side", [1, 3, 5])
def test_rounded_weights_are_neighbors_and_keep_the_sum_of_each_kernel(side):
    levels = np.random.default_rng(0).uniform(-64, 64, (16, 8, side, side))
    rounded = balanced_rounding(levels)
    assert ((rounded == np.floor(levels)) | (rounded == np.ceil(levels))).all()
    assert np.abs((rounded - levels).sum(axis=(2, 3))).max() <= 0.5
    assert np.mean(rounded != np.rint(levels)) < 0.1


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


def test_an_output_never_replaces_an_input_or_another_programs_model(float_export, scenes, tmp_path):
    (tmp_path / "link.onnx").symlink_to(float_export[0])
    (tmp_path / "labels.onnx").symlink_to(scenes / "train.json")
    foreign = onnx.load(float_export[0])
    foreign.ClearField("metadata_props")
    onnx.save(foreign, tmp_path / "theirs.onnx")
    for name, message in ("link", "`model`"), ("labels", "`data`"), ("theirs", "did not write"):
        before = (output := tmp_path / f"{name}.onnx").read_bytes()
        with pytest.raises(InputError, match=message):
            export_model(float_export[0], output, data=scenes)
        assert output.read_bytes() == before


def test_data_is_a_source_too_and_unused_options_are_refused(float_export, scenes):
    spec = float_export[1].spec
    assert len(read_samples("simulated:stills", spec, 4).held_out) == 2
    with pytest.raises(InputError, match="no use for `color_topic`"):
        read_samples(scenes, spec, color_topic="/a")
    with pytest.raises(InputError, match="must stay unseen"):
        read_samples("simulated", spec, split="test")


def test_a_missing_onnxscript_is_named(untrained, tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "onnxscript", None)
    with pytest.raises(BackendError, match=r"needs onnxscript.*pip install"):
        export_model(untrained, tmp_path / "a.onnx")
    assert export_model("starter", tmp_path / "a.onnx").parity is None, "its ONNX file needs no tracing"


def tray():
    """Eight rows of eight balls of many colors, seen from above, and their boxes."""
    y, x = np.mgrid[:480, :640] + 0.5
    bulge = np.sqrt(np.clip(1 - ((x % 80 - 40) / 25) ** 2 - ((y % 60 - 30) / 25) ** 2, 0, 1))
    paint = np.random.default_rng(0).integers(40, 255, (8, 8, 3)).repeat(60, axis=0).repeat(80, axis=1)
    color = np.where(bulge[..., None] > 0, paint * (1 + bulge[..., None]) / 2, 110).astype(np.uint8)
    centers = np.mgrid[40:640:80, 30:480:60].reshape(2, -1).T
    depth = 0.8 - 0.03 * (bulge > 0) - 0.03 * bulge
    return Frame(color, depth.astype(np.float32)), np.c_[centers - 25, centers + 25]


def test_the_default_k_finds_a_tray_of_64_parts_and_k_is_a_choice(float_export, tmp_path):
    frame, parts = tray()
    few = export_model(STARTER_CHECKPOINT, tmp_path / "few.onnx", max_candidates=100)
    assert few.spec.max_candidates == 100
    for model, finds_all in (float_export[0], True), (STARTER_CHECKPOINT, True), (few.path, False):
        detector = Detector(model)
        assert (box_iou(parts, detector(frame).boxes).max(axis=1) > 0.5).all() == finds_all
        assert (detector.backend.run()["scores"].min() < detector.threshold) == finds_all
    with pytest.raises(InputError, match="fixed at 100 candidates"):
        export_model(few.path, tmp_path / "more.onnx", max_candidates=200)
