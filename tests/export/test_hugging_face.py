"""Tiny models with random weights, through the real transformers."""

import json
import shutil
import socket

import numpy as np
import onnx
import pytest
import torch
from onnx import TensorProto

from rgbd_edge.core.errors import InputError, ModelError
from rgbd_edge.core.frame import Frame
from rgbd_edge.core.resize import frame_inputs
from rgbd_edge.export.exporter import export_model
from rgbd_edge.export.graph import GraphIndex
from rgbd_edge.export.importers import is_hub_name
from rgbd_edge.export.importers.base import compare_with_original
from rgbd_edge.export.importers.hugging_face import HuggingFaceDetector
from rgbd_edge.export.precision.fp16 import to_fp16, unsafe_nodes
from rgbd_edge.export.precision.int8 import lay_out, quantize
from rgbd_edge.export.precision.targets import TARGETS
from rgbd_edge.runtime.backends.onnx_runtime import OnnxRuntimeBackend
from rgbd_edge.runtime.backends.pytorch import TorchBackend
from rgbd_edge.runtime.backends.tensorrt.builder import build_plan

hf = pytest.importorskip("transformers")

LABELS = ("N/A", "mug", "box")
SIZE_PX = (128, 96)
NOISE = [Frame(np.random.default_rng(0).integers(0, 256, (96, 128, 3), np.uint8), None, name="noise")]
SMALL = {
    "d_model": 32,
    "encoder_layers": 1,
    "decoder_layers": 2,
    "encoder_ffn_dim": 32,
    "decoder_ffn_dim": 32,
    "num_queries": 10,
}


def tiny_config(kind, **changes):
    common = SMALL | {"id2label": dict(enumerate(LABELS))} | changes
    resnet = {"embedding_size": 8, "hidden_sizes": [8] * 4, "depths": [1] * 4, "layer_type": "basic"}
    if kind == "detr":
        return hf.DetrConfig(backbone_config=hf.ResNetConfig(**resnet), init_std=0.2, **common)
    common |= {"encoder_in_channels": [8] * 3, "encoder_hidden_dim": 32, "decoder_in_channels": [32] * 3}
    backbone = hf.RTDetrResNetConfig(out_indices=[2, 3, 4], **resnet)
    config = {"rt_detr": hf.RTDetrConfig, "d_fine": hf.DFineConfig}[kind]
    return config(backbone_config=backbone, **common)


def save_tiny(kind, folder):
    torch.manual_seed(0)
    model = hf.AutoModelForObjectDetection.from_config(tiny_config(kind))
    # As initialized, some heads are all zero and the image fades away, so that any graph would pass.
    for layer in model.modules():
        if isinstance(layer, torch.nn.Conv2d | torch.nn.Linear):
            torch.nn.init.kaiming_normal_(layer.weight, nonlinearity="linear")
    model.save_pretrained(folder)
    processor = hf.DetrImageProcessor if kind == "detr" else hf.RTDetrImageProcessor
    processor(size={"width": SIZE_PX[0], "height": SIZE_PX[1]}).save_pretrained(folder)
    return folder


@pytest.fixture(autouse=True)
def offline(monkeypatch):
    def refuse(*arguments, **options):
        pytest.fail("A local model must not use the network.")

    monkeypatch.setattr(socket, "getaddrinfo", refuse)


@pytest.fixture(scope="module")
def detr(tmp_path_factory):
    return save_tiny("detr", tmp_path_factory.mktemp("detr"))


