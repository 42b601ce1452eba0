"""Users' own PyTorch modules, and torchvision's detectors."""

import logging
import sys
from pathlib import Path

import numpy as np
import onnx
import pytest
import torch
from torch import nn
from torchvision.models import detection
from torchvision.models.detection.anchor_utils import AnchorGenerator
from typer.testing import CliRunner

from rgbd_edge import Detector, Frame
from rgbd_edge.cli.export import app
from rgbd_edge.core.errors import ModelError, ParityError, RgbdError
from rgbd_edge.export.exporter import export_model
from rgbd_edge.export.graph import GraphIndex
from rgbd_edge.export.importers.base import ImportOptions, read_labels
from rgbd_edge.export.importers.pytorch import open_module
from rgbd_edge.export.precision.fp16 import to_fp16
from rgbd_edge.export.precision.int8 import lay_out, quantize
from rgbd_edge.runtime.backends.tensorrt.builder import build_plan

EXAMPLE = Path(__file__).parents[2] / "examples" / "own_model.py"
SMALL = {"labels": ["red"], "size_px": (64, 64)}


class Step(nn.Module):
    def __init__(self, function):
        super().__init__()
        self.function = function

    def forward(self, x):
        return self.function(x)


class Red(nn.Module):
    """Each 16 px cell is its own box, and scores how red it is."""

    def __init__(self, step=lambda x: x, finish=lambda boxes, scores: (boxes, scores)):
        super().__init__()
        self.neck, self.finish = nn.Sequential(nn.Identity(), Step(step)), finish
        self.head = nn.Conv2d(3, 1, 16, 16)
        self.head.weight.data[:] = torch.tensor([8.0, -4, -4]).reshape(1, 3, 1, 1) / 256
        self.head.bias.data[:] = -3
        corners = torch.tensor([(x, y) for y in range(0, 64, 16) for x in range(0, 64, 16)])
        self.register_buffer("boxes", torch.cat([corners, corners + 16], dim=1)[None].float())

    def forward(self, color, depth):
        logits = self.head(self.neck(color.permute(0, 3, 1, 2) / 255))
        return self.finish(self.boxes, logits.flatten(1)[..., None].sigmoid())


def builds(path):
    return len(build_plan(pytest.importorskip("tensorrt_rtx"), path.read_bytes())) > 1000


def test_a_module_finds_its_square_and_is_left_as_it_was(tmp_path):
    module = Red().train()
    module.head.eval()
    result = export_model(module, tmp_path / "a.onnx", target="tensorrt", **SMALL)
    assert (module.training, module.neck.training, module.head.training) == (True, True, False)
    assert (result.spec.inputs, result.spec.max_candidates) == ("color", 16), "depth is never read"
    color = np.zeros((128, 128, 3), np.uint8)
    color[32:64, 64:96, 0] = 255
    assert Detector(result.path)(Frame(color, None)).boxes.tolist() == [[64, 32, 96, 64]]
    assert builds(result.path), "the bytes are cast before they are transposed"


def test_the_example_exports_by_its_name_and_builds_at_each_precision(tmp_path):
    arguments = [
        f"{EXAMPLE}:build",
        "--labels",
        "nut,bolt",
        "--size",
        "96x64",
        "-o",
        str(tmp_path / "a.onnx"),
    ]
    assert "against PyTorch" in CliRunner().invoke(app, arguments, catch_exceptions=False).output
    assert builds(tmp_path / "a.onnx")
    for precision in "fp16", "int8":
        options = {"precision": precision, "target": "tensorrt", "max_ap_drop_points": np.inf}
        result = export_model(
            tmp_path / "a.onnx", tmp_path / "b.onnx", data="simulated:4", split="train", **options
        )
        graph = GraphIndex(onnx.load(result.path))
        kinds = {
            op: {graph.types[node.output[0]] for node in graph.nodes if node.op_type == op}
            for op in ("Where", "Conv", "Exp")
        }
        assert kinds == {
            "Where": {onnx.TensorProto.FLOAT},
            "Conv": {onnx.TensorProto.FLOAT16},
            "Exp": kinds["Where"],
        }
        assert builds(result.path)


