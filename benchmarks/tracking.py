"""Id switches and distance error on a KITTI drive with its true boxes, and the cost of an update.

python benchmarks/tracking.py DATA/kitti-drive
"""

import argparse
import time
from collections import defaultdict
from dataclasses import replace
from itertools import pairwise
from pathlib import Path

import numpy as np

from rgbd_edge import Frame, locate, open_source
from rgbd_edge.core.detections import Detections
from rgbd_edge.runtime.tracker import Tracker


def read_drive(folder):
    """Each frame with its located true boxes, their true ids, and the depths of their centers and fronts."""
    table = np.loadtxt(folder / "tracks.txt", str)
    table = table[table[:, 2] != "DontCare"]
    numbers, class_ids = np.delete(table, 2, 1).astype(float), np.unique(table[:, 2], return_inverse=True)[1]
    with open_source(folder) as source:
        for index, frame in enumerate(source):
            here = numbers[:, 0] == index
            rows, boxes = numbers[here], numbers[here, 5:9]
            width_m, length_m, center_m, heading = rows[:, [10, 11, 14, 15]].T
            front_m = center_m - (length_m * np.abs(np.sin(heading)) + width_m * np.abs(np.cos(heading))) / 2
            found = Detections(boxes, np.ones(len(rows)), class_ids[here], locate(frame, boxes))
            yield frame, found, rows[:, 1].astype(int), np.c_[center_m, front_m]


def report_ids(name, drive):
    tracker, given = Tracker(), defaultdict(list)
    for frame, found, true_ids, _ in drive:
        for true_id, track_id in zip(true_ids, tracker.update(frame, found).track_ids, strict=True):
            given[true_id].append(track_id)
    switches = sum(a != b for ids in given.values() for a, b in pairwise(ids))
    tracks = len(set().union(*given.values()))
    print(f"{name}: {switches} id switches, {tracks} tracks for {len(given)} objects")


def report_distances(drive):
    measured_m = np.concatenate([found.positions[:, 2] for _, found, _, _ in drive])
    true_m = np.concatenate([depths for *_, depths in drive])
    print(f"{np.isfinite(measured_m).sum()} of {len(measured_m)} boxes have a distance")
    for name, truth in zip(("center", "nearest corner"), true_m.T, strict=True):
        error = np.abs(measured_m - truth)
        median, worst = np.nanpercentile(error, (50, 95))
        print(
            f"against the {name} ({truth.min():.1f} to {truth.max():.1f} m): median {median:.2f} m "
            f"({np.nanmedian(error / truth):.1%}), 95th percentile {worst:.2f} m"
        )


def report_cost(objects=10):
    tracker, frame, spent_s = Tracker(), Frame(np.zeros((480, 640, 3), np.uint8)), []
    for index in range(500):
        left = np.arange(objects)[:, None] * 60.0 + index
        found = Detections(
            left * (1, 0, 1, 0) + (0, 0, 50, 50),
            np.ones(objects),
            np.zeros(objects, int),
            left * (0.002, 0, 0) + (0, 0, 1),
        )
        stamped, start_s = replace(frame, timestamp_s=index / 30), time.thread_time()
        tracker.update(stamped, found)
        spent_s.append(time.thread_time() - start_s)
    print(f"{objects} objects: median {np.median(spent_s) * 1e3:.3f} ms of CPU an update")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("drive", type=Path)
    drive = list(read_drive(parser.parse_args().drive))
    blind = [(f, replace(found, positions=found.positions * np.nan), *rest) for f, found, *rest in drive]
    report_ids("with depth", drive)
    report_ids("without depth", blind)
    report_ids("every third frame", drive[::3])
    report_distances(drive)
    report_cost()


if __name__ == "__main__":
    main()
