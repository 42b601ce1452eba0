"""Overlap and suppression of x1, y1, x2, y2 boxes."""

import cv2
import numpy as np


def box_iou(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """The (n, m) intersection over union of (n, 4) and (m, 4) boxes."""
    shared = shared_area(first, second)
    return shared / np.maximum(box_area(first)[:, None] + box_area(second) - shared, 1e-9)


def share_inside(boxes: np.ndarray, regions: np.ndarray) -> np.ndarray:
    """The (n, m) share of each box's area that lies in each region."""
    return shared_area(boxes, regions) / np.maximum(box_area(boxes), 1e-9)[:, None]


def shared_area(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    sides = np.minimum(first[:, None, 2:], second[:, 2:]) - np.maximum(first[:, None, :2], second[:, :2])
    return sides.clip(min=0).prod(axis=2)


def box_area(boxes: np.ndarray) -> np.ndarray:
    return (boxes[:, 2:] - boxes[:, :2]).clip(min=0).prod(axis=1)


def suppress(boxes: np.ndarray, scores: np.ndarray, class_ids: np.ndarray, max_iou: float) -> np.ndarray:
    """Greedy NMS within each class. Returns the rows to keep, best first."""
    corner_and_size = boxes.astype(np.float64)
    corner_and_size[:, 2:] -= boxes[:, :2]
    if np.count_nonzero(class_ids):
        # Side by side, boxes of different classes cannot overlap.
        corner_and_size[:, 0] += class_ids * (float(boxes.max() - boxes.min()) + 1)
    rows = cv2.dnn.NMSBoxes(corner_and_size, scores, 0.0, max_iou)  # type: ignore[arg-type]
    return np.asarray(rows, np.intp).reshape(-1)
