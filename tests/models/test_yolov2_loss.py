import pytest
import torch

from rgbd_edge.core.spec import ModelSpec
from rgbd_edge.models.architecture import Batch
from rgbd_edge.models.registry import build_network
from rgbd_edge.models.yolov2.loss import loss

ANCHORS = [[1.0, 1.0], [2.0, 1.0]]
SPEC = ModelSpec(architecture="yolov2", labels=("a", "b"), options={"width": 0.01, "anchors": ANCHORS})
NETWORK = build_network(SPEC)
BOXES = [[10, 5, 40, 30], [30, 20, 94, 60]]


def batch_of(boxes, ignored=None):
    ignored = torch.tensor([ignored or [False] * len(boxes)])
    class_ids = torch.arange(len(boxes))[None] % 2
    images = torch.zeros(1, 64, 96, 3, dtype=torch.uint8), torch.zeros(1, 64, 96)
    return Batch(*images, torch.tensor([boxes]).float(), class_ids, ~ignored, ignored)


def total(raw, batch):
    return sum(loss(NETWORK, [raw], batch).values())


def test_it_equals_lightnets():
    lightnet = pytest.importorskip("lightnet")
    raw = torch.randn(1, 14, 2, 3, generator=torch.Generator().manual_seed(0))
    rows = [
        [n, (a + c) / 192, (b + d) / 128, (c - a) / 96, (d - b) / 64] for n, (a, b, c, d) in enumerate(BOXES)
    ]
    anchors = lightnet.util.Anchors([[(32 * width, 32 * height) for width, height in ANCHORS]])
    theirs = lightnet.network.loss.RegionLoss(2, anchors, network_stride=32)(
        raw.clone(), torch.tensor([rows])
    )
    assert total(raw, batch_of(BOXES)).item() == pytest.approx(theirs.item(), rel=1e-5)


def test_an_ignore_region_is_neither_object_nor_background():
    raw = torch.zeros(1, 14, 2, 3, requires_grad=True)
    total(raw, batch_of([[0, 0, 32, 64]], [True])).backward()
    assert not raw.grad[..., 0].any()
    assert (raw.grad[0, 4::7, :, 1:] > 0).all()


def test_an_anchor_that_two_objects_want_learns_one():
    raw, first, last = torch.zeros(1, 14, 2, 3), [2, 2, 28, 28], [4, 4, 30, 30]
    assert total(raw, batch_of([first, first, last])) == total(raw, batch_of([last]))


def test_boxes_without_area_or_on_the_edge_keep_it_finite():
    assert total(torch.zeros(1, 14, 2, 3), batch_of([[96, 64, 96, 64], [0, 0, 0, 0]])).isfinite()


def test_descending_it_puts_the_boxes_and_classes_in_place(monkeypatch):
    raw = torch.zeros(1, 14, 2, 3, requires_grad=True)
    optimizer = torch.optim.Adam([raw], 0.2)
    for _ in range(150):
        optimizer.zero_grad()
        total(raw, batch_of(BOXES)).backward()
        optimizer.step()
    monkeypatch.setattr(NETWORK, "raw", lambda color, depth: raw.detach())
    boxes, scores, class_ids = (output[0] for output in NETWORK())
    found = scores > 0.7
    torch.testing.assert_close(
        boxes[found][class_ids[found].argsort()], torch.tensor(BOXES).float(), atol=1, rtol=0
    )
