"""Rates and mean times, in constant memory."""

import threading
import time
from collections import deque

from rgbd_edge.runtime.result import Result, Stats

_RECENT_S = 1.0
_MAX_RECENT = 256


class Meter:
    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._frames = self._dropped = 0
        self._first_s = self._last_s = time.monotonic()
        self._recent: deque[tuple[float, dict[str, float]]] = deque(maxlen=_MAX_RECENT)
        self._totals_ms: dict[str, float] = {}

    def add(self, result: Result) -> None:
        with self._lock:
            self._last_s = time.monotonic()
            if not self._frames:
                self._first_s = result.arrived_s - result.stages_ms["capture"] / 1000
            self._frames += 1
            self._dropped += result.dropped
            _add_up(self._totals_ms, result.stages_ms)
            self._recent.append((self._last_s, result.stages_ms))
            while len(self._recent) > 2 and self._recent[0][0] < self._last_s - _RECENT_S:
                self._recent.popleft()

    def stats(self, whole_run: bool) -> Stats:
        with self._lock:
            silent_s = time.monotonic() - self._last_s
            count, span_s, totals_ms = self._frames, self._last_s - self._first_s, self._totals_ms
            steps = count
            if self._recent and not whole_run:
                steps = len(self._recent) - 1
                count, span_s, totals_ms = len(self._recent), self._last_s - self._recent[0][0], {}
                for _, stages_ms in self._recent:
                    _add_up(totals_ms, stages_ms)
            silent = not whole_run and silent_s > max(_RECENT_S, 2 * span_s)
            return Stats(
                frames=self._frames,
                dropped=self._dropped,
                fps=steps / span_s if span_s and not silent else 0.0,
                stages_ms={stage: total_ms / count for stage, total_ms in totals_ms.items()},
                silent_s=silent_s,
            )


def _add_up(totals_ms: dict[str, float], stages_ms: dict[str, float]) -> None:
    for stage, lap_ms in stages_ms.items():
        totals_ms[stage] = totals_ms.get(stage, 0.0) + lap_ms