@pytest.mark.parametrize("kind", ["detr", "d_fine"])
def test_it_is_exported_with_parity_and_builds_at_lower_precision(kind, tmp_path):
    folder, output = save_tiny(kind, tmp_path / kind), tmp_path / "out.onnx"
    done = export_model(folder, output)
    assert (done.spec.labels, done.spec.size_px, done.spec.resize) == (LABELS, SIZE_PX, "stretch")
    assert done.spec.nms_iou is None
    assert {one.name.rpartition(", ")[2] for one in done.parity.worst_frames} == {
        "as the input",
        "wide",
        "tall",
    }
    assert done.parity.passed
    found = OnnxRuntimeBackend(output).run()
    assert not found["scores"][found["class_ids"] == LABELS.index("N/A")].any()

    model = onnx.load(output)
    computed = GraphIndex(model).downstream(["color"])
    assert [node.name for node in model.graph.node if node.name not in computed] == [], "constants are folded"
    assert TARGETS["tensorrt"].unsupported(GraphIndex(model)) == []
    ranges = dict.fromkeys(lay_out(GraphIndex(model), "tensorrt").tensors, (0.0, 4.0))
    unsafe = unsafe_nodes(
        model, [frame_inputs(NOISE[0], done.spec)[0]]
    )  # attention masks hold FP32's lowest value
    lowered = to_fp16(quantize(model, "tensorrt", ranges), unsafe)
    onnx.checker.check_model(lowered, full_check=True)
    index = GraphIndex(lowered)
    products = {index.types[node.output[0]] for node in index.nodes if node.op_type == "MatMul"}
    assert products == {TensorProto.FLOAT16}
    assert {
        index.types[node.input[0]]
        for node in index.nodes
        if node.op_type == "TopK" and "scores" in node.output
    } == {TensorProto.FLOAT}
    assert TensorProto.DOUBLE not in index.types.values()
    assert build_plan(pytest.importorskip("tensorrt_rtx"), lowered.SerializeToString())


def test_rt_detr_is_wrapped_faithfully(tmp_path):
    """Tracing is slow, and D-FINE's covers the same operators."""
    network = HuggingFaceDetector(save_tiny("rt_detr", tmp_path))
    assert compare_with_original(network.detect, TorchBackend(network), NOISE).passed


@pytest.mark.parametrize("fault", [None, "letterbox", "normalization"])
def test_the_check_notices_other_preprocessing(detr, fault):
    network = HuggingFaceDetector(detr)
    backend = TorchBackend(network)
    if fault == "letterbox":
        backend.spec = backend.spec.replace(resize="letterbox")
    if fault == "normalization":
        network.shift = network.shift.flip(0)
    assert compare_with_original(network.detect, backend, NOISE).passed == (fault is None)


def test_a_backbone_named_as_transformers_4_did_is_not_looked_up(tmp_path, detr):
    timm = {"backbone": "test_resnet", "out_indices": [1, 2, 3, 4]}
    config = hf.DetrConfig(backbone_config=hf.TimmBackboneConfig(**timm), **SMALL)
    hf.DetrForObjectDetection(config).save_pretrained(tmp_path)
    shutil.copy(detr / "preprocessor_config.json", tmp_path)
    arguments = {"in_chans": 3, "out_indices": [1, 2, 3, 4]}
    change_config(tmp_path, backbone_config=None, backbone="test_resnet", backbone_kwargs=arguments)
    assert HuggingFaceDetector(tmp_path).spec.max_candidates == SMALL["num_queries"]


def change_config(folder, **changes):
    path = folder / "config.json"
    path.write_text(json.dumps(json.loads(path.read_text()) | changes))


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda folder: (folder / "model.safetensors").rename(folder / "pytorch_model.bin"), "Pickled"),
        (lambda folder: (folder / "model.safetensors").write_bytes(b"cut"), "can load"),
        (lambda folder: (folder / "preprocessor_config.json").unlink(), "no preprocessor_config.json"),
        (lambda folder: (folder / "config.json").write_text("{"), "can load"),
        (lambda folder: change_config(folder, decoder_layers=3), "lacks"),
        (lambda folder: change_config(folder, model_type="resnet"), "not an object detector"),
        (
            lambda folder: change_config(folder, model_type="mine", auto_map={"AutoConfig": "mine.Config"}),
            "never run",
        ),
    ],
)
def test_a_folder_that_cannot_be_used_is_refused(detr, tmp_path, spoil, message):
    folder = shutil.copytree(detr, tmp_path / "model")
    spoil(folder)
    with pytest.raises(ModelError, match=message):
        export_model(folder, tmp_path / "out.onnx")
    assert not (tmp_path / "out.onnx").exists()


def test_an_odd_size_is_refused(detr, tmp_path):
    with pytest.raises(InputError, match="even"):
        export_model(detr, tmp_path / "out.onnx", size_px=(127, 96))


@pytest.mark.parametrize(
    "typed", ["runs/dtr", "./detr", "/a/b", "~/detr", "a/b/c", "detr", "rnus/best.ONNX", "a/b/"]
)
def test_a_mistyped_path_is_no_download(typed, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "runs").mkdir()
    assert is_hub_name("facebook/detr-resnet-50")
    with pytest.raises(ModelError, match="There is no model"):
        export_model(typed, tmp_path / "out.onnx")
