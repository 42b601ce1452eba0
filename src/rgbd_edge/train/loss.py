"""The loss of the anchor-free head: task-aligned assignment (Feng et al., 2021), quality focal loss, GIoU."""

import torch
from torch import Tensor
from torch.nn import functional as F
from torchvision.ops import generalized_box_iou_loss

from rgbd_edge.models.dense_head import STRIDES_PX, cell_grid
from rgbd_edge.train.batches import Batch

_CELLS_PER_OBJECT = 8
_OVERLAP_POWER = 6
_BOX_WEIGHT = 2.5


def dense_loss(boxes: Tensor, logits: Tensor, batch: Batch) -> Tensor:
    """Of `Network.dense`'s outputs. A cell's score learns the overlap of its box, so scores rank boxes."""
    with torch.no_grad():
        inside = _cells_inside(batch)
        owner, quality = _assign(boxes, logits, batch, inside & batch.counted[..., None])
        targets = torch.zeros_like(logits).scatter_(
            2, batch.class_ids.gather(1, owner)[..., None], quality[..., None]
        )
        positive = quality > 0
        judged = positive | ~(inside & batch.ignored[..., None]).any(dim=1)
    focus = (logits.sigmoid() - targets).square() * judged[..., None]
    class_loss = (F.binary_cross_entropy_with_logits(logits, targets, reduction="none") * focus).sum()
    true_boxes = batch.boxes[positive.nonzero()[:, 0], owner[positive]]
    box_loss = (generalized_box_iou_loss(boxes[positive], true_boxes) * quality[positive]).sum()
    return (class_loss + _BOX_WEIGHT * box_loss) / quality.sum().clamp(min=1)


def _cells_inside(batch: Batch) -> Tensor:
    """(N, objects, cells). Boxes count as at least one cell wide, so the smallest object has one."""
    centers_px = batch.boxes.new_tensor(cell_grid(batch.size_px)[0])
    low, high = batch.boxes[:, :, None, :2], batch.boxes[:, :, None, 2:]
    reach_px = ((high - low) / 2).clamp(min=STRIDES_PX[0] / 2)
    return ((centers_px - (low + high) / 2).abs() <= reach_px).all(dim=3)


def _assign(boxes: Tensor, logits: Tensor, batch: Batch, eligible: Tensor) -> tuple[Tensor, Tensor]:
    """For each cell, the object that owns it and its target score, which is 0 for background."""
    overlaps = paired_iou(batch.boxes[:, :, None], boxes[:, None]).clamp(min=1e-3) * eligible
    scores = logits.transpose(1, 2).gather(1, batch.class_ids[..., None].expand_as(overlaps)).sigmoid()
    alignment = scores.sqrt() * overlaps**_OVERLAP_POWER
    best = alignment.topk(min(_CELLS_PER_OBJECT, alignment.shape[2])).indices
    claimed = torch.zeros_like(eligible).scatter_(2, best, True) & eligible
    owner = (overlaps * claimed).argmax(dim=1)
    owned = torch.zeros_like(claimed).scatter_(1, owner[:, None], True) & claimed
    alignment, overlaps = alignment * owned, overlaps * owned
    relative = alignment / alignment.amax(dim=2, keepdim=True).clamp(min=1e-30)
    # The floor keeps a gradient on objects that no cell overlaps yet, which are mostly the small ones.
    return owner, (relative * overlaps.amax(dim=2, keepdim=True).clamp(min=0.1)).amax(dim=1)


def paired_iou(first: Tensor, second: Tensor) -> Tensor:
    (ax1, ay1, ax2, ay2), (bx1, by1, bx2, by2) = first.unbind(-1), second.unbind(-1)
    shared = (ax2.minimum(bx2) - ax1.maximum(bx1)).relu() * (ay2.minimum(by2) - ay1.maximum(by1)).relu()
    return shared / ((ax2 - ax1) * (ay2 - ay1) + (bx2 - bx1).relu() * (by2 - by1).relu() - shared + 1e-9)
