import pytest
import torch

from rgbd_edge.core.spec import ModelSpec
from rgbd_edge.models.architecture import Batch
from rgbd_edge.models.compact.loss import dense_loss, loss
from rgbd_edge.models.compact.network import STRIDES_PX, Compact, Pyramid, cell_grid

CENTERS = torch.from_numpy(cell_grid((64, 64))[0])
LEVELS = list(zip(Pyramid.widths, STRIDES_PX, strict=True))


def gradients(box, counted, ignored):
    boxes = torch.cat([CENTERS - 10, CENTERS + 10], dim=1)[None].requires_grad_()
    logits = torch.full((1, len(CENTERS), 1), -4.0, requires_grad=True)
    flags = torch.tensor([[counted]]), torch.tensor([[ignored]])
    batch = Batch(None, torch.zeros(1, 64, 64), torch.tensor([[box]]), torch.zeros(1, 1).long(), *flags)
    sum(dense_loss(boxes, logits, batch).values()).backward()
    return boxes.grad[0], logits.grad[0, :, 0]


def test_an_object_smaller_than_a_cell_is_learned():
    box_gradient, logit_gradient = gradients([22.0, 22.0, 25.0, 25.0], counted=True, ignored=False)
    raised = logit_gradient < 0
    assert raised.any()
    assert (CENTERS[raised] - 23.5).abs().max() <= 4
    assert box_gradient[raised].any()


def test_an_ignore_region_teaches_nothing():
    box_gradient, logit_gradient = gradients([0.0, 0.0, 31.0, 64.0], counted=False, ignored=True)
    assert not logit_gradient[CENTERS[:, 0] < 31].any()
    assert (logit_gradient[CENTERS[:, 0] > 31] > 0).all()
    assert not box_gradient.any()


@pytest.mark.parametrize(
    ("side_px", "by_size", "fine"), [(48, True, True), (64, True, False), (64, False, True)]
)
def test_assigning_by_size_keeps_large_boxes_from_stride_8(side_px, by_size, fine):
    network = Compact(ModelSpec(architecture="compact", labels=("a",), options={"assign_by_size": by_size}))
    features = [torch.zeros(1, width, 64 // stride, 64 // stride) for width, stride in LEVELS]
    box, yes = torch.tensor([[[0.0, 0, side_px, 48]]]), torch.tensor([[True]])
    batch = Batch(None, torch.zeros(1, 64, 64), box, torch.zeros(1, 1).long(), yes, ~yes)
    loss(network, features, batch)["boxes"].backward()
    assert network.decode.sides[0].bias.grad.any() == fine


def test_new_blocks_change_nothing_until_they_are_trained():
    plain, deep = (Pyramid(8, 8, blocks).eval() for blocks in (0, 2))
    assert deep.load_state_dict(plain.state_dict(), strict=False).missing_keys
    features = torch.randn(1, 8, 8, 8), torch.randn(1, 8, 4, 4)
    torch.testing.assert_close(deep(*features), plain(*features))
