"""Which depths in a box belong to its object: a weighted median over a grid of samples."""

import numpy as np

from rgbd_edge.core.resize import MAX_DEPTH_M

_GRID = 16
_BESIDE = 0.08  # how far outside a box its surroundings are sampled, in box widths
_MIN_DEPTH_M = 1e-6
_SAME_SURFACE_PER_M = 0.006  # in inverse depth, where a triangulating sensor's noise is even: 6 mm at 1 m
_SAME_SURFACE_SHARE = 0.04  # caps that tolerance, which far away would span meters
_SAME_OBJECT_SHARE = 0.01  # two boxes whose depths are this close do not hide each other
_FAR_RATIO = 1.15
_DUPLICATE_IOU = 0.85
_MAX_NEIGHBORS = 4  # for each box, those that cover most of it; bounds the cost of a crowd

# What a sample counts, against 1, when it is:
_ON_PLANE = 0.1  # on the plane through both sides of the box
_BEHIND = 0.5  # no nearer than the farther side
_LIKE_NEARER_SIDE = 0.5  # as near as the nearer side
_IN_OTHER_BOX = 0.05  # inside another box, while no object's depth is known yet
_ON_OCCLUDER = 0.01  # inside a nearer object's box, and closer to that object's depth
_ON_NEIGHBOR = 0.4  # the same for a farther object
_IN_CORNER = 0.2
_FAR_BEHIND = 0.1  # past _FAR_RATIO times the rough depth, as the room between a person's legs

_INSIDE = (np.arange(_GRID, dtype=np.float32) + 0.5) / _GRID
_ACROSS = np.concatenate([[-_BESIDE], _INSIDE, [1 + _BESIDE]], dtype=np.float32)
_BLEND = (_INSIDE + _BESIDE) / (1 + 2 * _BESIDE)
_MEAN = np.full(_GRID**2, 1 / _GRID**2, np.float32)
_PRIOR = _IN_CORNER ** np.outer(2 * _INSIDE - 1, 2 * _INSIDE - 1) ** 2


