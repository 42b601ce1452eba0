"""Timing contenders in turns, each in a process of its own, so that they may need different environments."""

import json
import os
import subprocess
import sys
import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack
from pathlib import Path

import numpy as np

# The peers report home, or install packages, unless told not to.
OFFLINE = {
    "YOLO_OFFLINE": "true",
    "YOLO_AUTOINSTALL": "false",
    "ORT_DISABLE_TELEMETRY": "1",
    "HF_HUB_DISABLE_TELEMETRY": "1",
}
_TURN_S = 0.25
_REST_S = 0.05  # lets the last contender's spinning threads fall asleep


def serve(prepare: Callable[[], Callable[[int], object]]) -> None:
    """The contender's side. `prepare` returns the work for frame number n."""
    replies = os.fdopen(os.dup(1), "w", buffering=1)
    os.dup2(2, 1)  # whatever a library prints must stay out of the replies
    work, number = prepare(), 0
    for _ in sys.stdin:
        times_ms: list[float] = []
        end_s = time.perf_counter() + _TURN_S
        while len(times_ms) < 3 or time.perf_counter() < end_s:
            start_s = time.perf_counter()
            work(number)
            times_ms.append(1000 * (time.perf_counter() - start_s))
            number += 1
        print(json.dumps(times_ms[1:]), file=replies)  # the first one refills the caches


def race(commands: Mapping[str, Sequence[object]], rounds: int, folder: Path) -> dict[str, np.ndarray]:
    """Each contender's median milliseconds in each round, after two rounds of warm-up."""
    medians: dict[str, list[float]] = {name: [] for name in commands}
    with ExitStack() as stack:
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True, "bufsize": 1}
        workers = {
            name: stack.enter_context(
                subprocess.Popen(list(map(str, command)), env=os.environ | OFFLINE, cwd=folder, **pipes)
            )
            for name, command in commands.items()
        }
        for _ in range(rounds + 2):
            for name, worker in workers.items():
                print(file=worker.stdin)
                reply = worker.stdout.readline()
                if not reply:
                    raise SystemExit(f"{name} stopped; its own message is above.")
                medians[name].append(float(np.median(json.loads(reply))))
                time.sleep(_REST_S)
    return {name: np.array(values[2:]) for name, values in medians.items()}


def print_ratios(medians_ms: Mapping[str, np.ndarray], ours: str) -> None:
    """Ratios are taken round by round, so that a slow moment of the machine cancels."""
    print(f"| Contender | ms | Times as long as {ours} (quartiles) |\n|---|---|---|")
    for name, times_ms in medians_ms.items():
        low, middle, high = np.percentile(times_ms / medians_ms[ours], [25, 50, 75])
        print(f"| {name} | {np.median(times_ms):.2f} | {middle:.2f} ({low:.2f} to {high:.2f}) |")