def test_floor_division_leaves_no_equal_on_booleans(tmp_path):
    module = Red(lambda x: ((x * 255).round().long() - 9) // 4 / 64)
    graph = GraphIndex(onnx.load(export_model(module, tmp_path / "a.onnx", target="tensorrt", **SMALL).path))
    firsts = {(node.op_type, graph.types[node.input[0]]) for node in graph.nodes}
    assert ("Xor", onnx.TensorProto.BOOL) in firsts
    assert ("Equal", onnx.TensorProto.BOOL) not in firsts


def test_a_module_that_traces_differently_from_how_it_runs_leaves_no_file(tmp_path):
    module = Red(lambda x: x.flip(1) if torch.compiler.is_exporting() else x)
    with pytest.raises(ParityError, match="differs from PyTorch"):
        export_model(module, tmp_path / "a.onnx", **SMALL)
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("step", "message"),
    [
        (lambda x: x if x.max() > 0 else -x, r"in layer neck\.1, at line \d+ of test_module.py: a branch"),
        (lambda x: torch.special.bessel_j0(x), r"in layer neck\.1.*operator prims.bessel_j0"),
        (lambda x: x + torch.linalg.det(x)[..., None, None] * 0, r"does not take Det at neck\.1/"),
        (lambda x: x + x[x > 0].sum() * 0, r"NonZero, whose size depends on the data, at neck\.1/"),
    ],
)
def test_an_operator_that_cannot_be_used_is_named_with_its_layer(tmp_path, step, message):
    with pytest.raises(ModelError, match=message):
        export_model(Red(step), tmp_path / "a.onnx", target="tensorrt", **SMALL)


def test_what_only_tensorrt_refuses_is_a_warning_on_a_cpu(tmp_path, caplog, monkeypatch):
    monkeypatch.setattr(logging.getLogger("rgbd_edge"), "propagate", True)
    export_model(Red(lambda x: x + x[x > 0].sum() * 0), tmp_path / "a.onnx", **SMALL)
    assert "NonZero" in caplog.text


@pytest.mark.parametrize(
    ("module", "options", "message"),
    [
        (Red(), {"labels": None, "size_px": None}, "Add `labels` .* and `size_px`"),
        (Red(), {"labels": ["a", "b"]}, "scores 1 classes, and `labels` names 2"),
        (Red(), {"fuse_at": 3}, "no use for `fuse_at`"),
        (Red(lambda x: x[:, :2]), {}, "fails on a 64x64 frame in layer head"),
        (Red(finish=lambda boxes, scores: boxes), {}, "returns Tensor, not boxes and scores"),
        (Red(finish=lambda boxes, scores: (boxes, scores.mT)), {}, r"scores of shape \(1, 1, 16\)"),
        (Red(finish=lambda boxes, scores: (boxes, scores.logit())), {}, "may be logits"),
        (Red(finish=lambda boxes, scores: (boxes / 64, scores)), {}, "from 0 to 1"),
        (
            Red(finish=lambda boxes, scores: (boxes.index_fill(2, torch.tensor([2, 3]), 12), scores)),
            {},
            "width",
        ),
        (nn.Conv2d(3, 5, 1), {}, "Its forward takes color"),
        (nn.Conv2d(3, 5, 1), {"inputs": "depth"}, "takes no depth"),
        ({"weights": 1}, {}, "not a dict"),
    ],
)
def test_a_module_that_breaks_the_contract_is_told_how(tmp_path, module, options, message):
    with pytest.raises(RgbdError, match=message):
        export_model(module, tmp_path / "a.onnx", **SMALL | options)


@pytest.mark.parametrize(
    ("forward", "inputs"),
    [
        (lambda self, rgb, meters: Red.forward(self, rgb, meters[:, 0]), "both"),
        (lambda self, depth, color: Red.forward(self, color, depth), "both"),
        (lambda self, rgb=None, depth=None: Red.forward(self, rgb, depth[:, 0]), "both"),
        (lambda self, x, augment=False: Red.forward(self, x, None), "color"),
        (
            lambda self, color: dict(zip(("boxes", "scores"), Red.forward(self, color, None), strict=True)),
            "color",
        ),
        (lambda self, depth: Red.forward(self, torch.stack([depth] * 3, 3), None), "depth"),
    ],
)
def test_the_sensors_are_read_from_the_signature(forward, inputs):
    module = type("Mine", (Red,), {"forward": forward})()
    assert open_module(module, ImportOptions((64, 64), ("red",))).spec.inputs == inputs


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("mine.py", "Name the function"),
        ("gone.py:build", "no Python file"),
        ("mine.py:absent", "no function absent"),
        ("mine.py:number", "returns a int"),
        ("mine.py:broken", r"line 3 of mine.py \(FileNotFoundError"),
    ],
)
def test_a_function_that_gives_no_module_is_named(tmp_path, monkeypatch, name, message):
    (tmp_path / "neighbor.py").write_text("ONE = 1")
    (tmp_path / "mine.py").write_text("import neighbor\ndef number(): return 1\ndef broken(): open('no.pt')")
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("sys.path", list(sys.path))
    with pytest.raises(RgbdError, match=message):
        export_model(name, "a.onnx", **SMALL)


