"""Where the object in a box is, in meters."""

from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from rgbd_edge.core.errors import InputError
from rgbd_edge.core.frame import Frame
from rgbd_edge.runtime.surface import surface_depths

MAX_BOXES = 2000  # every pair is compared

# From a box's corners to x and y of its center, and of the middles of its left, right, top and bottom sides.
_SHARES = np.array([(0.5, 0.5), (0, 0.5), (1, 0.5), (0.5, 0), (0.5, 1)])
_TO_POINTS = np.concatenate([np.eye(2)[:, None] * part for part in (1 - _SHARES, _SHARES)]).reshape(4, -1)


class Measurements(NamedTuple):
    """As the fields of `Detections` with these names, in the camera's optical frame."""

    positions: np.ndarray
    sizes_m: np.ndarray
    depth_shares: np.ndarray


def locate(frame: Frame, boxes: ArrayLike) -> np.ndarray:
    """(n, 3) meters in the camera's optical frame, for (n, 4) x1, y1, x2, y2 boxes in frame pixels.

    Each point lies on the ray through its box's center, at the median depth of the object's visible
    surface. It is NaN where the box holds no depth, and for a frame without depth or intrinsics.
    Pass all of a frame's boxes in one call: they tell which object hides which.
    """
    return measure(frame, boxes).positions


def measure(frame: Frame, boxes: ArrayLike) -> Measurements:
    """What `locate` gives, with each box's width and height in meters and its share of valid depth."""
    corners = np.asarray(boxes, np.float32)
    if corners.size and (corners.ndim > 2 or corners.shape[-1:] != (4,)):
        raise InputError(f"Boxes must have shape (n, 4), as x1, y1, x2, y2, not {corners.shape}.")
    corners = np.minimum(np.maximum(corners.reshape(-1, 4), 0), np.array(frame.size_px * 2, np.float32))
    usable = (corners[:, 2:] > corners[:, :2]).all(axis=1)
    found = _unknown(len(corners))
    for whole, part in zip(found, measure_inside(frame, corners[usable]), strict=True):
        whole[usable] = part
    return found


def measure_inside(frame: Frame, boxes: np.ndarray) -> Measurements:
    """`measure`, for float32 boxes that lie within the frame and have an area."""
    count = len(boxes)
    if count > MAX_BOXES:
        raise InputError(f"{count} boxes are over the limit of {MAX_BOXES} a frame. Keep the best ones.")
    if frame.depth is None or not count:
        return _unknown(count)
    z_m, shares = surface_depths(frame.depth, boxes)
    if frame.intrinsics is None:
        return _unknown(count)._replace(depth_shares=shares)
    # Boxes count from the image's edge, intrinsics from the center of its first pixel.
    slopes = frame.intrinsics.rays((boxes @ _TO_POINTS - 0.5).reshape(-1, 2)).reshape(count, -1, 2)
    # A center outside the lens model has NaN slopes, which leaves its depth unknown as well.
    z_m = np.where(z_m > 0, z_m + 0 * slopes[:, 0, 0], np.nan)[:, None]
    spans = slopes[:, 2::2] - slopes[:, 1::2]
    positions = np.concatenate([slopes[:, 0] * z_m, z_m], axis=1, dtype=np.float32)
    return Measurements(positions, (np.hypot(spans[..., 0], spans[..., 1]) * z_m).astype(np.float32), shares)


def _unknown(count: int) -> Measurements:
    positions, sizes_m = (np.full((count, columns), np.nan, np.float32) for columns in (3, 2))
    return Measurements(positions, sizes_m, np.zeros(count, np.float32))
