"""Clutter for small datasets: objects cut out of one picture by their depth, and stood in another."""

import cv2
import numpy as np

from rgbd_edge.core.boxes import box_iou
from rgbd_edge.core.detections import LabelledFrame, Truth

_STANDS_OUT_PER_M = 0.012  # in inverse depth: 12 mm at 1 m
_BESIDE_PX = 4
_LEAST_FILL = 0.5  # a cut-out that fills less of its boxes has missed the object
_MOST_COVER = 0.75  # an object that ends up more hidden than this becomes an ignore region


def paste_group(
    donor: LabelledFrame, color: np.ndarray, depth: np.ndarray, truth: Truth, rng: np.random.Generator
) -> Truth:
    """Paste one group of touching objects near those of `truth`, if depth outlines it. Returns all labels."""
    assert donor.frame.color is not None and donor.frame.depth is not None
    if not len(donor.truth.boxes) or not len(truth.boxes):
        return truth
    rows = _group(donor.truth.boxes, int(rng.integers(len(donor.truth.boxes))))
    boxes = donor.truth.boxes[rows]
    left, top = map(int, boxes[:, :2].min(axis=0))
    right, bottom = map(int, np.ceil(boxes[:, 2:].max(axis=0)))
    if left < _BESIDE_PX or right + _BESIDE_PX > depth.shape[1]:
        return truth
    boxes = boxes - np.array([left, top] * 2, np.float32)
    matte = _matte(donor.frame.depth[top:bottom, left - _BESIDE_PX : right + _BESIDE_PX], boxes)

    size_px = np.array([right - left, bottom - top])
    neighbor = truth.boxes[rng.integers(len(truth.boxes))].reshape(2, 2)
    corner_px = (
        neighbor.mean(axis=0) - size_px / 2 + rng.uniform(-0.6, 0.6, 2) * (size_px + np.ptp(neighbor, axis=0))
    )
    x, y = corner_px.clip(0, np.array(depth.shape[::-1]) - size_px).astype(int)
    window = np.s_[y : y + size_px[1], x : x + size_px[0]]
    cut_m = donor.frame.depth[top:bottom, left:right]
    both = matte & (cut_m > 0) & (depth[window] > 0)
    if 2 * both.sum() <= matte.sum():
        return truth
    # Moved back until it touches what it hides.
    depth[window][matte] = cut_m[matte] * np.percentile(depth[window][both] / cut_m[both], 3)
    alpha = cv2.GaussianBlur(matte.astype(np.float32), (3, 3), 0)
    color[window] = cv2.blendLinear(
        donor.frame.color[top:bottom, left:right], color[window], alpha, 1 - alpha
    )
    covered = np.zeros(depth.shape, bool)
    covered[window] = matte
    visible, hidden = _what_shows(truth.boxes, covered)
    return Truth(
        np.concatenate([visible, boxes + np.array([x, y] * 2, np.float32)]),
        np.concatenate([truth.class_ids, donor.truth.class_ids[rows]]),
        np.concatenate([truth.ignored | hidden, donor.truth.ignored[rows]]),
    )


def _group(boxes: np.ndarray, first: int) -> np.ndarray:
    """A mask of the boxes that a chain of overlaps joins to `first`."""
    touches = box_iou(boxes, boxes) > 0
    rows = touches[first]
    while not np.array_equal(rows, grown := touches[rows].any(axis=0)):
        rows = grown
    return rows


def _matte(depth_m: np.ndarray, boxes: np.ndarray) -> np.ndarray:
    """What stands out from the surface that shows on both sides. Empty where that is not the objects."""
    nearness = (depth_m > 0) / np.maximum(depth_m, 1e-6)
    before, after = nearness[:, :_BESIDE_PX].max(axis=1), nearness[:, -_BESIDE_PX:].max(axis=1)
    before, after = np.where(before > 0, before, after), np.where(after > 0, after, before)
    inside = nearness[:, _BESIDE_PX:-_BESIDE_PX]
    matte = (inside > np.linspace(before, after, inside.shape[1], axis=1) + _STANDS_OUT_PER_M).astype(
        np.uint8
    )
    matte = (
        cv2.morphologyEx(
            matte,
            cv2.MORPH_CLOSE,
            np.ones((7, 7), np.uint8),
            borderType=cv2.BORDER_CONSTANT,
            borderValue=(0,),
        )
        | matte
    )
    # Downward, since an object's foot is level with the surface.
    matte = cv2.dilate(matte, np.ones((4, 1), np.uint8), anchor=(0, 3))
    boxed = np.zeros(inside.shape, bool)
    for x1, y1, x2, y2 in boxes.round().astype(int):
        boxed[y1:y2, x1:x2] = True
    found = (matte > 0) & boxed
    return found & (found.sum() > _LEAST_FILL * boxed.sum())


def _what_shows(boxes: np.ndarray, covered: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The boxes without their covered sides, and which of them are mostly hidden."""
    visible, hidden = boxes.copy(), np.zeros(len(boxes), bool)
    for row, (x1, y1, x2, y2) in enumerate(boxes.round().astype(int)):
        cover = covered[y1:y2, x1:x2]
        if not cover.any():
            continue
        hidden[row] = cover.mean() > _MOST_COVER
        if not hidden[row]:
            xs, ys = (np.flatnonzero(cover.mean(axis=axis) < 0.85) for axis in (0, 1))
            visible[row] = x1 + xs[0], y1 + ys[0], x1 + xs[-1] + 1, y1 + ys[-1] + 1
    return visible, hidden
