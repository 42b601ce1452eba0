"""Gives detections ids that last, and velocities.

Each track filters five coordinates: its box's center in pixels and its position in meters. The first
two carry it when depth is out; the other three tell apart objects whose boxes cross.
Tracks lie along the last axis of every array, where NumPy's loops are fastest.
"""

import itertools
import math

import lap
import numpy as np

from rgbd_edge.core.detections import OPTICAL_FRAME, Detections
from rgbd_edge.core.errors import InputError
from rgbd_edge.core.frame import Frame
from rgbd_edge.runtime.result import UNTIMED_STEP_S

MAX_TRACKS = 256  # past this, those unseen the longest go first; a frame's own detections always fit

_IMAGE, _SPACE = slice(0, 2), slice(2, 5)
# Standard deviations: in box sizes for the image, and in ranges for space, as far things may move faster.
_CENTER_NOISE = 0.06
_FIRST_SPEED = np.array([6.0, 6, 1, 1, 1])[:, None]  # per second
_SPEED_DRIFT = np.array([2.0, 2, 0.12, 0.12, 0.12])[:, None]  # per second, after a second
_MAX_LEAP_M_S, _MAX_LEAP_M = 20.0, 1.0  # of a new object that is found again by its position alone
_MAX_LEAP_GROWTH = 1.5  # of its box
_STEADY_SPEED_M_S = 1.0  # or half the range each second, if that is more
_AGILITY_MEMORY_S = 0.3
_RANGE_NOISE_M = (0.005, 0.008, 0.0015)  # times 1, range and its square, as triangulation errs
_SIZE_NOISE = 0.3  # of the logarithm of a box's side
_SIZE_MEMORY_S = 0.4

# Costs are squared standard deviations.
_MAX_COST = 36.0
_DEPTH_OUTLIER = 16.0
_DEPTH_UNKNOWN = 3.0  # what a right match costs on average
_DEPTH_DOUBT_S = 0.2  # for so long, a depth that jumps is put down to an occluder or a bad match
_MIN_FIXES = 3  # positions before a velocity is given
# A velocity is given once it rests on so long a time, or is so many times its own standard deviation.
_SETTLED_S, _CERTAIN = 0.4, 4.0
_LONE_SHARE = 0.3  # of max_gap_s, that a track seen only once waits

# The fields of a track's record. Times are on the tracker's own clock, which never goes back.
_ID, _CLASS, _SEEN_S, _EXPIRES_S, _FIXED_S, _FIXES, _FIRST_FIX_S, _AGILITY, _PX_PER_M = range(9)
_SIZE, _DRIFT = slice(9, 11), slice(11, 16)
# The rows of a bank of constant-velocity Kalman filters, which has one filter for each coordinate.
_VALUE, _RATE, _VALUE_VARIANCE, _COVARIANCE, _RATE_VARIANCE = range(5)


