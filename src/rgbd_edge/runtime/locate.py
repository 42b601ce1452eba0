"""Where the object in a box is, in meters."""

from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from rgbd_edge.core.errors import InputError
from rgbd_edge.core.frame import Frame
from rgbd_edge.runtime.masks import MaskGraph, fine_samples, on_cpu, session, surface_depths

MAX_BOXES = 2000  # every pair is compared

# From a box's corners to x and y of its center, and of the middles of its left, right, top and bottom sides.
_SHARES = np.array([(0.5, 0.5), (0, 0.5), (1, 0.5), (0.5, 0), (0.5, 1)])
_TO_POINTS = np.concatenate(
    [np.eye(2)[:, None] * part for part in (1 - _SHARES, _SHARES)], dtype=np.float32
).reshape(4, -1)


class Measurements(NamedTuple):
    """As the fields of `Detections` with these names, in the camera's optical frame."""

    positions: np.ndarray
    sizes_m: np.ndarray
    depth_shares: np.ndarray


def locate(frame: Frame, boxes: ArrayLike) -> np.ndarray:
    """Where the object in each box is.

    Args:
        frame: With depth and intrinsics. Without either, every position is unknown.
        boxes: (n, 4) x1, y1, x2, y2 in frame pixels. Pass all of a frame's boxes in one call, since they
            tell which object hides which.

    Returns:
        (n, 3) meters in the camera's optical frame. Each point lies on the ray through its box's center, at
        the median depth of the object's visible surface. It is NaN where that surface was not measured.
    """
    return measure(frame, boxes).positions


def measure(frame: Frame, boxes: ArrayLike) -> Measurements:
    """What `locate` gives, with each box's width and height in meters and its share of valid depth."""
    corners, usable = clipped_boxes(frame, boxes)
    if np.count_nonzero(usable) == len(usable):
        return measure_inside(frame, corners)
    found = _unknown(len(corners))
    for whole, part in zip(found, measure_inside(frame, corners[usable]), strict=True):
        whole[usable] = part
    return found


def segment(frame: Frame, boxes: ArrayLike) -> np.ndarray:
    """The visible pixels of the object in each box, as (n, H, W) bool.

    Args:
        frame: Depth gives far better masks than color alone.
        boxes: (n, 4) x1, y1, x2, y2 in frame pixels, from any detector. Pass all of a frame's boxes in one
            call, since they tell which object hides which.
    """
    corners, usable = clipped_boxes(frame, boxes)
    masks = np.zeros((len(corners), *frame.size_px[::-1]), bool)
    for row, samples in zip(np.flatnonzero(usable), fine_samples(frame, corners[usable]), strict=True):
        window, part = samples.mask(frame)
        masks[row][window] = part
    return masks


def warm_up() -> None:
    """Load the mask network now, so that the first frame does not wait for it."""
    session()


def clipped_boxes(frame: Frame, boxes: ArrayLike) -> tuple[np.ndarray, np.ndarray]:
    """Float32 boxes cut to the frame, and which of them are left with an area."""
    if not isinstance(frame, Frame):
        raise InputError(f"`frame` must be a Frame(color=..., depth=...), not {type(frame).__name__}.")
    corners = np.asarray(boxes, np.float32)
    if corners.size and (corners.ndim > 2 or corners.shape[-1:] != (4,)):
        raise InputError(f"Boxes must have shape (n, 4), as x1, y1, x2, y2, not {corners.shape}.")
    if corners.size > 4 * MAX_BOXES:
        raise InputError(
            f"{len(corners)} boxes are over the limit of {MAX_BOXES} a frame. Keep the best ones."
        )
    corners = np.minimum(np.maximum(corners.reshape(-1, 4), 0), np.array(frame.size_px * 2, np.float32))
    return corners, (corners[:, 2] > corners[:, 0]) & (corners[:, 3] > corners[:, 1])


def measure_inside(frame: Frame, boxes: np.ndarray, graph: MaskGraph = on_cpu) -> Measurements:
    """`measure`, for float32 boxes that lie within the frame and have an area."""
    count = len(boxes)
    if frame.depth is None or not count:
        return _unknown(count)
    z_m, shares = surface_depths(frame, boxes, graph)
    if frame.intrinsics is None:
        return _unknown(count)._replace(depth_shares=shares)
    # Boxes count from the image's edge, intrinsics from the center of its first pixel.
    slopes = frame.intrinsics.rays(np.dot(boxes - 0.5, _TO_POINTS).reshape(-1, 2))
    # As complex numbers, a span's length is its absolute value.
    points = slopes.astype(np.float32, copy=False).view(np.complex64).reshape(count, -1) * z_m[:, None]
    positions = points.view(np.float32)[:, :3].copy()
    positions[:, 2] = z_m + 0 * positions[:, 0]  # a center outside the lens model has no depth either
    return Measurements(positions, np.abs(points[:, 2::2] - points[:, 1::2]), shares)


def _unknown(count: int) -> Measurements:
    positions, sizes_m = (np.full((count, columns), np.nan, np.float32) for columns in (3, 2))
    return Measurements(positions, sizes_m, np.zeros(count, np.float32))
