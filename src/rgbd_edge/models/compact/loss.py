"""The loss of the anchor-free head: task-aligned assignment (Feng et al., 2021), quality focal loss, GIoU."""

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F
from torchvision.ops import generalized_box_iou_loss

from rgbd_edge.models.architecture import Batch, Loss, paired_iou
from rgbd_edge.models.compact.network import STRIDES_PX, Compact, cell_grid

_CELLS_PER_OBJECT = 8
_BOX_WEIGHT = 2.5
_SMALL_PX = 56  # the longest side of a box that stride 8 may answer for, under `assign_by_size`


def loss(network: Compact, features: list[Tensor], batch: Batch) -> Loss:
    boxes, logits = network.decode(features)
    suited = _suited_cells(batch) if network.spec.options["assign_by_size"] else None
    return dense_loss(boxes, logits, batch, suited=suited)


def _suited_cells(batch: Batch) -> Tensor:
    """(N, objects, cells). Left alone, stride 8 takes whole people, which its narrow head judges badly."""
    coarse = batch.boxes.new_tensor(cell_grid(batch.size_px)[1][:, 0]) > STRIDES_PX[0]
    return coarse | ((batch.boxes[..., 2:] - batch.boxes[..., :2]).amax(dim=2, keepdim=True) <= _SMALL_PX)


def dense_loss(
    boxes: Tensor,
    logits: Tensor,
    batch: Batch,
    centers_px: np.ndarray | None = None,
    suited: Tensor | None = None,
) -> Loss:
    """Of `Network.dense`'s outputs. A cell's score learns the overlap of its box, so scores rank boxes.

    `centers_px` are those of the cells, if they are not laid out as in `compact`. `suited` limits the cells
    that may answer for each object.
    """
    with torch.no_grad():
        inside = _cells_inside(batch, cell_grid(batch.size_px)[0] if centers_px is None else centers_px)
        eligible = inside & batch.counted[..., None]
        owner, quality = _assign(boxes, logits, batch, eligible if suited is None else eligible & suited)
        targets = torch.zeros_like(logits).scatter_(
            2, batch.class_ids.gather(1, owner)[..., None], quality[..., None]
        )
        positive = quality > 0
        judged = positive | ~(inside & batch.ignored[..., None]).any(dim=1)
    focus = (logits.sigmoid() - targets).square() * (judged[..., None] & batch.labelled[:, None])
    class_loss = (F.binary_cross_entropy_with_logits(logits, targets, reduction="none") * focus).sum()
    true_boxes = batch.boxes[positive.nonzero()[:, 0], owner[positive]]
    box_loss = (generalized_box_iou_loss(boxes[positive], true_boxes) * quality[positive]).sum()
    objects = quality.sum().clamp(min=1)
    return {"classes": class_loss / objects, "boxes": _BOX_WEIGHT * box_loss / objects}


def _cells_inside(batch: Batch, centers_px: np.ndarray) -> Tensor:
    """(N, objects, cells). Boxes count as at least one cell wide, so the smallest object has one."""
    low, high = batch.boxes[:, :, None, :2], batch.boxes[:, :, None, 2:]
    reach_px = ((high - low) / 2).clamp(min=STRIDES_PX[0] / 2)
    return ((batch.boxes.new_tensor(centers_px) - (low + high) / 2).abs() <= reach_px).all(dim=3)


def _assign(boxes: Tensor, logits: Tensor, batch: Batch, eligible: Tensor) -> tuple[Tensor, Tensor]:
    """For each cell, the object that owns it and its target score, which is 0 for background."""
    overlaps = paired_iou(batch.boxes[:, :, None], boxes[:, None]).clamp(min=1e-3) * eligible
    scores = logits.transpose(1, 2).gather(1, batch.class_ids[..., None].expand_as(overlaps)).sigmoid()
    alignment = scores.sqrt() * (overlaps**3).square()
    best = alignment.topk(min(_CELLS_PER_OBJECT, alignment.shape[2])).indices
    claimed = torch.zeros_like(eligible).scatter_(2, best, True) & eligible
    owner = (overlaps * claimed).max(dim=1).indices  # argmax is several times slower
    owned = torch.zeros_like(claimed).scatter_(1, owner[:, None], True) & claimed
    alignment, overlaps = alignment * owned, overlaps * owned
    relative = alignment / alignment.amax(dim=2, keepdim=True).clamp(min=1e-30)
    # The floor keeps a gradient on objects that no cell overlaps yet, which are mostly the small ones.
    return owner, (relative * overlaps.amax(dim=2, keepdim=True).clamp(min=0.1)).amax(dim=1)
