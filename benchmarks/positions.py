"""How far `locate` is from the median depth under each instance mask, and what it costs.

python benchmarks/positions.py --tabletop DATA/tabletop --splits train val
"""

import argparse
import time
from pathlib import Path

import cv2
import numpy as np

from rgbd_edge import Detector, locate
from rgbd_edge.capture.simulation import render_scene
from rgbd_edge.core.boxes import box_iou
from rgbd_edge.datasets.formats import open_dataset


def tabletop(folder, splits):
    """Frames with their true boxes and one mask per box."""
    for split in splits:
        for sample in open_dataset(folder, split):
            ids = cv2.imread(str(folder / "instances" / f"{sample.frame.name}.png"), cv2.IMREAD_UNCHANGED)
            masks = [ids == value for value in np.unique(ids[ids > 0])]
            outlines = np.array([cv2.boundingRect(mask.view(np.uint8)) for mask in masks], np.float32)
            outlines[:, 2:] += outlines[:, :2]
            boxes = sample.truth.boxes
            yield sample.frame, boxes, [masks[row] for row in box_iou(boxes, outlines).argmax(axis=1)]


def simulated(seeds):
    for seed in seeds:
        made = render_scene(seed, (320, 240))
        yield made.frame, made.boxes, [made.instances == row + 1 for row in range(len(made.boxes))]


def report_errors(name, scenes):
    errors_mm = []
    for frame, boxes, masks in scenes:
        for z_m, box, mask in zip(locate(frame, boxes)[:, 2], boxes.round().astype(int), masks, strict=True):
            own, boxed = frame.depth[mask], frame.depth[box[1] : box[3], box[0] : box[2]]
            if own.any():
                errors_mm.append(1000 * abs([z_m, np.median(boxed[boxed > 0])] - np.median(own[own > 0])))
    errors_mm = np.array(errors_mm)
    print(f"{name}: {len(errors_mm)} objects, {np.isnan(errors_mm[:, 0]).sum()} without a position")
    for method, errors in zip(("locate", "box median"), errors_mm.T, strict=True):
        print(f"  {method}: mean {np.nanmean(errors):.1f} mm, p95 {np.nanpercentile(errors, 95):.2f} mm")


def report_cost():
    frame, rng = render_scene(0).frame, np.random.default_rng(0)
    corners = rng.uniform(0, (480, 320), (300, 2))
    boxes = np.hstack([corners, corners + rng.uniform(40, 160, (300, 2))])
    with Detector(threads=1) as detector:
        jobs = {"starter frame": lambda: detector(frame)}
        jobs |= {f"{count} boxes": lambda count=count: locate(frame, boxes[:count]) for count in (5, 20, 300)}
        least_s = dict.fromkeys(jobs, np.inf)
        for _ in range(10):
            for name, job in jobs.items():
                for _ in range(5):
                    start_s = time.perf_counter()
                    job()
                    least_s[name] = min(least_s[name], time.perf_counter() - start_s)
    for name, took_s in least_s.items():
        print(f"{name}: {1000 * took_s:.2f} ms, {took_s / least_s['starter frame']:.0%} of a frame")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--tabletop", type=Path, help="a COCO folder with masks in instances/")
    parser.add_argument("--splits", nargs="+", default=["train", "val"])
    parser.add_argument("--scenes", type=int, default=100, help="simulated, from seed 1000")
    options = parser.parse_args()
    if options.tabletop:
        report_errors(" and ".join(options.splits), tabletop(options.tabletop, options.splits))
    if options.scenes:
        report_errors("simulated", simulated(range(1000, 1000 + options.scenes)))
    report_cost()


if __name__ == "__main__":
    main()