def test_labels_come_from_a_word_a_list_or_a_file(tmp_path):
    (tmp_path / "a.txt").write_bytes("\ufeffnut\r\nhex bolt, m4\r\n\r\n".encode())
    assert read_labels(tmp_path / "a.txt") == read_labels(str(tmp_path / "a.txt")) == ("nut", "hex bolt, m4")
    assert read_labels("nut, bolt") == ("nut", "bolt")
    assert (len(coco := read_labels("coco")), coco[9], coco[60]) == (80, "traffic light", "dining table")
    with pytest.raises(RgbdError, match="There is no file"):
        read_labels("clases.txt")


def torchvision_model(kind):
    """SSDLite whole, the others on a small backbone. Batch norm is fitted so that pictures get through."""
    torch.manual_seed(0)
    if kind == "ssdlite":
        model = detection.ssdlite320_mobilenet_v3_large(weights_backbone=None, num_classes=3)
    else:
        backbone = nn.Sequential(nn.Conv2d(3, 32, 8, 8), nn.BatchNorm2d(32), nn.ReLU())
        backbone.out_channels = 32
        anchors = AnchorGenerator(((16,),), ((1.0,),))
        model = getattr(detection, kind)(backbone, 3, min_size=96, max_size=160, anchor_generator=anchors)
    for layer in model.modules():
        if isinstance(layer, nn.Conv2d):
            nn.init.kaiming_normal_(layer.weight, nonlinearity="linear")
        if isinstance(layer, nn.BatchNorm2d):
            layer.momentum, layer.eps = 1.0, 0.1
    with torch.no_grad():
        features = model.backbone(torch.randn(4, 3, 128, 128))
        model.head([features] if torch.is_tensor(features) else list(features.values()))
    return model.eval()


@pytest.mark.parametrize(
    ("kind", "labels", "size_px"),
    [("ssdlite", "a,b", (320, 320)), ("FCOS", "N/A,a,b", (128, 96)), ("RetinaNet", "c,a,b", (128, 96))],
)
def test_torchvision_needs_no_wrapper(tmp_path, kind, labels, size_px):
    model = torchvision_model(kind)
    result = export_model(
        model, tmp_path / "a.onnx", labels=labels, target="tensorrt", data="simulated:2", split="train"
    )
    assert (result.spec.size_px, result.spec.nms_iou) == (size_px, model.nms_thresh)
    color = np.random.default_rng(0).integers(0, 256, (*size_px[::-1], 3), np.uint8)
    model.score_thresh = 0.001
    with torch.no_grad():
        (theirs,) = model([torch.from_numpy(color).permute(2, 0, 1) / 255])
    has_area = (theirs["boxes"][:, 2:] > theirs["boxes"][:, :2]).all(dim=1)
    theirs = {name: values[has_area] for name, values in theirs.items()}
    names = np.array(["N/A", *labels.split(",")][-3:])[theirs["labels"]]
    ours, rows = (
        Detector(result.path, threshold=0.001)(Frame(color, None))[:10],
        (names != "N/A").nonzero()[0][:10],
    )
    assert ours.labels == names[rows].tolist()
    np.testing.assert_allclose(ours.boxes, theirs["boxes"][rows], atol=0.05)
    np.testing.assert_allclose(ours.scores, theirs["scores"][rows], atol=1e-4)
    graph = onnx.load(result.path)
    ranges = dict.fromkeys(lay_out(GraphIndex(graph), "tensorrt").tensors, (-4.0, 4.0))
    for lowered in graph, to_fp16(graph), to_fp16(quantize(graph, "tensorrt", ranges)):
        onnx.checker.check_model(lowered, full_check=True)
        onnx.save(lowered, result.path)
        assert builds(result.path)


def test_two_stages_are_refused(tmp_path):
    with torch.device("meta"):
        model = detection.fasterrcnn_mobilenet_v3_large_320_fpn(weights_backbone=None)
    with pytest.raises(ModelError, match="two stages"):
        export_model(model, tmp_path / "a.onnx", labels="coco")
