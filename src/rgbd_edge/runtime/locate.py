"""Where the object in a box is, in meters."""

import numpy as np
from numpy.typing import ArrayLike

from rgbd_edge.core.errors import InputError
from rgbd_edge.core.frame import Frame
from rgbd_edge.core.projection import rays
from rgbd_edge.core.resize import MAX_DEPTH_M

_GRID = 16
_BESIDE = 0.08  # how far outside a box its surroundings are sampled, in box widths
_SAME_SURFACE_PER_M = 0.012  # in inverse depth, where a triangulating sensor's noise is even: 12 mm at 1 m
_OBJECT_VOTES = 4  # against 1 for a sample that continues the surroundings
_MIN_DEPTH_M = 1e-6

_INSIDE = (np.arange(_GRID, dtype=np.float32) + 0.5) / _GRID
_ACROSS = np.concatenate([[-_BESIDE], _INSIDE, [1 + _BESIDE]], dtype=np.float32)
_BLEND = ((_INSIDE + _BESIDE) / (1 + 2 * _BESIDE))[:, None, None]


def locate(frame: Frame, boxes: ArrayLike) -> np.ndarray:
    """(n, 3) meters in the camera's optical frame, for (n, 4) x1, y1, x2, y2 boxes in frame pixels.

    Each point lies on the ray through its box's center, at the median depth of the object's visible
    surface. It is NaN where the box holds no depth, and for a frame without depth or intrinsics.
    """
    corners = np.asarray(boxes, np.float32)
    if corners.size and (corners.ndim > 2 or corners.shape[-1:] != (4,)):
        raise InputError(f"Boxes must have shape (n, 4), as x1, y1, x2, y2, not {corners.shape}.")
    corners = corners.reshape(-1, 4)
    positions = np.full((len(corners), 3), np.nan, np.float32)
    camera = frame.intrinsics
    if frame.depth is None or camera is None or not len(corners):
        return positions
    left, top, right, bottom = np.fmin(np.fmax(corners, 0), np.array(frame.size_px * 2, np.float32)).T
    z_m = _surface_depth_m(_sample(frame.depth, left, top, right, bottom))
    z_m[(z_m == 0) | (right <= left) | (bottom <= top) | np.isnan(corners.sum(axis=1))] = np.nan
    # Boxes count from the image's edge, intrinsics from the center of its first pixel.
    centers_px = np.column_stack([left + right - 1, top + bottom - 1]) / 2
    positions[:, :2] = rays(camera, centers_px) * z_m[:, None]
    positions[:, 2] = z_m
    return positions


def _sample(
    depth_m: np.ndarray, left: np.ndarray, top: np.ndarray, right: np.ndarray, bottom: np.ndarray
) -> np.ndarray:
    """(columns, boxes, rows) depths, 0 where unknown. The first and last columns lie beside the box."""
    height, width = depth_m.shape
    xs = left + _ACROSS[:, None] * (right - left)
    xs[0], xs[-1] = np.minimum(xs[0], left - 1), np.maximum(xs[-1], right + 1)
    ys = np.minimum(top[:, None] + _INSIDE * (bottom - top)[:, None], height - 1).astype(np.intp)
    columns = np.minimum(np.maximum(xs, 0), width - 1).astype(np.intp)[..., None]
    # A flat index is the faster, but flattening a cropped view would copy the frame.
    samples = depth_m.take(ys * width + columns) if depth_m.flags.c_contiguous else depth_m[ys, columns]
    samples[(xs < 0) | (xs >= width)] = 0
    return np.where((samples >= _MIN_DEPTH_M) & (samples <= MAX_DEPTH_M), samples, np.float32(0))


def _surface_depth_m(samples_m: np.ndarray) -> np.ndarray:
    """Each box's median, weighted against the table, wall or neighbor that shows beside the box too."""
    nearness = (samples_m > 0) / np.maximum(samples_m, _MIN_DEPTH_M)
    before, inside, after = nearness[0], nearness[1:-1], nearness[-1]
    before, after = np.where(before > 0, before, after), np.where(after > 0, after, before)
    stands_out = inside > np.minimum(before, after) + _SAME_SURFACE_PER_M
    stands_out &= np.abs(inside - np.maximum(before, after)) > _SAME_SURFACE_PER_M
    # Along an image row, any plane is linear in inverse depth.
    stands_out &= np.abs(inside - before - (after - before) * _BLEND) > _SAME_SURFACE_PER_M

    # Positive floats sort as their bits do, so the flag rides in a spare bit and no argsort is needed.
    keys = (samples_m[1:-1].view(np.uint32) << 1) | stands_out
    keys = np.sort(keys.swapaxes(0, 1).reshape(-1, _GRID * _GRID), axis=1)
    votes = ((keys & 1) * (_OBJECT_VOTES - 1) + (keys > 0)).cumsum(axis=1, dtype=np.uint32)
    medians = (2 * votes >= votes[:, -1:]).argmax(axis=1)
    return (keys[np.arange(len(keys)), medians] >> 1).view(np.float32)
