import torch

from rgbd_edge.models.architecture import Batch
from rgbd_edge.models.compact.loss import dense_loss
from rgbd_edge.models.compact.network import cell_grid

CENTERS = torch.from_numpy(cell_grid((64, 64))[0])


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
