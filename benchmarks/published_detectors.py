"""Published detectors with the usual NumPy code around them, as their authors describe it.

Nothing here uses the importers. Each function takes a BGR image, and returns every cell's box in that image,
and its score for each class.
"""

from collections.abc import Callable
from functools import cache

import cv2
import numpy as np

Run = Callable[[np.ndarray], list[np.ndarray]]
Cells = tuple[np.ndarray, np.ndarray]


def padded(
    image: np.ndarray, side_px: int, gray: int, centered: bool
) -> tuple[np.ndarray, float, np.ndarray]:
    gain = side_px / max(image.shape[:2])
    small = cv2.resize(image, None, fx=gain, fy=gain)
    top, left = ((side_px - side) // 2 * centered for side in small.shape[:2])
    canvas = np.full((side_px, side_px, 3), gray, np.uint8)
    canvas[top : top + len(small), left : left + small.shape[1]] = small
    return canvas, gain, np.array([left, top] * 2)


def batch(image: np.ndarray) -> np.ndarray:
    return np.ascontiguousarray(image.transpose(2, 0, 1)[None], np.float32)


@cache
def cells(side_px: int, *strides: int) -> tuple[np.ndarray, np.ndarray]:
    table = np.float32([(x, y, step) for step in strides for y, x in np.ndindex(*[side_px // step] * 2)])
    return table[:, :2], table[:, 2:]


def corners(centers: np.ndarray, sides: np.ndarray) -> np.ndarray:
    return np.hstack([centers - sides / 2, centers + sides / 2])


def yolov5(run: Run, image: np.ndarray) -> Cells:
    canvas, gain, offset = padded(image, 640, 114, centered=True)
    rows = run(batch(canvas[..., ::-1]) / 255)[0][0]
    rows = rows[rows[:, 4] > 0.001]
    return (corners(rows[:, :2], rows[:, 2:4]) - offset) / gain, rows[:, 4:5] * rows[:, 5:]


def yolox(run: Run, image: np.ndarray) -> Cells:
    canvas, gain, _ = padded(image, 416, 114, centered=False)
    rows, (places, steps) = run(batch(canvas))[0][0], cells(416, 8, 16, 32)
    boxes = corners((rows[:, :2] + places) * steps, np.exp(rows[:, 2:4]) * steps)
    return boxes / gain, rows[:, 4:5] * rows[:, 5:]


def nanodet(run: Run, image: np.ndarray) -> Cells:
    canvas, gain, offset = padded(image, 416, 0, centered=True)
    outputs = run(
        batch((canvas - np.float32([103.53, 116.28, 123.675])) / np.float32([57.375, 57.12, 58.395]))
    )
    odds, (places, steps) = np.exp(np.hstack(outputs[3:]).reshape(-1, 4, 8)), cells(416, 8, 16, 32)
    reach = (odds / odds.sum(axis=2, keepdims=True)) @ np.arange(8, dtype=np.float32) * steps
    centers = (places + 0.5) * steps
    boxes = np.hstack([centers - reach[:, :2], centers + reach[:, 2:]])
    return (boxes - offset) / gain, np.hstack(outputs[:3])[0]


def fastestdet(run: Run, image: np.ndarray) -> Cells:
    rows = run(batch(cv2.resize(image, (352, 352))) / 255)[0].reshape(85, -1).T
    shares = corners((cells(352, 16)[0] + np.tanh(rows[:, 1:3])) / 22, 1 / (1 + np.exp(-rows[:, 3:5])))
    return shares * (image.shape[1::-1] * 2), rows[:, :1] ** 0.6 * rows[:, 5:] ** 0.4


def final_boxes(boxes: np.ndarray, chances: np.ndarray, least: float, iou: float) -> tuple[np.ndarray, ...]:
    """Boxes, scores and class ids after NMS within each class."""
    scores = chances.max(axis=1)
    boxes, scores, chances = (values[scores >= least] for values in (boxes, scores, chances))
    ids, sized = chances.argmax(axis=1), np.hstack([boxes[:, :2], boxes[:, 2:] - boxes[:, :2]])
    kept = np.array(cv2.dnn.NMSBoxesBatched(sized, scores, ids.astype(np.int32), 0, iou), int)
    return boxes[kept], scores[kept], ids[kept]
