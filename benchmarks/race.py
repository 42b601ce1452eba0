"""Timing contenders in turns, each in a process of its own, so that they may need different environments."""

import itertools
import json
import os
import re
import subprocess
import sys
import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import astuple
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

Command = Sequence[object]
Work = Callable[[int], object]
_TURN_S = 0.25
_REST_S = 0.05  # lets the last contender's spinning threads fall asleep


def offline(home: Path) -> dict[str, str]:
    """An environment in which no peer reports home or installs anything. `home` is their home folder."""
    (home / "intel").mkdir(parents=True, exist_ok=True)
    (home / "intel/openvino_telemetry").write_text("0")
    (home / ".config").mkdir(exist_ok=True)
    switches = {"YOLO_OFFLINE": "true", "YOLO_AUTOINSTALL": "false", "ORT_DISABLE_TELEMETRY": "1"}
    switches["RGBD_EDGE_CACHE"] = str(home / "cache")
    return os.environ | switches | {"HF_HUB_DISABLE_TELEMETRY": "1", "HOME": str(home)}


def save_frames(path: Path, frames: Sequence) -> None:
    cameras = [astuple(frame.intrinsics)[:4] for frame in frames]
    np.savez(path, color=[one.color for one in frames], depth=[one.depth for one in frames], camera=cameras)


def load_frames(path: str | Path) -> list[tuple[np.ndarray, np.ndarray, np.ndarray]]:
    """Color, depth in meters, and fx, fy, cx, cy."""
    with np.load(path) as stored:
        return list(zip(stored["color"], stored["depth"], stored["camera"], strict=True))


def serve(prepare: Callable[[], Work | tuple[Work, Work]]) -> None:
    """The contender's side. `prepare` returns the work for frame n, or an untimed step and then that."""
    replies = os.fdopen(os.dup(1), "w", buffering=1)
    os.dup2(2, 1)  # whatever a library prints must stay out of the replies
    jobs, numbers = prepare(), itertools.count()
    arrange, work = jobs if isinstance(jobs, tuple) else (lambda number: None, jobs)

    def frame_ms(pause_s: float) -> tuple[float, float]:
        arrange(number := next(numbers))
        start_s, start_cpu_s = time.perf_counter(), time.process_time()
        work(number)
        spent_s = time.perf_counter() - start_s
        if pause_s:
            time.sleep(pause_s)  # threads that spin on meanwhile count as CPU time
        return 1000 * spent_s, 1000 * (time.process_time() - start_cpu_s)

    frame_ms(0)
    print("ready", file=replies)
    for pause_s in map(float, sys.stdin):
        times_ms, end_s = [], time.perf_counter() + _TURN_S
        while len(times_ms) < 3 or time.perf_counter() < end_s:
            times_ms.append(frame_ms(pause_s))
        print(json.dumps(times_ms[1:]), file=replies)  # the first one refills the caches


def race(
    commands: Mapping[str, Command], rounds: int, home: Path | None = None, pause_s: float = 0
) -> dict[str, np.ndarray]:
    """Each contender's median milliseconds in each round, after one round of warm-up.

    `pause_s` lies between frames, as when a robot waits for its camera.
    """
    return race_with_cpu(commands, rounds, home, pause_s)[0]


def race_with_cpu(
    commands: Mapping[str, Command], rounds: int, home: Path | None, pause_s: float
) -> list[dict[str, np.ndarray]]:
    """What `race` gives, and the same in milliseconds of CPU time over all threads."""
    with ExitStack() as stack:
        home = home or Path(stack.enter_context(TemporaryDirectory()))
        workers = {name: stack.enter_context(_start(command, home)) for name, command in commands.items()}
        medians_ms = [
            [np.median(_turn_ms(worker, pause_s), axis=0) for worker in workers.values()]
            for _ in range(rounds + 1)
        ]
    return [dict(zip(workers, clock, strict=True)) for clock in np.transpose(medians_ms[1:])]


def race_starts(
    commands: Mapping[str, Command], rounds: int, home: Path
) -> tuple[dict[str, np.ndarray], dict[str, np.ndarray]]:
    """By round: the seconds from a new process to its first result, and its peak MB after some more."""
    figures = []
    for command in [*commands.values()] * rounds:
        start_s = time.perf_counter()
        with _start(command, home) as worker:
            ready_s = time.perf_counter() - start_s
            _turn_ms(worker)
            sizes_kb = re.findall(r"Vm(?:HWM|RSS):\s*(\d+)", Path(f"/proc/{worker.pid}/status").read_text())
            figures.append((ready_s, max(map(int, sizes_kb)) * 1024 / 1e6))
    seconds, megabytes = np.reshape(figures, (rounds, -1, 2)).T
    return dict(zip(commands, seconds, strict=True)), dict(zip(commands, megabytes, strict=True))


def print_ratios(title: str, figures: Mapping[str, np.ndarray], ours: str, unit: str = "ms") -> None:
    """Ratios are taken round by round, so that a slow moment of the machine cancels."""
    print(f"\n| {title} | {unit} | Times ours (quartiles) |\n|---|---|---|")
    for name, values in figures.items():
        low, middle, high = np.percentile(values / figures[ours], [25, 50, 75])
        print(f"| {name} | {np.median(values):.3g} | {middle:.2f} ({low:.2f} to {high:.2f}) |", flush=True)


def _start(command: Command, home: Path) -> subprocess.Popen:
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True, "bufsize": 1}
    worker = subprocess.Popen(list(map(str, command)), env=offline(home), **pipes)
    if not worker.stdout.readline():
        raise SystemExit(f"{worker.args} stopped; its own message is above.")
    return worker


def _turn_ms(worker: subprocess.Popen, pause_s: float = 0) -> list[list[float]]:
    print(pause_s, file=worker.stdin)
    times_ms = json.loads(worker.stdout.readline())
    time.sleep(_REST_S)
    return times_ms
