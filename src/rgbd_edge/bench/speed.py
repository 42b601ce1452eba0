"""How long each stage of a frame takes, and what the whole pipeline keeps up at a camera's pace."""

import logging
import time
from collections.abc import Callable, Generator, Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass, replace

import numpy as np

from rgbd_edge.bench.machine import Health, HealthMeter
from rgbd_edge.capture.source import Source
from rgbd_edge.core.errors import InputError
from rgbd_edge.core.frame import Frame
from rgbd_edge.core.progress import SETUP, OnProgress, Progress, collecting_laps, counted, lap
from rgbd_edge.runtime.detector import Detector
from rgbd_edge.runtime.outputs.text import json_line
from rgbd_edge.runtime.pipeline import Pipeline
from rgbd_edge.runtime.result import Result
from rgbd_edge.runtime.tracker import Tracker

WARM_UP_FRAMES = 5
CAPTURE, DETECT, TOTAL = "capture", "detect", "total"
_BLOCKS, _RESAMPLES = 10, 200
_REST_S = 0.003  # lets the last model's spinning threads fall asleep
SourceOpener = Callable[[], Source]
_FEW_FRAMES = 30
_NO_FRAMES = "The source gave no frames. Choose another as `source`."
_MOMENTS, _LEAST_MOMENT_S = 120, 0.5
_log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Timing:
    """`p50_low_ms` to `p50_high_ms` is the median's 95% interval."""

    p50_ms: float
    p50_low_ms: float
    p50_high_ms: float
    p95_ms: float
    p99_ms: float
    mean_ms: float


@dataclass(frozen=True)
class Latency:
    """`stages` ends with two sums: "detect", from a frame in memory to positions, and "total"."""

    frames: int
    stages: dict[str, Timing]
    detect_fps: float
    fps: float
    slowest_stage: str
    detect_ms: list[float]  # of each frame
    boxes: int | None = None  # found in all of them


def measure_latency(
    detectors: Sequence[Detector],
    frames: Iterator[Frame],
    count: int,
    on_progress: OnProgress | None = None,
) -> list[Latency]:
    """Give each frame to every detector in turn, so that a busy spell of the machine slows them alike."""
    laps_ms: list[list[dict[str, float]]] = [[] for _ in detectors]
    trackers, boxes = [Tracker() for _ in detectors], [0] * len(detectors)
    for index in counted(range(WARM_UP_FRAMES + count), "timing", on_progress):
        with collecting_laps() as parts_ms, lap(CAPTURE):
            frame = next(frames)
        source_ms = {CAPTURE: parts_ms.pop(CAPTURE) - sum(parts_ms.values()), **parts_ms}
        source_ms.pop(SETUP, None)
        for turn in range(len(detectors)):
            which = (index + turn) % len(detectors)  # going first has its own cost
            if len(detectors) > 1:
                time.sleep(_REST_S)
            stages_ms, found = _time_stages_ms(detectors[which], trackers[which], frame)
            laps_ms[which].append(source_ms | stages_ms)
            boxes[which] += found if index >= WARM_UP_FRAMES else 0
    return [_summarize(laps[WARM_UP_FRAMES:], found) for laps, found in zip(laps_ms, boxes, strict=True)]


def _time_stages_ms(detector: Detector, tracker: Tracker, frame: Frame) -> tuple[dict[str, float], int]:
    """With the number of boxes found."""
    with collecting_laps() as laps_ms:
        with lap(DETECT):
            found = detector(frame)
        with lap("track"):
            found = tracker.update(frame, found)
        with lap("output"):
            json_line(Result(0, frame, found))
    return laps_ms, len(found)


def _summarize(frames_ms: list[dict[str, float]], boxes: int) -> Latency:
    # A frame without depth has no alignment, so the fullest one gives the order.
    names = dict.fromkeys(stage for laps in (max(frames_ms, key=len), *frames_ms) for stage in laps)
    laps_ms = {stage: np.array([laps.get(stage, 0.0) for laps in frames_ms]) for stage in names}
    detect_ms = laps_ms.pop(DETECT)
    sums_ms = {DETECT: detect_ms, TOTAL: np.sum(list(laps_ms.values()), axis=0)}
    stages = {stage: _timing(times_ms) for stage, times_ms in (laps_ms | sums_ms).items()}
    return Latency(
        frames=len(frames_ms),
        stages=stages,
        detect_fps=1000 / stages[DETECT].mean_ms,
        fps=1000 / stages[TOTAL].mean_ms,
        slowest_stage=max(laps_ms, key=lambda stage: stages[stage].mean_ms),
        detect_ms=detect_ms.round(4).tolist(),
        boxes=boxes,
    )


def _timing(times_ms: np.ndarray) -> Timing:
    """Whole stretches are resampled, since a machine stays slow for many frames in a row."""
    blocks = np.array_split(times_ms, min(_BLOCKS, len(times_ms)))
    draws = np.random.default_rng(0).integers(len(blocks), size=(_RESAMPLES, len(blocks)))
    medians_ms = [np.median(np.concatenate([blocks[index] for index in draw])) for draw in draws]
    p50_ms, *tail_ms = np.percentile(times_ms, [50, 95, 99])
    return Timing(*map(float, [p50_ms, *np.percentile(medians_ms, [2.5, 97.5]), *tail_ms, times_ms.mean()]))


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


def repeated(
    open_frames: SourceOpener, source: Source | None = None, warn_under: int = 0
) -> Generator[Frame, None, None]:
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
        if count < warn_under:
            _log.warning(
                "The source has only %d frames, and opening it again slows the sustained run.", count
            )
        source = None


class _Replay(Source):
    """Files as a camera. Reading them is part of the work, so a slow read misses its turns."""

    live = True

    def __init__(self, open_frames: SourceOpener, source: Source, rate_hz: float) -> None:
        self._files, self._rate_hz = repeated(open_frames, source, _FEW_FRAMES), rate_hz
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
    detector: Detector,
    open_frames: SourceOpener,
    seconds: float,
    rate_hz: float,
    on_progress: OnProgress | None = None,
) -> Sustained:
    source = open_frames()
    replay = None if source.live else _Replay(open_frames, source, rate_hz)
    read_health, moment_s = HealthMeter(), max(_LEAST_MOMENT_S, seconds / _MOMENTS)
    ages_ms: list[float] = []
    timeline: list[Moment] = []
    passed_over = in_timeline = 0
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
                timeline.append(Moment(elapsed_s, (len(ages_ms) - in_timeline) / span_s, read_health()))
                in_timeline = len(ages_ms)
                if on_progress:
                    on_progress(Progress("sustained run", elapsed_s, seconds, f"{timeline[-1].fps:.0f} FPS"))
            if elapsed_s >= seconds:
                break
    if not ages_ms:
        raise InputError("The source gave only one frame. Choose another as `source`.")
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