class Tracker:
    """Follows the detections of one camera. A track ends after `max_gap_s` unseen; ids are never reused."""

    def __init__(self, max_gap_s: float = 1.0) -> None:
        if not (isinstance(max_gap_s, int | float | np.number) and 0 < max_gap_s < math.inf):
            raise InputError(f"`max_gap_s` must be a number of seconds above 0, not {max_gap_s!r}.")
        self._max_gap_s = max_gap_s
        self._ids = itertools.count(1)
        self._view: tuple | None = None
        self.reset()

    def __len__(self) -> int:
        """How many tracks are held, hidden ones included."""
        return self._records.shape[1]

    def sibling(self) -> "Tracker":
        """A tracker for another camera. The two never give the same id."""
        other = Tracker(self._max_gap_s)
        other._ids = self._ids
        return other

    def reset(self) -> None:
        """End every track."""
        self._records, self._filters = np.zeros((_DRIFT.stop, 0)), np.zeros((5, 5, 0))
        self._stamp_s, self._now_s, self._step_s = math.nan, 0.0, UNTIMED_STEP_S

    def update(self, frame: Frame, found: Detections) -> Detections:
        """The same rows with `track_ids` and `velocities_m_s`. Call it for every frame, empty ones too."""
        if not isinstance(frame, Frame):
            raise InputError("A tracker takes the frame first, and then its detections.")
        timed = self._advance(frame, found.coordinate_frame)
        ids, velocities = np.zeros(len(found), np.int64), np.full((len(found), 3), np.nan, np.float32)
        if len(found):
            records, filters = self._follow(*self._measure(frame, found))
            ids[:] = records[_ID]
            if timed:
                rates = filters[_RATE, _SPACE]
                known = records[_FIXED_S] - records[_FIRST_FIX_S] >= _SETTLED_S - 1e-6
                known |= np.square(rates).sum(axis=0) > _CERTAIN**2 * filters[_RATE_VARIANCE, -1]
                np.copyto(velocities.T, rates, where=known & (records[_FIXES] >= _MIN_FIXES))
        return found.replace(track_ids=ids, velocities_m_s=velocities)

    def _advance(self, frame: Frame, coordinate_frame: str) -> bool:
        """Move the tracks to the frame's time. False if its stamp does not say how much has passed."""
        stamp_s = math.nan if frame.timestamp_s is None else frame.timestamp_s
        step_s, view = stamp_s - self._stamp_s, (frame.size_px, coordinate_frame)
        if view != self._view or abs(step_s) > self._max_gap_s:
            self.reset()
        elif step_s > 0:
            self._step_s = step_s
        self._view, self._stamp_s = view, stamp_s
        self._now_s += self._step_s
        alive = self._records[_EXPIRES_S] >= self._now_s - 1e-6
        alive |= self._records[_SEEN_S] >= self._now_s - self._step_s - 1e-6  # missed no frame yet
        if not alive.all():
            self._records, self._filters = self._records[..., alive], self._filters[..., alive]
        drift = self._records[_DRIFT]
        if (agility := self._records[_AGILITY]).any():
            drift = drift + np.square(agility * _per_meter(self._records))
        _predict(self._filters, self._step_s, drift)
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
        records[_SEEN_S] = records[_FIXED_S] = records[_FIRST_FIX_S] = now_s
        records[_EXPIRES_S] = now_s + self._max_gap_s * _LONE_SHARE
        records[_CLASS], records[_FIXES] = found.class_ids, located
        records[_SIZE], records[_DRIFT] = sizes_px, np.square(scales * _SPEED_DRIFT)
        focal_px = frame.intrinsics.fx if frame.intrinsics else frame.size_px[0]
        np.divide(focal_px, range_m, out=records[_PX_PER_M], where=range_m > 0)
        filters = np.zeros((5, *values.shape))
        filters[_VALUE], filters[_VALUE_VARIANCE] = values, noise * noise
        filters[_RATE_VARIANCE] = np.square(scales * _FIRST_SPEED)
        return records, filters

    def _follow(self, records: np.ndarray, filters: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Each detection's track after this frame: one carried on, or a new one."""
        rows = tracks = np.zeros(0, np.intp)
        if len(self):
            rows, tracks, jumped = self._match(records, filters)
            if len(rows) < min(len(self), records.shape[1]):
                leaped, origins = self._leaps(records, filters, rows, tracks)
                rows, tracks = np.append(rows, leaped), np.append(tracks, origins)
                jumped = np.append(jumped, np.zeros(len(leaped), bool))
            merged = self._merge(tracks, records.take(rows, -1), filters.take(rows, -1), jumped)
            records[..., rows], filters[..., rows] = merged
        if new := records.shape[1] - len(rows):
            records[_ID, records[_ID] == 0] = list(itertools.islice(self._ids, new))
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

    def _leaps(
        self, records: np.ndarray, filters: np.ndarray, taken_rows: np.ndarray, taken_tracks: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """More pairs, where there is no doubt: a small fast object leaves its first box within a frame."""
        own = self._records
        is_new = (own[_FIXES] == 1) & (own[_FIXED_S] >= self._now_s - self._step_s - 1e-6)
        is_free = records[_FIXES] > 0
        is_new[taken_tracks] = is_free[taken_rows] = False
        rows, tracks = is_free.nonzero()[0], is_new.nonzero()[0]
        if not (len(rows) and len(tracks)):
            return rows[:0], tracks[:0]
        old, new = own[:, None, tracks], records[:, rows, None]
        moves_m = filters[_VALUE, _SPACE][:, rows, None] - self._filters[_VALUE, _SPACE][:, None, tracks]
        distances_m = np.linalg.norm(moves_m, axis=0)
        growth = np.abs(np.log(new[_SIZE] / old[_SIZE])).max(axis=0)
        alike = (new[_CLASS] == old[_CLASS]) & (growth < math.log(_MAX_LEAP_GROWTH))
        distances_m[~alike] = np.inf
        sure = distances_m < min(_MAX_LEAP_M_S * self._step_s, _MAX_LEAP_M)
        for axis in (axis for axis in (0, 1) if sure.shape[axis] > 1):
            sure &= 2 * distances_m < np.partition(distances_m, 1, axis).take([1], axis)
        rows, tracks = rows[sure.nonzero()[0]], tracks[sure.nonzero()[1]]
        # As if these tracks had started with no idea of their speed.
        doubt = np.square(_MAX_LEAP_M_S * _per_meter(own[:, tracks]))
        self._filters[_VALUE_VARIANCE:, :, tracks] += (
            doubt * self._step_s ** np.array([2, 1, 0])[:, None, None]
        )
        return rows, tracks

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
            records[_FIRST_FIX_S, restart] = now_s

        records[_SIZE] -= grown_px * math.expm1(-self._step_s / _SIZE_MEMORY_S)
        np.copyto(records[_DRIFT], seen[_DRIFT], where=usable)
        records[_SEEN_S], records[_EXPIRES_S] = now_s, now_s + self._max_gap_s
        records[_FIXED_S, fixed] = now_s
        records[_FIXES] += fixed
        if records[_AGILITY].any() or (np.abs(filters[_RATE, _SPACE]) > _STEADY_SPEED_M_S / 2).any():
            np.copyto(records[_PX_PER_M], seen[_PX_PER_M], where=fixed)
            self._set_agility(records, filters)
        return records, filters

    def _set_agility(self, records: np.ndarray, filters: np.ndarray) -> None:
        """What is surely fast may fall and bounce, so its velocity is allowed to change sooner."""
        speed = np.linalg.norm(filters[_RATE, _SPACE], axis=0) - 2 * np.sqrt(filters[_RATE_VARIANCE, -1])
        range_m = np.sqrt(records[_DRIFT][-1]) / _SPEED_DRIFT[-1]
        excess = (speed - np.fmax(_STEADY_SPEED_M_S, range_m / 2)) * (records[_FIXES] >= _MIN_FIXES)
        fading = records[_AGILITY] * math.exp(-self._step_s / _AGILITY_MEMORY_S)
        records[_AGILITY] = np.fmax(2 * excess, fading * (fading > 0.05))


def _per_meter(records: np.ndarray) -> np.ndarray:
    """How much a meter is in each of the five coordinates."""
    units = np.ones((5, records.shape[1]))
    units[_IMAGE] = records[_PX_PER_M]
    return units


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
