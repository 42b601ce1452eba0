"""Finds the nearest triangle in each pixel, by scan lines in homogeneous coordinates (Olano and Greer, 1997).

It is plain NumPy because no ray caster has wheels for every board and Python that the base install runs on.
"""

from dataclasses import dataclass
from functools import reduce
from operator import or_

import numpy as np

from rgbd_edge.capture.simulation.geometry import cross

_NEAR_M = 0.01
_PIXELS_AT_ONCE = 1 << 16  # keeps the work in the processor's cache


@dataclass(frozen=True, eq=False)
class Raster:
    """The triangles that face the camera and reach into the picture.

    Attributes:
        drawn: (n,) their indices.
        edges: (corner, 3, n). Times (column, row, 1), each corner's share of a pixel, divided by its depth.
        areas_px: (n,) how many pixels each would cover if nothing hid it.
        nearest: (H, W) indices into `drawn`, and n where there is nothing.
        nearness: (H, W) 1 / meters, and 0 where there is nothing.
    """

    drawn: np.ndarray
    edges: np.ndarray
    areas_px: np.ndarray
    nearest: np.ndarray
    nearness: np.ndarray


def rasterize(points: np.ndarray, faces: np.ndarray, size_px: tuple[int, int]) -> Raster:
    """`points` (3, vertices) are (column, row, 1) times depth, and `faces` are (3, triangles)."""
    width, height = size_px
    drawn, top, bottom = _candidates(points, faces, size_px)
    a, b, c = (points.take(corner, 1) for corner in faces.take(drawn, 1))
    edges = np.array([cross(b, c), cross(c, a), cross(a, b)])
    volume = (edges[0] * a).sum(0)
    facing = np.flatnonzero(volume < -1e-12)
    drawn, top, bottom = drawn[facing], top[facing], bottom[facing]
    edges = edges.take(facing, 2) / volume[facing]

    face, rows = _ranges(top, bottom - top + 1)
    left, right = np.zeros(len(rows)), np.full(len(rows), width - 1.0)
    for across, down, constant in edges:
        across = np.where(across == 0, 1e-30, across)
        # The margin closes cracks between neighbors, where rounding gives a pixel to neither.
        crossing = (-down / across).take(face) * rows + (-constant / across - 1e-7 * np.sign(across)).take(
            face
        )
        opens = (across > 0).take(face)
        left = np.maximum(left, np.where(opens, crossing, 0))
        right = np.minimum(right, np.where(opens, width, crossing))
    left = np.ceil(left)
    spans = np.flatnonzero(left <= right)
    face, rows, left = face[spans], rows[spans], left[spans].astype(np.intp)
    lengths = right[spans].astype(np.intp) - left + 1
    slope, down, constant = edges.sum(0).take(face, 1)
    first_nearness = slope * left + down * rows + constant

    # Positive floats sort as their bits do, so one maximum settles both the depth and the triangle.
    keys = np.full((height, width), len(drawn), np.int64)
    ends = np.searchsorted(lengths.cumsum(), np.arange(0, lengths.sum(), _PIXELS_AT_ONCE)).tolist()
    for some in map(slice, ends, [*ends[1:], None]):
        span, pixels = _ranges(rows[some] * width + left[some], lengths[some])
        steps = pixels - (rows[some] * width + left[some]).take(span)
        nearness = (first_nearness[some].take(span) + slope[some].take(span) * steps).astype(np.float32)
        np.maximum.at(
            keys.ravel(), pixels, nearness.view(np.int32).astype(np.int64) << 32 | face[some].take(span)
        )
    nearness = (keys >> 32).astype(np.int32).view(np.float32)
    return Raster(drawn, edges, np.bincount(face, lengths, len(drawn)), keys & 0xFFFFFFFF, nearness)


def _candidates(
    points: np.ndarray, faces: np.ndarray, size_px: tuple[int, int]
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The triangles that may cover a pixel, with their first and last rows."""
    (width, height), (x, y, z) = size_px, points
    beyond = (z < _NEAR_M, x < 0, x > z * (width - 1), y < 0, y > z * (height - 1))
    codes = reduce(or_, (side.view(np.uint8) << bit for bit, side in enumerate(beyond))).take(faces)
    inside = np.flatnonzero((codes[0] & codes[1] & codes[2]) == 0)
    faces, passes_camera = faces.take(inside, 1), (codes[0] | codes[1] | codes[2])[inside] & 1 > 0
    xs, ys = ((side / np.maximum(z, _NEAR_M)).astype(np.float32).take(faces) for side in (x, y))
    top = np.where(passes_camera, 0, np.maximum(np.ceil(ys.min(0)), 0))
    bottom = np.where(passes_camera, height - 1, np.minimum(np.floor(ys.max(0)), height - 1))
    facing = (xs[1] - xs[0]) * (ys[2] - ys[0]) < (xs[2] - xs[0]) * (ys[1] - ys[0])
    kept = np.flatnonzero(passes_camera | (facing & (top <= bottom) & (np.ceil(xs.min(0)) <= xs.max(0))))
    return inside[kept], top[kept].astype(np.intp), bottom[kept].astype(np.intp)


def _ranges(starts: np.ndarray, lengths: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Many ranges end to end: the range that each value belongs to, and the value."""
    owner = np.repeat(np.arange(len(starts)), lengths)
    return owner, np.arange(len(owner)) + (starts - lengths.cumsum() + lengths).take(owner)
