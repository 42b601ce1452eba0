"""How each step's CPU time grows with the frame, the objects, the classes and the number of frames."""

import argparse
import resource
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np

from rgbd_edge import Detections, Detector, Tracker, locate, open_source
from rgbd_edge.bench.accuracy import evaluate
from rgbd_edge.bench.protocols import PROTOCOLS
from rgbd_edge.capture.recorder import Recorder
from rgbd_edge.capture.simulation import render_scene
from rgbd_edge.core.boxes import suppress
from rgbd_edge.core.detections import Truth
from rgbd_edge.runtime.outputs.drawing import annotate
from rgbd_edge.runtime.outputs.text import json_line
from rgbd_edge.runtime.result import Result

RANDOM = np.random.default_rng(0)


def cpu_ms(work: Callable[[], object], least_s: float = 0.1) -> float:
    """Of this process and its children, so that other programs on the machine matter little."""

    def used_s() -> float:
        return time.process_time() + sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])

    start_s, count = used_s(), 0
    while not count or used_s() - start_s < least_s:
        work()
        count += 1
    return 1000 * (used_s() - start_s) / count


def show(title: str, cases: list, measure: Callable[..., dict[str, float]]) -> None:
    columns = [measure(case) for case in cases]
    print(f"\n| {title} | " + " | ".join(map(str, cases)) + " |\n" + "|---" * (len(cases) + 1) + "|")
    for name in columns[0]:
        print(f"| {name} | " + " | ".join(f"{column[name]:.3g}" for column in columns) + " |", flush=True)


def command(name: str, *arguments: object) -> None:
    line = [Path(sys.executable).with_name(name), *map(str, arguments)]
    subprocess.run(line, check=True, capture_output=True)


def objects(count: int, classes: int) -> Detections:
    corners = RANDOM.uniform(0, (560, 400), (count, 2))
    boxes = np.hstack([corners, corners + RANDOM.uniform(20, 80, (count, 2))]).astype(np.float32)
    scores, positions = np.sort(RANDOM.random(count, np.float32))[::-1], RANDOM.random((count, 3), np.float32)
    return Detections(
        boxes, scores, RANDOM.integers(classes, size=count), positions, tuple(map(str, range(classes)))
    )


def by_frame_size(size: str) -> dict[str, float]:
    frame, detector, count = render_scene(7, tuple(map(int, size.split("x")))).frame, Detector(threads=1), 20
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch, "frames")

        def record() -> None:
            with Recorder(folder) as recorder:
                for number in range(count):
                    recorder.add(replace(frame, timestamp_s=number / 30))

        run = partial(command, "rgbd-run", "--source", folder, "--threads", 1, "--jsonl", "-", "--frames")
        return {
            "detect": cpu_ms(lambda: detector(frame)),
            "record": cpu_ms(record, 0) / count,
            "read a recording": cpu_ms(lambda: list(open_source(folder))) / count,
            "rgbd-run, start included": cpu_ms(partial(run, count)) / count,
        }


def by_objects(count: int) -> dict[str, float]:
    frame, found, tracker = render_scene(7, (640, 480)).frame, objects(count, 80), Tracker()
    times_s = iter(np.arange(10**6) / 30)
    return {
        "NMS": cpu_ms(lambda: suppress(found.boxes, found.scores, found.class_ids, 0.6)),
        "locate": cpu_ms(lambda: locate(frame, found.boxes)),
        "track": cpu_ms(lambda: tracker.update(replace(frame, timestamp_s=next(times_s)), found)),
        "JSON line": cpu_ms(lambda: json_line(Result(0, frame, found))),
        "draw": cpu_ms(lambda: annotate(frame, found)),
    }


def by_frames_and_classes(case: str) -> dict[str, float]:
    """Each frame has 8 objects and 30 detections."""
    frames, classes = map(int, case.split(", "))
    found = [objects(30, classes) for _ in range(frames)]
    truths = [Truth(one.boxes[:16:2] + 3, one.class_ids[:16:2], np.zeros(8, bool)) for one in found]
    scored = found, truths, found[0].class_names
    figures = {
        name: cpu_ms(partial(PROTOCOLS[name].score, *scored)) / 1000 for name in ("coco", "voc", "eer")
    }
    return figures | {"intervals": cpu_ms(evaluate(*scored).intervals) / 1000}


TABLES = {
    "sizes": ("ms a frame, by its size", ["320x240", "848x480", "1280x720", "1920x1080"], by_frame_size),
    "objects": ("ms a frame, by objects", [0, 10, 100, 300], by_objects),
    "scoring": (
        "s to score, by frames and classes",
        ["10, 1", "1000, 80", "10000, 1", "10000, 80"],
        by_frames_and_classes,
    ),
}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--tables", nargs="+", choices=TABLES, default=TABLES)
    for table in parser.parse_args().tables:
        show(*TABLES[table])