def surface_depths(depth_m: np.ndarray, boxes: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each object's depth in meters, 0 where unknown, and the share of its box that has depth.

    `boxes` is (n, 4) float32. Each lies within the image and has an area.
    """
    left, top, right, bottom = boxes.T[:, :, None]
    xs, ys = left + _ACROSS * (right - left), top + _INSIDE * (bottom - top)
    xs[:, :1], xs[:, -1:] = np.minimum(xs[:, :1], left - 1), np.maximum(xs[:, -1:], right + 1)
    around_m, valid = _sample(depth_m, xs, ys)
    samples_m = around_m[..., 1:-1].copy()
    known = valid[..., 1:-1].astype(np.float32)
    weights = _weigh_against_surroundings(valid / np.maximum(around_m, _MIN_DEPTH_M), _PRIOR * known)
    median = _WeightedMedian(samples_m)
    shares = known.reshape(len(boxes), -1) @ _MEAN

    # What no other box claims gives a rough depth. That then settles who owns the rest.
    if len(boxes) > 1 and np.count_nonzero(overlaps := _overlaps(boxes)):
        others, covered = _neighbors(boxes, overlaps, xs[:, 1:-1], ys)
        rough_m = median(np.where(covered.any(axis=0), weights * _IN_OTHER_BOX, weights))
        weights *= _weigh_against_neighbors(samples_m, rough_m, rough_m[others], covered)
    else:
        rough_m = median(weights)
    np.multiply(weights, _FAR_BEHIND, out=weights, where=samples_m > _FAR_RATIO * rough_m[:, None, None])
    return median(weights), shares


def _sample(depth_m: np.ndarray, xs: np.ndarray, ys: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """(boxes, rows, columns) depths, and which are known and inside the image. The others are 0."""
    height, width = depth_m.shape
    rows = np.minimum(ys, height - 1).astype(np.intp)[..., None]
    columns = np.minimum(np.maximum(xs, 0), width - 1).astype(np.intp)[:, None]
    # A flat index is the faster, but flattening a cropped view would copy the frame.
    found_m = depth_m.take(rows * width + columns) if depth_m.flags.c_contiguous else depth_m[rows, columns]
    valid = (found_m >= _MIN_DEPTH_M) & (found_m <= MAX_DEPTH_M) & ((xs >= 0) & (xs < width))[:, None]
    return np.where(valid, found_m, np.float32(0)), valid


def _weigh_against_surroundings(nearness: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """Discount the table, wall or neighbor that also shows in the first and last column, beside the box."""
    before, inside, after = nearness[..., :1], nearness[..., 1:-1].copy(), nearness[..., -1:]
    before, after = np.where(before, before, after), np.where(after, after, before)
    tolerance = np.minimum(_SAME_SURFACE_SHARE * inside, _SAME_SURFACE_PER_M)
    for doubted, factor in (
        # Along an image row, any plane is linear in inverse depth.
        (np.abs(inside - before - (after - before) * _BLEND) < tolerance, _ON_PLANE),
        (inside - np.minimum(before, after) < tolerance, _BEHIND),
        (np.abs(inside - np.maximum(before, after)) < tolerance, _LIKE_NEARER_SIDE),
    ):
        np.multiply(weights, factor, out=weights, where=doubted)
    return weights


def _overlaps(boxes: np.ndarray) -> np.ndarray:
    """(n, n) areas that two boxes share; 0 for a box with itself or with a second box on its object."""
    left, top, right, bottom = boxes.T.copy()
    shared = np.maximum(np.minimum(right, right[:, None]) - np.maximum(left, left[:, None]), 0)
    shared *= np.maximum(np.minimum(bottom, bottom[:, None]) - np.maximum(top, top[:, None]), 0)
    areas = shared.diagonal()
    return shared * (shared < _DUPLICATE_IOU * (areas + areas[:, None] - shared))


def _neighbors(
    boxes: np.ndarray, overlaps: np.ndarray, xs: np.ndarray, ys: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Indexed by (neighbor, box): the neighbor's row in `boxes`, and which samples it covers."""
    others = (-overlaps).argsort(axis=1)[:, :_MAX_NEIGHBORS].T
    real = overlaps[np.arange(len(boxes)), others] > 0
    left, top, right, bottom = boxes.T[:, others, None]
    across, down = (xs >= left) & (xs < right) & real[..., None], (ys >= top) & (ys < bottom)
    return others, down[..., None] & across[:, :, None]


def _weigh_against_neighbors(
    samples_m: np.ndarray, ours_m: np.ndarray, theirs_m: np.ndarray, covered: np.ndarray
) -> np.ndarray:
    """Discount the samples in a neighbor's box that are closer to its depth than to their own box's."""
    nearer = theirs_m < ours_m
    distinct = (np.abs(theirs_m - ours_m) > _SAME_OBJECT_SHARE * ours_m) & (theirs_m > 0)
    theirs = covered & ((samples_m < ((theirs_m + ours_m) / 2)[..., None, None]) == nearer[..., None, None])
    doubts = np.where(nearer, np.float32(1 - _ON_OCCLUDER), np.float32(1 - _ON_NEIGHBOR)) * distinct
    return 1 - (theirs * doubts[..., None, None]).max(axis=0)


class _WeightedMedian:
    """Sorts each box's samples once, for any number of weightings."""

    def __init__(self, samples_m: np.ndarray) -> None:
        self._samples_m = samples_m
        self._rows = np.arange(len(samples_m))
        self._order = samples_m.reshape(len(samples_m), -1).argsort(axis=1) + self._rows[:, None] * _GRID**2

    def __call__(self, weights: np.ndarray) -> np.ndarray:
        totals = weights.take(self._order).cumsum(axis=1)
        middle = (totals >= totals[:, -1:] / 2).argmax(axis=1)
        return self._samples_m.take(self._order[self._rows, middle])
