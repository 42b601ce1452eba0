"""What the mask network sees of each box: a small grid of samples over it and its surroundings."""

from typing import NamedTuple

import cv2
import numpy as np

from rgbd_edge.core.frame import Frame
from rgbd_edge.core.resize import MAX_DEPTH_M

GRID, MARGIN = 16, 1  # in cells: the side of a crop, and how far it reaches past its box
BOX_CELLS = GRID - 2 * MARGIN
MIN_DEPTH_M = 1e-6

CELLS = (np.arange(GRID, dtype=np.float32) + 0.5 - MARGIN) / BOX_CELLS  # 0 and 1 are the box's sides
_TO_LINES = np.vstack([np.kron(np.eye(2), share) for share in (1 - CELLS, CELLS)]).astype(np.float32)
_TO_POINTS = _TO_LINES[:, np.dstack(np.meshgrid(np.arange(GRID), GRID + np.arange(GRID))).ravel()].copy()
_USUAL_FOCAL = 0.85  # in image widths, for a frame without intrinsics
_MAX_NEIGHBORS = 8  # for each box, those that cover most of it; this bounds the cost of a crowd
_SAME_BOX = 0.05  # a box whose edges are this close on average, in box sides, is on the same object
_PER_SAME_BOX = np.full(4, 1 / 4 / _SAME_BOX, np.float32)


class Crops(NamedTuple):
    """One row for each box, as the mask graph takes them.

    Attributes:
        depth_m: (n, 1, GRID, GRID), as the frame holds it.
        color: (n, GRID, GRID, 3) uint8, black where missing.
        others: (n, 1, GRID, GRID), how strongly other boxes claim each sample.
        angles: (n, 1, 1, 1) the side of each box in radians, which is its size at a distance of one.
    """

    depth_m: np.ndarray
    color: np.ndarray
    others: np.ndarray
    angles: np.ndarray


def sample_lines(boxes: np.ndarray) -> np.ndarray:
    """(n, 2, GRID) the x of each crop's columns and the y of its rows, in frame pixels."""
    return np.dot(boxes, _TO_LINES).reshape(-1, 2, GRID)


def sample_points(boxes: np.ndarray) -> np.ndarray:
    """(n * GRID, GRID, 2) x and y of each crop's samples, as `cv2.remap` takes them and then rounds."""
    return np.dot(boxes - 0.499, _TO_POINTS).reshape(-1, GRID, 2)


def sample(image: np.ndarray, points: np.ndarray) -> np.ndarray:
    """The image at `sample_points`, and 0 outside it."""
    if image.flags.c_contiguous or (image[0].flags.c_contiguous and image.strides[0] > 0):
        found = cv2.remap(image, points, None, cv2.INTER_NEAREST)
    else:  # OpenCV would copy the whole of a view such as bgr[..., ::-1]
        points = np.rint(points).astype(np.intp)
        within = np.clip(points, 0, (image.shape[1] - 1, image.shape[0] - 1))
        found = image[within[..., 1], within[..., 0]]
        found[(within != points).any(axis=2)] = 0
    return found.reshape(-1, GRID, GRID, *image.shape[2:])


def crop(frame: Frame, boxes: np.ndarray, all_boxes: np.ndarray) -> Crops:
    """Sample (n, 4) float32 boxes that have an area. `all_boxes` are the frame's, these among them."""
    points, shape = sample_points(boxes), (len(boxes), GRID, GRID)
    depth_m = np.zeros(shape, np.float32) if frame.depth is None else sample(frame.depth, points)
    color = np.zeros((*shape, 3), np.uint8) if frame.color is None else sample(frame.color, points)
    sides_px = _sides_px(boxes)
    others = _claims(boxes, sides_px, all_boxes) if len(all_boxes) > 1 else np.zeros(shape, np.float32)
    focal_px = frame.intrinsics.fx if frame.intrinsics else _USUAL_FOCAL * frame.size_px[0]
    return Crops(depth_m[:, None], color, others[:, None], sides_px.reshape(-1, 1, 1, 1) / float(focal_px))


def _sides_px(boxes: np.ndarray) -> np.ndarray:
    """The side of a square of the same area."""
    return np.sqrt((boxes[:, 2] - boxes[:, 0]) * (boxes[:, 3] - boxes[:, 1]))


def _claims(boxes: np.ndarray, sides_px: np.ndarray, all_boxes: np.ndarray) -> np.ndarray:
    """A small box claims its samples more than a large one does."""
    lines = sample_lines(boxes)
    neighbors, their_px = all_boxes, sides_px if boxes is all_boxes else _sides_px(all_boxes)
    if len(all_boxes) > _MAX_NEIGHBORS:
        edges, ends = all_boxes.T.copy()[:, None], lines.swapaxes(0, 1)
        spans = np.minimum(ends[..., -1:], edges[2:])
        spans -= np.maximum(ends[..., :1], edges[:2])
        width, height = np.maximum(spans, 0, out=spans)
        most = (-width * height).argpartition(_MAX_NEIGHBORS)[:, :_MAX_NEIGHBORS]
        neighbors, their_px = all_boxes.take(most, axis=0), their_px.take(most)
    boxes, sides_px = boxes[:, None], sides_px[:, None]
    distinct = np.abs(neighbors - boxes).dot(_PER_SAME_BOX) > sides_px
    weights = distinct * sides_px / (sides_px + their_px)
    past = lines[:, None, None] >= neighbors.reshape(*neighbors.shape[:-1], 2, 2, 1)
    covered = np.subtract(past[:, :, 0], past[:, :, 1], dtype=np.float32)  # past the start, but not the end
    return (covered[:, :, 1] * weights[..., None]).swapaxes(1, 2) @ covered[:, :, 0]


def known_depth(depth_m: np.ndarray) -> np.ndarray:
    """Infinite where missing, so that it sorts last."""
    return np.where((depth_m >= MIN_DEPTH_M) & (depth_m <= MAX_DEPTH_M), depth_m, np.float32(np.inf))
