"""A model's cold start and peak memory, in new processes.

Each imports this module, so it imports only what a user's program would.
"""

import re
import time
from dataclasses import dataclass
from pathlib import Path
from statistics import median

from rgbd_edge.core.frame import Frame
from rgbd_edge.core.progress import OnProgress, counted
from rgbd_edge.core.system import call_in_child, read_system_file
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


def measure_startups(
    files: list[tuple[Path, str]], threads: int | None, frame: Frame, on_progress: OnProgress | None = None
) -> list[Startup]:
    """Each file is given with its back end. They take turns."""
    rounds = [
        [call_in_child(_start, time.monotonic(), path, backend, threads, frame) for path, backend in files]
        for _ in counted(range(STARTS), "cold starts", on_progress)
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
        return ready_s, _peak_memory_mb()


def _peak_memory_mb() -> float:
    """getrusage would report the parent's peak, which a child inherits."""
    if peak_kib := re.search(r"VmHWM:\s*(\d+)", read_system_file(Path("/proc/self/status"))):
        return 1024 * int(peak_kib[1]) / 1e6
    import psutil

    return psutil.Process().memory_info().rss / 1e6  # other systems give only the present size
