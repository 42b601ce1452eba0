import math

import pytest
import torch

from rgbd_edge.core.errors import InputError
from rgbd_edge.core.spec import ModelSpec
from rgbd_edge.models.checkpoint import load_checkpoint, save_checkpoint
from rgbd_edge.models.registry import build_network
from rgbd_edge.models.yolov2.network import LEVELS, LinearDepth, reorg

SPEC = ModelSpec(architecture="yolov2", labels=("a", "b"), size_px=(96, 64))
COLOR = torch.randint(256, (2, 64, 96, 3), dtype=torch.uint8, generator=torch.Generator().manual_seed(0))
DEPTH = 5 * torch.rand(2, 64, 96, generator=torch.Generator().manual_seed(1))


def narrow(inputs="both", **options):
    torch.manual_seed(0)
    return build_network(SPEC.replace(inputs=inputs, options={"width": 0.01} | options))


def assert_every_weight_matters(network, *images):
    network.raw(*images).square().sum().backward()
    assert [name for name, one in network.named_parameters() if one.grad is None or not one.grad.any()] == []


@pytest.mark.parametrize("level", LEVELS)
def test_every_weight_matters_at_every_level(level):
    assert_every_weight_matters(narrow(fuse_at=level), COLOR, DEPTH)


def test_a_baseline_has_one_stream():
    assert_every_weight_matters(narrow("color"), COLOR, None)
    assert_every_weight_matters(narrow("depth"), None, DEPTH)


@pytest.mark.parametrize(
    ("level", "count"), [(0, 50_558_026), (14, 52_800_414), (18, 55_686_558), (27, 101_117_252)]
)
def test_it_has_as_many_parameters_as_lightnet(level, count):
    with torch.device("meta"):
        network = build_network(SPEC.replace(labels=("a",), options={"fuse_at": level}))
    assert sum(one.numel() for one in network.parameters()) == count


def test_reorg_has_darknets_order():
    assert reorg(torch.arange(64).reshape(1, 4, 4, 4)).flatten()[:9].tolist() == [
        0,
        2,
        4,
        6,
        16,
        18,
        20,
        22,
        32,
    ]


def test_an_anchor_gives_one_box_with_its_likeliest_class(monkeypatch):
    network = narrow(anchors=[[1, 1], [2, 0.5]])
    raw = torch.full((1, 14, 2, 3), -20.0)
    raw[0, 7:, 1, 2] = torch.tensor([0, 0, 0, math.log(2), 0, 0, math.log(3)])
    monkeypatch.setattr(network, "raw", lambda color, depth: raw)
    boxes, scores, class_ids = network(COLOR, DEPTH)
    assert boxes[0, 0].tolist() == pytest.approx([48, 32, 112, 64])
    assert scores[0, :2].tolist() == pytest.approx([0.5 * 0.75, 0], abs=1e-6)
    assert class_ids[0, 0] == 1


def test_gray_sees_only_brightness():
    network = narrow(gray=True)
    red, gray = COLOR // 255 * COLOR.new_tensor([204, 0, 0]), (COLOR // 255 * 61)[..., :1].expand_as(COLOR)
    torch.testing.assert_close(network.raw(red, DEPTH), network.raw(gray, DEPTH), atol=1e-3, rtol=0)


def test_bgr_weights_are_fed_blue_first():
    assert torch.equal(narrow(bgr=True).raw(COLOR, DEPTH), narrow().raw(COLOR.flip(3), DEPTH))


def test_depth_is_scaled_or_colorized_and_missing_is_black():
    depth_m = torch.tensor([[[0.0, 1.0, 2.0, 9.0]]])
    assert LinearDepth((1, 3), False)(depth_m).flatten().tolist() == [0, 0, 0.5, 1]
    colors = LinearDepth((1, 3), True)(depth_m)[0, :, 0].T
    assert colors.tolist() == [[0, 0, 0], [0, 0, 0.5], [0.5, 1, 0.5], [0.5, 0, 0]]


@pytest.mark.parametrize("option", ["fuse_activation", "depth_colors"])
@pytest.mark.parametrize(("architecture", "options"), [("yolov2", {"width": 0.01}), ("compact", {})])
def test_the_papers_extensions_change_the_result_and_are_saved(tmp_path, architecture, options, option):
    boxes = []
    for on in False, True:
        torch.manual_seed(0)
        network = build_network(SPEC.replace(architecture=architecture, options=options | {option: on}))
        boxes.append(network(COLOR, DEPTH)[0])
    assert not torch.allclose(*boxes)
    save_checkpoint(network, tmp_path / "a.safetensors")
    assert torch.equal(load_checkpoint(tmp_path / "a.safetensors").train()(COLOR, DEPTH)[0], boxes[1])


@pytest.mark.parametrize(
    "options",
    [
        {"fuse_at": 28},
        {"fuse_at": -1},
        {"width": 0},
        {"width": math.nan},
        {"anchors": []},
        {"depth_range_m": [3, 3]},
    ],
)
def test_impossible_options_are_refused(options):
    with pytest.raises(InputError):
        narrow(**options)
