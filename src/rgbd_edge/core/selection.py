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
    boxes, scores, class_ids, shares = choose(outputs, placement, spec, threshold)
    positions = np.full((len(boxes), 3), np.nan, np.float32)
    return Detections(boxes, scores, class_ids, positions, spec.labels, contributions=shares)


def choose(
    outputs: Tensors, placement: Placement, spec: ModelSpec, threshold: float
) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray | None]:
    """The boxes, scores, class ids and contributions of `select`."""
    predicted, scores, class_ids = outputs["boxes"][0], outputs["scores"][0], outputs["class_ids"][0]
    rows = (scores >= threshold).nonzero()[0]
    boxes = placement.to_frame(predicted.take(rows, axis=0))
    # A box that lay wholly in the padding has no area left.
    inside = ((boxes[:, 2] > boxes[:, 0]) & (boxes[:, 3] > boxes[:, 1])).nonzero()[0]
    rows = rows[inside]
    if spec.nms_iou is None:
        kept = np.argsort(-scores[rows], kind="stable")
    else:
        # On the boxes as predicted: clipping would make those that cross the frame's edge look more alike.
        kept = suppress(predicted.take(rows, axis=0), scores[rows], class_ids[rows], spec.nms_iou)
    rows = rows[kept]
    shares = outputs["contributions"][0, rows] if "contributions" in outputs else None
    return boxes.take(inside[kept], axis=0), scores[rows], class_ids[rows], shares
