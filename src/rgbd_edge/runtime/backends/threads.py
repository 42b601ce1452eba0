"""How many threads a network gets."""

import os
from pathlib import Path

_MAX_THREADS = 4  # a small network's layers are too short to share among more, and a robot has other work
_CPU_QUOTA = Path("/sys/fs/cgroup/cpu.max")


def default_threads() -> int:
    """The cores that this process may use. ONNX Runtime alone would count all of the machine's."""
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    if _CPU_QUOTA.is_file():  # as `docker run --cpus` sets it
        quota_us, period_us = _CPU_QUOTA.read_text().split()
        if quota_us != "max":
            cores = min(cores, max(1, int(quota_us) // int(period_us)))
    return min(cores, _MAX_THREADS)
