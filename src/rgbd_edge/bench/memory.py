"""A model's peak memory, in a process of its own, where no other model or reference inflates it."""

import pickle
import re
import resource
import subprocess
import sys
from pathlib import Path

from rgbd_edge.core.errors import BackendError
from rgbd_edge.core.frame import Frame
from rgbd_edge.runtime.detector import Detector

_RUNS = 5  # the allocators have settled by then
_PACKAGE_PARENT = Path(__file__).parents[2]


def measure_peak_memory_mb(model: Path, backend: str, threads: int | None, frame: Frame) -> float:
    """The peak resident memory of a new Python process that loads `model` and detects on `frame`."""
    child = subprocess.run(
        [sys.executable, "-m", __name__],
        input=pickle.dumps((model.resolve(), backend, threads, frame)),
        capture_output=True,
        cwd=_PACKAGE_PARENT,  # -m imports from the working folder, and the user's may hold anything
    )
    if child.returncode:
        cause = child.stderr.decode(errors="replace").strip().rpartition("\n")[2]
        raise BackendError(f"{model} failed in a process of its own (status {child.returncode}). {cause}")
    return int(child.stdout.split()[-1]) / 1e6


def _peak_bytes() -> int:
    if sys.platform == "darwin":
        return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    # On Linux, getrusage would report the parent's peak, which a child inherits.
    return 1024 * max(map(int, re.findall(r"Vm(?:HWM|RSS):\s*(\d+)", Path("/proc/self/status").read_text())))


def _main() -> None:
    model, backend, threads, frame = pickle.load(sys.stdin.buffer)
    with Detector(model, backend, threads=threads) as detector:
        for _ in range(_RUNS):
            detector(frame)
        print(_peak_bytes())


if __name__ == "__main__":
    _main()
