"""Gives detections ids that last, and velocities.

Each track filters five coordinates: its box's center in pixels and its position in meters. The first
two carry it when depth is out; the other three tell apart objects whose boxes cross.
Tracks lie along the last axis of every array, where NumPy's loops are fastest.
"""

import math

import lap
import numpy as np

from rgbd_edge.core.detections import OPTICAL_FRAME, Detections
from rgbd_edge.core.errors import InputError
from rgbd_edge.core.frame import Frame

MAX_TRACKS = 256  # past this, those unseen the longest go first; a frame's own detections always fit

_IMAGE, _SPACE = slice(0, 2), slice(2, 5)
# Standard deviations: in box sizes for the image, and in ranges for space, as far things may move faster.
_CENTER_NOISE = 0.06
_FIRST_SPEED = np.array([6.0, 6, 1, 1, 1])[:, None]  # per second
_SPEED_DRIFT = np.array([2.0, 2, 0.12, 0.12, 0.12])[:, None]  # per second, after a second
_RANGE_NOISE_M = (0.005, 0.008, 0.0015)  # times 1, range and its square, as triangulation errs
_SIZE_NOISE = 0.3  # of the logarithm of a box's side
_SIZE_MEMORY_S = 0.4

# Costs are squared standard deviations.
_MAX_COST = 36.0
_DEPTH_OUTLIER = 16.0
_DEPTH_UNKNOWN = 3.0  # what a right match costs on average
_DEPTH_DOUBT_S = 0.2  # for so long, a depth that jumps is put down to an occluder or a bad match
_MIN_FIXES = 3  # positions before a velocity is given
_FIRST_STEP_S = 1 / 30
_LONE_SHARE = 0.3  # of max_gap_s, that a track seen only once waits

# The fields of a track's record. Times are on the tracker's own clock, which never goes back.
_ID, _CLASS, _SEEN_S, _EXPIRES_S, _FIXED_S, _FIXES = range(6)
_SIZE, _DRIFT = slice(6, 8), slice(8, 13)
# The rows of a bank of constant-velocity Kalman filters, which has one filter for each coordinate.
_VALUE, _RATE, _VALUE_VARIANCE, _COVARIANCE, _RATE_VARIANCE = range(5)


