"""How long each stage of a frame takes."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from time import perf_counter

import numpy as np

from rgbd_edge.core.frame import Frame
from rgbd_edge.runtime.detector import Detector

WARM_UP_FRAMES = 5
CAPTURE, DETECT, TOTAL = "capture", "detect", "total"


@dataclass(frozen=True)
class Timing:
    p50_ms: float
    p95_ms: float
    p99_ms: float
    mean_ms: float


@dataclass(frozen=True)
class Latency:
    """`stages` also holds two sums: "detect", from a frame in memory, and "total", with capture."""

    frames: int
    stages: dict[str, Timing]
    detect_fps: float
    fps: float
    slowest_stage: str


def measure_latency(
    detectors: Sequence[Detector],
    frames: Iterator[Frame],
    count: int,
    clock_s: Callable[[], float] = perf_counter,
) -> list[Latency]:
    """Give each frame to every detector in turn, so that a busy spell of the machine slows them alike."""
    laps_ms: list[dict[str, list[float]]] = [defaultdict(list) for _ in detectors]
    for index in range(WARM_UP_FRAMES + count):
        start_s = clock_s()
        frame = next(frames)
        capture_ms = 1000 * (clock_s() - start_s)
        for turn in range(len(detectors)):
            which = (index + turn) % len(detectors)  # going first has its own cost
            laps = {CAPTURE: capture_ms, **_time_stages_ms(detectors[which], frame, clock_s)}
            for stage, lap_ms in laps.items():
                laps_ms[which][stage].append(lap_ms)
    return [
        _summarize({stage: np.array(times[WARM_UP_FRAMES:]) for stage, times in laps.items()})
        for laps in laps_ms
    ]


def _time_stages_ms(detector: Detector, frame: Frame, clock_s: Callable[[], float]) -> dict[str, float]:
    ends_s: dict[str, float] = {}
    start_s = clock_s()
    detector(frame, lambda stage: ends_s.__setitem__(stage, clock_s()))
    return dict(zip(ends_s, 1000 * np.diff([start_s, *ends_s.values()]), strict=True))


def _summarize(laps_ms: dict[str, np.ndarray]) -> Latency:
    total_ms = np.sum(list(laps_ms.values()), axis=0)
    stages = {
        stage: Timing(*map(float, [*np.percentile(times, [50, 95, 99]), times.mean()]))
        for stage, times in {**laps_ms, DETECT: total_ms - laps_ms[CAPTURE], TOTAL: total_ms}.items()
    }
    return Latency(
        frames=len(total_ms),
        stages=stages,
        detect_fps=1000 / stages[DETECT].mean_ms,
        fps=1000 / stages[TOTAL].mean_ms,
        slowest_stage=max(laps_ms, key=lambda stage: stages[stage].mean_ms),
    )
