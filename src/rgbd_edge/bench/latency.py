"""How long each stage of a frame takes, from capture to a line of JSON."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from time import perf_counter, sleep

import numpy as np

from rgbd_edge.core.frame import Frame
from rgbd_edge.core.progress import SETUP, collecting_laps
from rgbd_edge.runtime.detector import Detector
from rgbd_edge.runtime.outputs.text import json_line
from rgbd_edge.runtime.result import Result
from rgbd_edge.runtime.tracker import Tracker

WARM_UP_FRAMES = 5
CAPTURE, DETECT, TOTAL = "capture", "detect", "total"
_BLOCKS, _RESAMPLES = 10, 200
_REST_S = 0.003  # lets the last model's spinning threads fall asleep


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


def measure_latency(
    detectors: Sequence[Detector],
    frames: Iterator[Frame],
    count: int,
    clock_s: Callable[[], float] = perf_counter,
) -> list[Latency]:
    """Give each frame to every detector in turn, so that a busy spell of the machine slows them alike."""
    laps_ms: list[list[dict[str, float]]] = [[] for _ in detectors]
    trackers = [Tracker() for _ in detectors]
    for index in range(WARM_UP_FRAMES + count):
        start_s = clock_s()
        with collecting_laps() as parts_ms:
            frame = next(frames)
        source_ms = {CAPTURE: 1000 * (clock_s() - start_s) - sum(parts_ms.values()), **parts_ms}
        source_ms.pop(SETUP, None)
        for turn in range(len(detectors)):
            which = (index + turn) % len(detectors)  # going first has its own cost
            if len(detectors) > 1:
                sleep(_REST_S)
            laps_ms[which].append(
                source_ms | _time_stages_ms(detectors[which], trackers[which], frame, clock_s)
            )
    return [_summarize(laps[WARM_UP_FRAMES:]) for laps in laps_ms]


def _time_stages_ms(
    detector: Detector, tracker: Tracker, frame: Frame, clock_s: Callable[[], float]
) -> dict[str, float]:
    ends_s: dict[str, float] = {}
    start_s = clock_s()
    found = detector(frame, lambda stage: ends_s.__setitem__(stage, clock_s()))
    detect_ms = 1000 * (clock_s() - start_s)
    found = tracker.update(frame, found)
    ends_s["track"] = clock_s()
    json_line(Result(0, frame, found))
    ends_s["output"] = clock_s()
    laps_ms = dict(zip(ends_s, 1000 * np.diff([start_s, *ends_s.values()]), strict=True))
    return laps_ms | {DETECT: detect_ms}


def _summarize(frames_ms: list[dict[str, float]]) -> Latency:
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
    )


def _timing(times_ms: np.ndarray) -> Timing:
    """Whole stretches are resampled, since a machine stays slow for many frames in a row."""
    blocks = np.array_split(times_ms, min(_BLOCKS, len(times_ms)))
    draws = np.random.default_rng(0).integers(len(blocks), size=(_RESAMPLES, len(blocks)))
    medians_ms = [np.median(np.concatenate([blocks[index] for index in draw])) for draw in draws]
    p50_ms, *tail_ms = np.percentile(times_ms, [50, 95, 99])
    return Timing(*map(float, [p50_ms, *np.percentile(medians_ms, [2.5, 97.5]), *tail_ms, times_ms.mean()]))
