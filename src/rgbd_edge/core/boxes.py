"""Overlap of x1, y1, x2, y2 boxes, and the selection of a frame's detections from a graph's candidates."""

import cv2
import numpy as np

from rgbd_edge.core.backend import Tensors
from rgbd_edge.core.detections import Detections
from rgbd_edge.core.resize import Placement
from rgbd_edge.core.spec import ModelSpec

EVALUATION_THRESHOLD = 0.005  # AP needs the whole precision-recall curve


def box_iou(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """The (n, m) intersection over union of (n, 4) and (m, 4) boxes."""
    shared = shared_area(first, second)
    return shared / np.maximum(box_area(first)[:, None] + box_area(second) - shared, 1e-9)


def share_inside(boxes: np.ndarray, regions: np.ndarray) -> np.ndarray:
    """The (n, m) share of each box's area that lies in each region."""
    return shared_area(boxes, regions) / np.maximum(box_area(boxes), 1e-9)[:, None]


def shared_area(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    # Axis by axis, since NumPy is slow along an axis of two.
    width, height = (
        np.minimum(first[:, None, axis + 2], second[:, axis + 2])
        - np.maximum(first[:, None, axis], second[:, axis])
        for axis in (0, 1)
    )
    return np.maximum(width, 0) * np.maximum(height, 0)


def box_area(boxes: np.ndarray) -> np.ndarray:
    return np.maximum(boxes[:, 2] - boxes[:, 0], 0) * np.maximum(boxes[:, 3] - boxes[:, 1], 0)


def suppress(boxes: np.ndarray, scores: np.ndarray, class_ids: np.ndarray, max_iou: float) -> np.ndarray:
    """Greedy NMS within each class. Returns the rows to keep, best first."""
    corner_and_size = boxes.astype(np.float64)
    corner_and_size[:, 2:] -= boxes[:, :2]
    if np.count_nonzero(class_ids):
        # Side by side, boxes of different classes cannot overlap.
        corner_and_size[:, 0] += class_ids * (float(boxes.max() - boxes.min()) + 1)
    rows = cv2.dnn.NMSBoxes(corner_and_size, scores, 0.0, max_iou)  # type: ignore[arg-type]
    return np.asarray(rows, np.intp).reshape(-1)


def select(outputs: Tensors, placement: Placement, spec: ModelSpec, threshold: float) -> Detections:
    """Threshold, map to the frame and suppress. The result owns its arrays; positions are left NaN."""
    predicted, scores, class_ids = outputs["boxes"][0], outputs["scores"][0], outputs["class_ids"][0]
    rows = (scores >= threshold).nonzero()[0]
    truncated = len(rows) == len(scores)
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
    boxes, positions = boxes.take(inside[kept], axis=0), np.full((len(rows), 3), np.nan, np.float32)
    return Detections(
        boxes,
        scores[rows],
        class_ids[rows],
        positions,
        spec.labels,
        contributions=shares,
        truncated=truncated,
    )
