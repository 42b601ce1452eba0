"""Which color image goes with which depth image by time, in a stream or in two lists."""

import logging
import math
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from typing import Any

from rgbd_edge.capture.options import DEFAULT_MAX_SKEW_MS

logger = logging.getLogger(__name__)

Pair = tuple[float, Any, Any]  # seconds, color or None, depth or None

_ROUNDING_S = 1e-6  # a float holds today's Unix time to a quarter of this
_MAX_WAITING = 128  # images of one sensor
_CLOCK_RESET_S = 1.0
# Sensors that run freely are up to half a period apart. The rest of this share is for jitter.
_SKEW_PER_PERIOD = 0.6
_MOST_SKEW_S = 0.12  # enough for 5 FPS, the slowest mode of a RealSense or Kinect
_OTHER = {"color": "depth", "depth": "color"}


def pair_stream(
    items: Iterable[tuple[str, float, Any]],
    max_skew_s: float | None,
    on_unpaired: Callable[[], object],
    patience_s: float = 0.5,
) -> Iterator[Pair]:
    """Turn ("color" or "depth", seconds, payload) in order of arrival into pairs in order of time.

    A pair has its color's time. A lone image is dropped, with a call of `on_unpaired`; two or more in a row
    from one sensor come with None for the other. An image waits `patience_s` of its stream's time for a
    partner, so payloads must not hold a driver's buffers. With `max_skew_s` None, the limit follows
    the rate of the faster sensor.
    """
    held: Pair | None = None
    run = None  # the sensor of the unmatched images just seen
    for pair in _Matcher(max_skew_s, patience_s, on_unpaired).match(items):
        alone = "color" if pair[2] is None else "depth" if pair[1] is None else None
        if held and alone == run:
            logger.warning("No %s from %.3f s on.", _OTHER[str(run)], held[0])
            yield held
        elif held:
            on_unpaired()
        held = pair if alone and alone != run else None
        run = alone
        if not held:
            yield pair
    if held:
        on_unpaired()


def pair_lists(
    color: Iterable[tuple[float, Any]], depth: Iterable[tuple[float, Any]], max_skew_s: float
) -> list[Pair]:
    """Every (seconds, payload) once, in order of time, with its partner or None. Equal times keep order."""
    matcher = _Matcher(max_skew_s, math.inf, list)
    for sensor, items in ("color", color), ("depth", depth):
        matcher.waiting[sensor].extend(sorted(items, key=lambda item: item[0]))
    return list(matcher.match(()))


class _Matcher:
    """Gives every image once, with its nearest partner if it has one."""

    def __init__(self, max_skew_s: float | None, patience_s: float, on_late: Callable[[], object]) -> None:
        self._stated_skew_s = max_skew_s
        self._patience_s = patience_s + (max_skew_s or 0)
        self._on_late = on_late
        self._restart()

    def _restart(self) -> None:
        self.waiting: dict[str, deque[tuple[float, Any]]] = {sensor: deque() for sensor in _OTHER}
        self._latest_s = dict.fromkeys(_OTHER, -math.inf)
        self._steps_s = {sensor: deque([math.inf], maxlen=32) for sensor in _OTHER}
        self._given_s = -math.inf
        self._silent: str | None = None  # a sensor that is no longer waited for

    def match(self, items: Iterable[tuple[str, float, Any]]) -> Iterator[Pair]:
        for sensor, time_s, payload in items:
            step_s = time_s - self._latest_s[sensor]
            if step_s < -_CLOCK_RESET_S:
                yield from self._decided(final=True)
                self._restart()
                step_s = math.inf
            if sensor == self._silent:
                self._silent = None
            if step_s <= 0 or time_s < self._given_s:  # repeated, or too late to keep the order
                self._on_late()
                continue
            self._latest_s[sensor] = time_s
            self._steps_s[sensor].append(step_s)
            self.waiting[sensor].append((time_s, payload))
            yield from self._decided(final=False)
        yield from self._decided(final=True)

    def _decided(self, final: bool) -> Iterator[Pair]:
        while heads := [(queue[0][0], sensor) for sensor, queue in self.waiting.items() if queue]:
            time_s, sensor = min(heads)
            own, other = self.waiting[sensor], self.waiting[_OTHER[sensor]]
            if not other:
                if own[-1][0] - time_s > self._patience_s or len(own) > _MAX_WAITING:
                    self._silent = _OTHER[sensor]
                if not final and self._silent != _OTHER[sensor]:
                    return
                paired = False
            else:
                skew_s = other[0][0] - time_s
                paired = skew_s <= self._max_skew_s(final) + _ROUNDING_S
                if paired and len(own) > 1:
                    paired = skew_s <= abs(own[1][0] - other[0][0])
                elif paired and not final and len(other) == 1 and self._next_may_be_nearer(sensor, skew_s):
                    return
            taken = {name: self.waiting[name].popleft() for name in (_OTHER if paired else [sensor])}
            self._given_s = taken.get("color", taken[sensor])[0]
            color, depth = (taken[name][1] if name in taken else None for name in ("color", "depth"))
            yield self._given_s, color, depth

    def _max_skew_s(self, final: bool) -> float:
        if self._stated_skew_s is not None:
            return self._stated_skew_s
        period_s = min(map(min, self._steps_s.values()))
        if final and period_s == math.inf:  # until then, a pair this far apart waits for the next image
            period_s = 0
        return min(max(_SKEW_PER_PERIOD * period_s, DEFAULT_MAX_SKEW_MS / 1000), _MOST_SKEW_S)

    def _next_may_be_nearer(self, sensor: str, skew_s: float) -> bool:
        """At 60 FPS the neighboring image is within 20 ms too, and taking it would shift every later pair."""
        period_s = min(self._steps_s[sensor])
        return 2 * skew_s > (period_s if period_s < math.inf else 0.01)
