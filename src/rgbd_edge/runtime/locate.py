"""Where the object in a box is, in meters."""

from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from rgbd_edge.core.errors import InputError
from rgbd_edge.core.frame import Frame
from rgbd_edge.core.projection import rays
from rgbd_edge.runtime.surface import surface_depths

MAX_BOXES = 2000  # every pair is compared

# A box's center, then the middles of its left, right, top and bottom sides.
_POINTS = np.array([(0.5, 0.5), (0, 0.5), (1, 0.5), (0.5, 0), (0.5, 1)])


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
    count = len(corners)
    if count > MAX_BOXES:
        raise InputError(f"{count} boxes are over the limit of {MAX_BOXES} a frame. Keep the best ones.")
    found = Measurements(
        np.full((count, 3), np.nan, np.float32),
        np.full((count, 2), np.nan, np.float32),
        np.zeros(count, np.float32),
    )
    usable = (corners[:, 2:] > corners[:, :2]).all(axis=1)
    corners = corners[usable]
    if frame.depth is None or not len(corners):
        return found
    z_m, found.depth_shares[usable] = surface_depths(frame.depth, corners)
    if frame.intrinsics is None:
        return found
    z_m[z_m == 0] = np.nan
    # Boxes count from the image's edge, intrinsics from the center of its first pixel.
    pixels = (corners[:, None, :2] + _POINTS * (corners[:, None, 2:] - corners[:, None, :2])) - 0.5
    points_m = rays(frame.intrinsics, pixels.reshape(-1, 2)).reshape(-1, len(_POINTS), 2) * z_m[:, None, None]
    found.positions[usable, :2], found.positions[usable, 2] = points_m[:, 0], z_m
    found.positions[np.isnan(found.positions[:, 0])] = np.nan  # outside the lens model
    spans_m = points_m[:, 2::2] - points_m[:, 1::2]
    found.sizes_m[usable] = np.hypot(spans_m[..., 0], spans_m[..., 1])
    return found
