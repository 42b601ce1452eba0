"""A model's cold start and peak memory, in new processes, where nothing else is loaded."""

import re
import time
from dataclasses import dataclass
from pathlib import Path
from statistics import median

from rgbd_edge.core.frame import Frame
from rgbd_edge.core.system import call_in_child
from rgbd_edge.runtime.detector import Detector

STARTS = 3
_RUNS = 5  # the allocators have settled by then


@dataclass(frozen=True)
class Startup:
    """From a new Python process to its first detection: the median, and the range of all starts."""

    cold_start_s: float
    fastest_s: float
    slowest_s: float
    peak_memory_mb: float


def measure_startups(files: list[tuple[Path, str]], threads: int | None, frame: Frame) -> list[Startup]:
    """Each file is given with its back end. They take turns."""
    rounds = [
        [call_in_child(_start, time.monotonic(), path, backend, threads, frame) for path, backend in files]
        for _ in range(STARTS)
    ]
    by_file = (zip(*starts, strict=True) for starts in zip(*rounds, strict=True))
    return [Startup(median(times_s), min(times_s), max(times_s), max(mb)) for times_s, mb in by_file]


def _start(
    asked_s: float, path: Path, backend: str, threads: int | None, frame: Frame
) -> tuple[float, float]:
    with Detector(path, backend, threads=threads) as detector:
        detector(frame)
        ready_s = time.monotonic() - asked_s  # all processes share this clock
        for _ in range(_RUNS):
            detector(frame)
        # getrusage would report the parent's peak, which a child inherits.
        sizes_kib = re.findall(r"Vm(?:HWM|RSS):\s*(\d+)", Path("/proc/self/status").read_text())
    return ready_s, 1024 * max(map(int, sizes_kib)) / 1e6
