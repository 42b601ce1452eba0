"""From a graph's K candidates to the detections of a frame."""

import numpy as np

from rgbd_edge.core.backend import Tensors
from rgbd_edge.core.boxes import suppress
from rgbd_edge.core.detections import Detections
from rgbd_edge.core.resize import Placement
from rgbd_edge.core.spec import ModelSpec

EVALUATION_THRESHOLD = 0.005  # AP needs the whole precision-recall curve


def select(outputs: Tensors, placement: Placement, spec: ModelSpec, threshold: float) -> Detections:
    """Threshold, map to the frame and suppress. The result owns its arrays; positions are left NaN."""
    rows = np.flatnonzero(outputs["scores"][0] >= threshold)
    boxes = placement.to_frame(outputs["boxes"][0, rows])
    # A box that lay wholly in the padding has no area left.
    inside = (boxes[:, 2] > boxes[:, 0]) & (boxes[:, 3] > boxes[:, 1])
    rows, boxes = rows[inside], boxes[inside]
    scores, class_ids = outputs["scores"][0, rows], outputs["class_ids"][0, rows]
    if spec.nms_iou is None:
        kept = np.argsort(-scores, kind="stable")
    else:
        # On the boxes as predicted: clipping would make those that cross the frame's edge look more alike.
        kept = suppress(outputs["boxes"][0, rows], scores, class_ids, spec.nms_iou)
    positions = np.full((len(kept), 3), np.nan, np.float32)
    shares = outputs["contributions"][0, rows[kept]] if "contributions" in outputs else None
    return Detections(
        boxes[kept], scores[kept], class_ids[kept], positions, spec.labels, contributions=shares
    )
