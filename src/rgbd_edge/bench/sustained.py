"""The whole pipeline at a camera's pace: what it keeps up, what it drops, and how the board fares."""

import logging
import time
from collections.abc import Callable, Generator, Iterator
from contextlib import closing
from dataclasses import dataclass, replace

import numpy as np

from rgbd_edge.bench.health import Health, HealthMeter
from rgbd_edge.capture.source import Source
from rgbd_edge.core.errors import InputError
from rgbd_edge.core.frame import Frame
from rgbd_edge.core.progress import SETUP, lap
from rgbd_edge.runtime.detector import Detector
from rgbd_edge.runtime.outputs.text import json_line
from rgbd_edge.runtime.pipeline import Pipeline
from rgbd_edge.runtime.tracker import Tracker

SourceOpener = Callable[[], Source]
_log = logging.getLogger(__name__)
_FEW_FRAMES = 30
_NO_FRAMES = "The source gave no frames. Choose another with --source."
_MOMENTS, _LEAST_MOMENT_S = 120, 0.5


@dataclass(frozen=True)
class Moment:
    """`fps` is since the moment before."""

    time_s: float
    fps: float
    health: Health


@dataclass(frozen=True)
class Sustained:
    """Counted from the first result.

    Attributes:
        rate_hz: At which files were played, or None for a live camera.
        dropped: Frames that came, or were due, and got no result.
        age_p50_ms, age_p99_ms: From the source handing a frame over to its line of JSON.
    """

    seconds: float
    rate_hz: float | None
    frames: int
    dropped: int
    fps: float
    age_p50_ms: float
    age_p99_ms: float
    timeline: list[Moment]


def repeated(open_frames: SourceOpener, source: Source | None = None) -> Generator[Frame, None, None]:
    """The frames of `source`, if given, and of a new one whenever the last has ended."""
    while True:
        with lap(SETUP):
            source, count = source or open_frames(), 0
        with source:
            for frame in source:
                count += 1
                yield frame
        if not count:
            raise InputError(_NO_FRAMES)
        if count < _FEW_FRAMES:
            _log.warning(
                "The source has under %d frames. Opening it again and again slows the sustained run.",
                _FEW_FRAMES,
            )
        source = None


class _Replay(Source):
    """Files as a camera. Reading them is part of the work, so a slow read misses its turns."""

    live = True

    def __init__(self, open_frames: SourceOpener, source: Source, rate_hz: float) -> None:
        self._files, self._rate_hz = repeated(open_frames, source), rate_hz
        super().__init__(source.description)

    def _frames(self) -> Iterator[Frame]:
        with closing(self._files):
            first, start_s, turn = next(self._files), time.monotonic(), 0
            yield replace(first, timestamp_s=0.0)
            while True:
                turn = max(turn + 1, int((time.monotonic() - start_s) * self._rate_hz))
                time.sleep(max(0, start_s + turn / self._rate_hz - time.monotonic()))
                yield replace(next(self._files), timestamp_s=turn / self._rate_hz)


def measure_sustained(
    detector: Detector, open_frames: SourceOpener, seconds: float, rate_hz: float
) -> Sustained:
    source = open_frames()
    replay = None if source.live else _Replay(open_frames, source, rate_hz)
    read_health, moment_s = HealthMeter(), max(_LEAST_MOMENT_S, seconds / _MOMENTS)
    ages_ms: list[float] = []
    timeline: list[Moment] = []
    passed_over = counted = 0
    with Pipeline(replay or source, detector, Tracker()) as pipeline:
        results = iter(pipeline)
        if (first := next(results, None)) is None:
            raise InputError(_NO_FRAMES)
        start_s, last, elapsed_s = time.monotonic(), first, 0.0
        for result in results:
            json_line(result)
            now_s = time.monotonic()
            ages_ms.append(1000 * (now_s - result.arrived_s))
            passed_over += result.dropped + result.index - last.index - 1
            last, elapsed_s = result, now_s - start_s
            if (span_s := elapsed_s - (timeline[-1].time_s if timeline else 0)) >= moment_s or (
                elapsed_s >= seconds and not timeline
            ):
                timeline.append(Moment(elapsed_s, (len(ages_ms) - counted) / span_s, read_health()))
                counted = len(ages_ms)
            if elapsed_s >= seconds:
                break
    if not ages_ms:
        raise InputError("The source gave only one frame. Choose another with --source.")
    due = max(len(ages_ms), int(elapsed_s * rate_hz) - 1)  # one may still be on its way
    age_p50_ms, age_p99_ms = np.percentile(ages_ms, [50, 99]).tolist()
    return Sustained(
        elapsed_s,
        rate_hz if replay else None,
        len(ages_ms),
        due - len(ages_ms) if replay else passed_over,
        len(ages_ms) / elapsed_s,
        age_p50_ms,
        age_p99_ms,
        timeline,
    )
