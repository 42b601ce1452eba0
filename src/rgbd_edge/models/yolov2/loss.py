"""YOLOv2's region loss, with Darknet's weights, for a whole batch at once."""

import torch
from torch import Tensor
from torch.nn import functional as F

from rgbd_edge.models.architecture import Batch, Loss, paired_iou
from rgbd_edge.models.yolov2.network import OBJECTNESS, STRIDE_PX, YoloV2

_OBJECT_WEIGHT = 5.0
_EXCUSED_IOU = 0.6  # a box this near an object is no background, even if another anchor owns the object


def loss(network: YoloV2, features: list[Tensor], batch: Batch) -> Loss:
    """Summed over each picture and averaged over the batch."""
    (raw,) = features
    count, _, rows, columns = raw.shape
    outputs = network.by_anchor(raw)
    with torch.no_grad():
        boxes = network.boxes_px(outputs, rows, columns)
        overlaps = paired_iou(batch.boxes[:, :, None], boxes[:, None])  # (N, objects, anchors)
        centers = ((boxes[..., :2] + boxes[..., 2:]) / 2)[:, None]
        inside = ((centers >= batch.boxes[:, :, None, :2]) & (centers <= batch.boxes[:, :, None, 2:])).all(3)
        excused = (overlaps > _EXCUSED_IOU) & batch.counted[..., None] | inside & batch.ignored[..., None]
        slots, targets = _assign(batch, raw.new_tensor(network.options.anchors), rows, columns)
        # Of several objects that want one anchor, the last has it.
        rivals = (slots[:, :, None] == slots[:, None]) & batch.counted[:, None]
        image, item = (batch.counted & ~rivals.triu(1).any(dim=2)).nonzero(as_tuple=True)
        slot, wanted = slots[image, item], torch.zeros_like(outputs[..., OBJECTNESS])
        # Objectness serves all classes, so a box is background only as far as its class was labelled.
        unknown = (outputs[..., OBJECTNESS + 1 :].softmax(dim=2) * ~batch.labelled[:, None]).sum(dim=2)
        weights = ~excused.any(dim=1) * (1 - unknown)
        weights[image, slot], wanted[image, slot] = _OBJECT_WEIGHT, overlaps[image, item, slot]
        area_px = (batch.boxes[image, item, 2:] - batch.boxes[image, item, :2]).prod(dim=1, keepdim=True)
        box_weights = 2 - area_px / (rows * columns * STRIDE_PX**2)  # small boxes count more
    owned = outputs[image, slot]
    coordinates = torch.cat([owned[:, :2].sigmoid(), owned[:, 2:OBJECTNESS]], dim=1)
    boxes = (box_weights * (coordinates - targets[image, item]).square()).sum()
    objects = (weights * (outputs[..., OBJECTNESS].sigmoid() - wanted).square()).sum()
    classes = F.cross_entropy(owned[:, OBJECTNESS + 1 :], batch.class_ids[image, item], reduction="sum")
    return {"classes": classes / count, "boxes": boxes / 2 / count, "objectness": objects / 2 / count}


def _assign(batch: Batch, anchors: Tensor, rows: int, columns: int) -> tuple[Tensor, Tensor]:
    """For each object: the anchor of the nearest shape in its center's cell, and what that should predict."""
    low, high = (batch.boxes / STRIDE_PX).chunk(2, dim=2)
    sizes, centers = (high - low).clamp(min=1 / STRIDE_PX), (low + high) / 2
    cells = centers.long().clamp(min=0).minimum(batch.class_ids.new_tensor([columns - 1, rows - 1]))
    best = paired_iou(F.pad(sizes, (2, 0))[:, :, None], F.pad(anchors, (2, 0))).argmax(dim=2)
    slots = (best * rows + cells[..., 1]) * columns + cells[..., 0]
    return slots, torch.cat([centers - cells, (sizes / anchors[best]).log()], dim=2)
