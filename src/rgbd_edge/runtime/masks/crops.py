"""What the mask network sees of each box: a small grid of samples over it and its surroundings."""

from typing import NamedTuple

import cv2
import numpy as np

from rgbd_edge.core.frame import Frame
from rgbd_edge.core.resize import MAX_DEPTH_M

GRID, MARGIN = 16, 1  # in cells: the side of a crop, and how far it reaches past its box
BOX_CELLS = GRID - 2 * MARGIN
MARGINS = np.pad(np.zeros((BOX_CELLS, BOX_CELLS), np.float32), MARGIN, constant_values=np.inf)
MISSING = np.array(np.inf, np.float32)
CHANNELS = 8  # relief, its two slopes, validity, other boxes, and color

CELLS = (np.arange(GRID, dtype=np.float32) + 0.5 - MARGIN) / BOX_CELLS  # 0 and 1 are the box's sides
_TO_LINES = np.vstack([np.kron(np.eye(2), share) for share in (1 - CELLS, CELLS)]).astype(np.float32)
_TO_POINTS = _TO_LINES[:, np.dstack(np.meshgrid(np.arange(GRID), GRID + np.arange(GRID))).ravel()].copy()
# NumPy converts a plain number at each use, which takes as long as the work on a few crops.
_MIN_DEPTH_M, _MAX_DEPTH_M, _NAN = (np.array(value, np.float32) for value in (1e-6, MAX_DEPTH_M, np.nan))
_USUAL_FOCAL = 0.85  # in image widths, for a frame without intrinsics
_MAX_NEIGHBORS = 8  # for each box, those that cover most of it; this bounds the cost of a crowd
_SAME_BOX = 0.05  # a box whose edges are this close on average, in box sides, is on the same object
_PER_SAME_BOX = np.full(4, 1 / 4 / _SAME_BOX, np.float32)
# Where each input is half full.
_HALF_RANGE = np.array([1, 3 / BOX_CELLS, 3 / BOX_CELLS], np.float32).reshape(3, 1, 1, 1)


class Crops(NamedTuple):
    """One row for each box.

    Attributes:
        depth_m: (n, GRID, GRID), infinite where missing.
        color: (n, GRID, GRID, 3) uint8, black where missing.
        others: (n, GRID, GRID), how strongly other boxes claim each sample.
        angles: (n,) the side of each box in radians, which is its size in meters at a distance of one.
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
    depth_m = known_depth(depth_m)
    color = np.zeros((*shape, 3), np.uint8) if frame.color is None else sample(frame.color, points)
    sides_px = _sides_px(boxes)
    others = _claims(boxes, sides_px, all_boxes) if len(all_boxes) > 1 else np.zeros(shape, np.float32)
    focal_px = frame.intrinsics.fx if frame.intrinsics else _USUAL_FOCAL * frame.size_px[0]
    return Crops(depth_m, color, others, sides_px / float(focal_px))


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


def ranked(depth_m: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Each crop's depths from near to far, the flat index at which each row starts, and how many are known.

    This sorts in place. The margins must be infinite, so that the end of the known depths is found, which
    is quicker than counting them.
    """
    ranked_m = depth_m.reshape(-1, GRID**2)
    ranked_m.sort()
    return ranked_m, np.arange(0, ranked_m.size, GRID**2), ranked_m.argmax(axis=1)


def write_inputs(crops: Crops, inputs: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Fill (n, CHANNELS, GRID, GRID). Return each box's depths in order, and how many are known.

    No input depends on scale, so a far car is like a near toy.
    """
    count, missing = len(inputs), crops.depth_m == np.inf
    ranked_m, first, known = ranked(crops.depth_m + MARGINS)
    reference_m = ranked_m.take(first + known // 3)  # what else is in a box lies mostly behind its object
    # In inverse depth every plane is linear. Relief counts in box sides, and slopes in a few cells.
    shape = np.zeros((3, count, GRID, GRID), np.float32)
    relief, flat = shape[0], shape.reshape(3, -1)
    np.divide(np.minimum(reference_m, _MAX_DEPTH_M)[:, None, None], crops.depth_m, out=relief)
    relief -= 1
    relief /= crops.angles[:, None, None]
    np.copyto(relief, _NAN, where=missing)
    np.subtract(flat[0, 1:], flat[0, :-1], out=flat[1, :-1])
    np.subtract(flat[0, GRID:], flat[0, :-GRID], out=flat[2, :-GRID])
    shape[1, ..., -1] = shape[2, :, -1] = 0
    cv2.patchNaNs(flat, 0)
    ranges = np.abs(shape)
    ranges += _HALF_RANGE
    np.divide(shape, ranges, out=inputs[:, :3].swapaxes(0, 1))
    inputs[:, 3], inputs[:, 4], inputs[:, 5:] = missing, crops.others, crops.color.transpose(0, 3, 1, 2)
    return ranked_m, known


def known_depth(depth_m: np.ndarray) -> np.ndarray:
    """Infinite where missing, so that it sorts last."""
    return np.where((depth_m >= _MIN_DEPTH_M) & (depth_m <= _MAX_DEPTH_M), depth_m, MISSING)