class Tracker:
    """Follows the detections of one camera. A track ends after `max_gap_s` unseen; ids are never reused."""

    def __init__(self, max_gap_s: float = 1.0) -> None:
        if not 0 < max_gap_s < math.inf:
            raise InputError(f"A track's longest gap must be above 0 seconds, not {max_gap_s}.")
        self._max_gap_s = max_gap_s
        self._next_id = 1
        self._view: tuple | None = None
        self.reset()

    def __len__(self) -> int:
        """How many tracks are held, hidden ones included."""
        return self._records.shape[1]

    def reset(self) -> None:
        """End every track."""
        self._records, self._filters = np.zeros((_DRIFT.stop, 0)), np.zeros((5, 5, 0))
        self._stamp_s, self._now_s, self._step_s = math.nan, 0.0, _FIRST_STEP_S

    def update(self, frame: Frame, found: Detections) -> Detections:
        """The same rows with `track_ids` and `velocities_m_s`. Call it for every frame, empty ones too."""
        timed = self._advance(frame, found.coordinate_frame)
        ids, velocities = np.zeros(len(found), np.int64), np.full((len(found), 3), np.nan, np.float32)
        if len(found):
            records, filters = self._follow(*self._measure(frame, found))
            ids[:] = records[_ID]
            known = (records[_FIXES] >= _MIN_FIXES) & timed
            np.copyto(velocities.T, filters[_RATE, _SPACE], where=known)
        return found.replace(track_ids=ids, velocities_m_s=velocities)

    def _advance(self, frame: Frame, coordinate_frame: str) -> bool:
        """Move the tracks to the frame's time. False if its stamp does not say how much has passed."""
        step_s, view = frame.timestamp_s - self._stamp_s, (frame.size_px, coordinate_frame)
        if view != self._view or abs(step_s) > self._max_gap_s:
            self.reset()
        elif step_s > 0:
            self._step_s = step_s
        self._view, self._stamp_s = view, frame.timestamp_s
        self._now_s += self._step_s
        alive = self._records[_EXPIRES_S] >= self._now_s - 1e-6
        alive |= self._records[_SEEN_S] >= self._now_s - self._step_s - 1e-6  # missed no frame yet
        if not alive.all():
            self._records, self._filters = self._records[..., alive], self._filters[..., alive]
        _predict(self._filters, self._step_s, self._records[_DRIFT])
        stale = self._records[_FIXED_S] < self._now_s - self._max_gap_s - 1e-6
        if stale.any():
            self._filters[_VALUE, _SPACE, stale], self._records[_FIXES, stale] = np.nan, 0
        return step_s > 0

    def _measure(self, frame: Frame, found: Detections) -> tuple[np.ndarray, np.ndarray]:
        """The record and the filters that each detection would have as a new track."""
        boxes = found.boxes.T.astype(np.float64, order="C")
        sizes_px = np.fmax(boxes[2:] - boxes[:2], 1)
        values, scales, noise = np.empty((3, 5, len(found)))
        values[_IMAGE], values[_SPACE] = (boxes[:2] + boxes[2:]) / 2, found.positions.T
        range_m = np.sqrt(np.square(values[_SPACE]).sum(axis=0))
        located = np.isfinite(range_m)
        if found.coordinate_frame != OPTICAL_FRAME and found.sizes_m is not None and frame.intrinsics:
            # The robot's origin may be far from the camera, but a box's two sizes give its depth.
            range_m = found.sizes_m[:, 1] / sizes_px[1] * frame.intrinsics.fy
        scales[_IMAGE] = np.sqrt(sizes_px[0] * sizes_px[1])
        scales[_SPACE] = np.maximum(range_m, 0.5)
        noise[_IMAGE] = _CENTER_NOISE * sizes_px + 1
        constant, linear, square = _RANGE_NOISE_M
        noise[_SPACE] = constant + range_m * (linear + range_m * square)

        records, now_s = np.zeros((_DRIFT.stop, len(found))), self._now_s
        records[_SEEN_S] = records[_FIXED_S] = now_s
        records[_EXPIRES_S] = now_s + self._max_gap_s * _LONE_SHARE
        records[_CLASS], records[_FIXES] = found.class_ids, located
        records[_SIZE], records[_DRIFT] = sizes_px, np.square(scales * _SPEED_DRIFT)
        filters = np.zeros((5, *values.shape))
        filters[_VALUE], filters[_VALUE_VARIANCE] = values, noise * noise
        filters[_RATE_VARIANCE] = np.square(scales * _FIRST_SPEED)
        return records, filters

    def _follow(self, records: np.ndarray, filters: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Each detection's track after this frame: one carried on, or a new one."""
        rows = tracks = np.zeros(0, np.intp)
        if len(self):
            rows, tracks, jumped = self._match(records, filters)
            merged = self._merge(tracks, records.take(rows, -1), filters.take(rows, -1), jumped)
            records[..., rows], filters[..., rows] = merged
        if new := records.shape[1] - len(rows):
            records[_ID, records[_ID] == 0] = self._next_id + np.arange(new)
            self._next_id += new
        if len(tracks) == len(self):
            self._records, self._filters = records, filters
            return records, filters
        # Tracks stay in the order of when they were last seen, so the cut takes the oldest.
        hidden = np.delete(np.arange(len(self)), tracks)[: max(MAX_TRACKS - records.shape[1], 0)]
        self._records = np.concatenate([records, self._records.take(hidden, -1)], axis=-1)
        self._filters = np.concatenate([filters, self._filters.take(hidden, -1)], axis=-1)
        return records, filters

    def _match(self, records: np.ndarray, filters: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The cheapest pairing: detections' rows, their tracks, and whether each pair's depths disagree."""
        old, new = self._records[:, None], records[..., None]
        noise = filters[_VALUE_VARIANCE, ..., None]
        spread = self._filters[_VALUE_VARIANCE, :, None] + noise
        # A box that is partly hidden has its center moved by half of what it lost.
        spread[_IMAGE] += np.square(new[_SIZE] - old[_SIZE]) / 4
        errors = np.square(filters[_VALUE, ..., None] - self._filters[_VALUE, :, None]) / spread
        space = errors[2] + errors[3] + errors[4]
        in_view = old[_SEEN_S] >= self._now_s - self._step_s - _DEPTH_DOUBT_S
        cost = np.where(
            np.isnan(space), _DEPTH_UNKNOWN, np.minimum(space, np.where(in_view, _DEPTH_OUTLIER, np.inf))
        )
        image = errors[_IMAGE] + np.square(np.log(new[_SIZE] / old[_SIZE]) / _SIZE_NOISE)
        # A track that could be anywhere must not outbid one that is known to be here.
        image += np.log(spread[_IMAGE] / noise[_IMAGE])
        cost += image[0] + image[1]
        allowed = (new[_CLASS] == old[_CLASS]) & (cost < _MAX_COST)
        cost = np.where(allowed, cost, 2 * _MAX_COST)
        tracks = lap.lapjv(cost, extend_cost=True, cost_limit=_MAX_COST, return_cost=False)[0]
        rows = np.flatnonzero(tracks >= 0)
        tracks = tracks[rows]
        return rows, tracks, space[rows, tracks] > _DEPTH_OUTLIER

    def _merge(
        self, tracks: np.ndarray, seen: np.ndarray, measured: np.ndarray, jumped: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """The records and filters of `tracks`, corrected by their detections."""
        records, filters, now_s = self._records.take(tracks, -1), self._filters.take(tracks, -1), self._now_s
        located = seen[_FIXES] > 0
        restart = located & ((records[_FIXES] == 0) | jumped & (now_s - records[_FIXED_S] > _DEPTH_DOUBT_S))
        fixed = located & ~jumped | restart
        usable = np.ones(measured.shape[1:], bool)
        usable[_SPACE] = fixed

        grown_px = seen[_SIZE] - records[_SIZE]
        variances = measured[_VALUE_VARIANCE].copy()
        variances[_IMAGE] += grown_px * grown_px / 4
        # The position lies behind the box's center, so it is as much less sure.
        doubt = variances[_IMAGE] / measured[_VALUE_VARIANCE, _IMAGE]
        variances[_SPACE] *= doubt[0] * doubt[1]
        _correct(filters, measured[_VALUE], variances, usable)
        if restart.any():
            filters[:, _SPACE, restart], records[_FIXES, restart] = measured[:, _SPACE, restart], 0

        records[_SIZE] -= grown_px * math.expm1(-self._step_s / _SIZE_MEMORY_S)
        np.copyto(records[_DRIFT], seen[_DRIFT], where=usable)
        records[_SEEN_S], records[_EXPIRES_S] = now_s, now_s + self._max_gap_s
        records[_FIXED_S, fixed] = now_s
        records[_FIXES] += fixed
        return records, filters


def _predict(bank: np.ndarray, step_s: float, drift: np.ndarray) -> None:
    """Step in place. A rate gains the variance `drift` each second, so two half steps equal a whole one."""
    value, rate, variance, covariance, rate_variance = bank
    gained = drift * step_s
    value += rate * step_s
    variance += step_s * (2 * covariance + step_s * (rate_variance + gained / 3))
    covariance += step_s * (rate_variance + gained / 2)
    rate_variance += gained


def _correct(bank: np.ndarray, values: np.ndarray, variances: np.ndarray, usable: np.ndarray) -> None:
    """Take in the `usable` measurements, in place."""
    value, rate, variance, covariance, rate_variance = bank
    weight = np.where(usable, 1 / (variance + variances), 0)
    pull = np.where(usable, (values - value) * weight, 0)
    value += variance * pull
    rate += covariance * pull
    rate_variance -= covariance * covariance * weight
    left = 1 - variance * weight
    covariance *= left
    variance *= left
