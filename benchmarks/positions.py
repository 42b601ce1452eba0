"""Masks, distances, 3D boxes and the floor against real and simulated truth, and what they cost.

    python benchmarks/positions.py DATA --splits test
    python benchmarks/positions.py --only boxes floor cost      # these need no data

DATA holds the sets `tabletop`, `people` and `kitti-object` that docs/results.md describes.
"""

import argparse
import time
from contextlib import suppress
from pathlib import Path

import cv2
import numpy as np
from scipy.optimize import linear_sum_assignment

from rgbd_edge import Detector, Mount, open_source
from rgbd_edge.capture.simulation import render_scene
from rgbd_edge.core.boxes import box_iou
from rgbd_edge.core.errors import InputError
from rgbd_edge.datasets.formats import open_dataset
from rgbd_edge.runtime.locate import locate, segment
from rgbd_edge.runtime.shapes import find_shapes

FIRST_SEED = 1_000_000  # far from those that any network learned from
TOO_FAR = 1.25


def tabletop(options):
    """Frames with their true boxes and one mask for each box."""
    folder = options.data / "tabletop"
    for split in options.splits:
        for sample in open_dataset(folder, split):
            ids = cv2.imread(str(folder / "instances" / f"{sample.frame.name}.png"), cv2.IMREAD_UNCHANGED)
            masks = np.array([ids == value for value in np.unique(ids[ids > 0])])
            outlines = np.array([cv2.boundingRect(mask.view(np.uint8)) for mask in masks], np.float32)
            outlines[:, 2:] += outlines[:, :2]
            yield (
                sample.frame,
                sample.truth.boxes,
                masks[box_iou(sample.truth.boxes, outlines).argmax(axis=1)],
            )


def masks(options):
    """From true boxes: mask IoU, and the error against the median depth under the true mask."""
    ious, errors_mm = [], []
    for frame, boxes, truths in tabletop(options):
        for found, z_m, true in zip(segment(frame, boxes), locate(frame, boxes)[:, 2], truths, strict=True):
            ious.append((found & true).sum() / (found | true).sum())
            errors_mm.append(1000 * abs(z_m - np.median(frame.depth[true & (frame.depth > 0)])))
    print(
        f"{len(ious)} objects, {np.isnan(errors_mm).sum()} without a position: mask IoU {np.mean(ious):.3f}, "
        f"distance error {np.nanmean(errors_mm):.1f} mm mean, {np.nanpercentile(errors_mm, 95):.1f} mm p95"
    )


def overlap(options):
    """Overlap F and Boundary F from the model's own boxes, as Xie et al. (CoRL 2019) define them."""
    scores = []
    with Detector(options.model) as detector:
        for frame, _, truths in tabletop(options):
            found = detector(frame)
            ids = np.zeros(frame.depth.shape, int)
            for row, mask in list(enumerate(segment(frame, found.boxes)))[
                ::-1
            ]:  # the best score wins a pixel
                ids[mask] = row + 1
            scores.append(f_measures([ids == value for value in np.unique(ids[ids > 0])], list(truths)))
    print("Overlap F {:.1f}, Boundary F {:.1f}".format(*100 * np.mean(scores, axis=0)))


def f_measures(found, truths):
    """Masks are matched one to one by their F, and pixels are then pooled over the frame."""
    if not found:
        return 0, 0
    shared = np.array([[np.count_nonzero(one & true) for true in truths] for one in found])
    areas = [np.array([np.count_nonzero(mask) for mask in side]) for side in (found, truths)]
    pairs = linear_sum_assignment(2 * shared / np.add.outer(*areas), maximize=True)
    radius_px = int(np.ceil(0.003 * np.hypot(*found[0].shape)))
    disk = (np.hypot(*np.mgrid[-radius_px : radius_px + 1, -radius_px : radius_px + 1]) <= radius_px).view(
        np.uint8
    )
    ours, theirs = ([border(mask) for mask in side] for side in (found, truths))
    matched = [(ours[row], theirs[column]) for row, column in zip(*pairs, strict=True)]
    precision = sum((a & cv2.dilate(b, disk)).sum() for a, b in matched) / np.sum(ours)
    recall = sum((b & cv2.dilate(a, disk)).sum() for a, b in matched) / np.sum(theirs)
    return 2 * shared[pairs].sum() / sum(map(np.sum, areas)), 2 * precision * recall / (
        precision + recall or 1
    )


def border(mask):
    contours = cv2.findContours(mask.view(np.uint8), cv2.RETR_EXTERNAL, cv2.CHAIN_APPROX_NONE)[0]
    return cv2.drawContours(np.zeros(mask.shape, np.uint8), contours, -1, 1)


def scenes(options, setting):
    return (render_scene(FIRST_SEED + count, (320, 240), setting) for count in range(options.scenes))


def boxes(options):
    """Upright objects whose long side is at least 1.3 times the short one, with no mount given."""
    errors, without = [], 0
    for scene in scenes(options, "table"):
        up = scene.camera.rotation[2]
        for row, shape in enumerate(find_shapes(scene.frame, scene.boxes)):
            axes, sides_m = scene.axes[row], scene.sizes_m[row]
            tall = np.abs(up @ axes).argmax()
            short, long = sorted({0, 1, 2} - {tall}, key=sides_m.take)
            if scene.ignored[row] or abs(up @ axes[:, tall]) < 0.99 or sides_m[long] < 1.3 * sides_m[short]:
                continue
            if shape.box is None:
                without += 1
                continue
            yaw_deg = np.degrees(np.arccos(min(1, abs(shape.box.rotation[:, 0] @ axes[:, long]))))
            errors.append([*100 * abs(shape.box.size_m / sides_m[[long, short, tall]] - 1), yaw_deg])
    print(
        f"{len(errors)} objects, and {without} without a box. Median error: "
        + "long side {:.1f}%, short side {:.1f}%, height {:.1f}%, yaw {:.1f} degrees".format(
            *np.median(errors, 0)
        )
    )


def floor_poses(frames):
    """Height, roll and pitch, or NaN where no floor was seen."""
    poses = np.full((len(frames), 3), np.nan)
    for pose, frame in zip(poses, frames, strict=True):
        with suppress(InputError):
            pose[:] = [float(word) for word in Mount.from_floor(frame).pose.split()[2:5]]
    return poses


def floor(options):
    """In rooms of which the floor fills at least a tenth of the view."""
    errors = []
    for scene in scenes(options, "room"):
        (width, height), camera = scene.frame.size_px, scene.camera
        rays = np.insert(
            scene.frame.intrinsics.rays(np.mgrid[:height, :width][::-1].reshape(2, -1).T), 2, 1, 1
        )
        heights_m = rays @ camera.rotation[2] * scene.true_depth_m.ravel() + camera.height_m
        if np.mean(abs(heights_m) < 0.005) < 0.1:
            continue
        errors.append((np.nan, np.nan))
        with suppress(InputError):
            found = Mount.from_floor(scene.frame).matrix
            tilt_deg = np.degrees(np.arccos(min(1, found[2, :3] @ camera.rotation[2])))
            errors[-1] = 100 * abs(found[2, 3] - camera.height_m), tilt_deg
    good = np.mean(np.less_equal(errors, (2, 1)).all(axis=1))
    print(f"{len(errors)} rooms, {np.isnan(errors)[:, 0].sum()} refused, {good:.0%} within 2 cm and 1 degree")
    for name, share in ("Median", 50), ("p90", 90):
        print("{} error: {:.1f} cm, {:.2f} degrees".format(name, *np.nanpercentile(errors, share, axis=0)))


def steadiness(options):
    """The camera of `people` is moved, so the change from frame to frame holds real motion too."""
    poses = floor_poses(list(open_source(options.data / "people")))
    print(f"{np.isfinite(poses[:, 0]).sum()} of {len(poses)} frames show a floor")
    steps = np.abs(np.diff(poses, axis=0))
    for name, values in {
        "Least": np.nanmin(poses, 0),
        "Most": np.nanmax(poses, 0),
        "Median step": np.nanmedian(steps, 0),
        "Largest step": np.nanmax(steps, 0),
    }.items():
        print("{}: height {:.3f} m, roll {:.2f}, pitch {:.2f} degrees".format(name, *values))


def people(options):
    """`people` has no labels, so each position is held against the nearest tenth of its box."""
    ratios, doubted = [], []
    with Detector(options.model) as detector:
        for index, frame in enumerate(open_source(options.data / "people")):
            found = detector(frame)
            found = found[np.array(found.labels, str) == "person"]
            for box, z_m in zip(found.boxes.round().astype(int), found.positions[:, 2], strict=True):
                inside_m = frame.depth[box[1] : box[3], box[0] : box[2]]
                ratios.append(z_m / np.percentile(inside_m[inside_m > 0], 10) if inside_m.any() else np.nan)
                doubted += [index] * bool(ratios[-1] > TOO_FAR)
    print(f"{len(ratios)} people, {np.isfinite(ratios).mean():.1%} with a position")
    print(f"Frames to look at, with one over 25% behind the nearest tenth of their box: {doubted}")


def kitti(options):
    """Labelled boxes and stereo depth, against the labels' distances."""
    folder, people_m = options.data / "kitti-object", []
    for frame in open_source(folder):
        rows = [line.split() for line in (folder / f"label_2/{frame.name}.txt").read_text().splitlines()]
        rows = [row for row in rows if row and row[0] != "DontCare"]
        for row, z_m in zip(
            rows, locate(frame, [list(map(float, row[4:8])) for row in rows])[:, 2], strict=True
        ):
            if row[0] in ("Pedestrian", "Person_sitting", "Cyclist"):
                people_m.append((z_m, float(row[13])))
                if z_m > TOO_FAR * float(row[13]):
                    print(f"Too far in {frame.name}: {z_m:.1f} m for {row[13]} m")
    ratios = np.divide(*np.transpose(people_m))
    print(
        f"{len(ratios)} people, {np.isnan(ratios).sum()} unknown; median error "
        f"{np.nanmedian(abs(ratios - 1)):.1%}, at most {np.nanmax(ratios) - 1:.1%} too far"
    )


def cost(options):
    """The least CPU time of 50 calls, on one thread."""
    frame, rng = render_scene(0).frame, np.random.default_rng(0)
    corners = rng.uniform(0, (480, 320), (300, 2))
    many = np.hstack([corners, corners + rng.uniform(40, 160, (300, 2))])
    mount = Mount.parse("0 0 1 0 30 0")
    jobs = {
        f"locate, {count} boxes": lambda count=count: locate(frame, many[:count]) for count in (5, 20, 300)
    }
    jobs["segment, 5 boxes"] = lambda: segment(frame, many[:5])
    jobs["footprints, 5 boxes"] = lambda: [shape.footprint_m for shape in find_shapes(frame, many[:5], mount)]
    jobs["3D boxes, 5 boxes"] = lambda: [shape.box for shape in find_shapes(frame, many[:5])]
    least_s = dict.fromkeys(jobs, np.inf)
    for name, job in [item for item in jobs.items() for _ in range(5)] * 10:
        start_s = time.thread_time()
        job()
        least_s[name] = min(least_s[name], time.thread_time() - start_s)
    for name, took_s in least_s.items():
        print(f"{name}: {1000 * took_s:.2f} ms")


def main():
    parts = {one.__name__: one for one in (masks, overlap, boxes, floor, steadiness, people, kitti, cost)}
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("data", type=Path, nargs="?", default=Path())
    parser.add_argument("--only", nargs="+", choices=parts, default=parts)
    parser.add_argument("--splits", nargs="+", default=["train", "val"])
    parser.add_argument("--scenes", type=int, default=200, help="simulated, of each kind")
    parser.add_argument("--model", default="starter", help="whose boxes `overlap` and `people` use")
    options = parser.parse_args()
    cv2.setNumThreads(1)
    for name in options.only:
        print(f"\n{name}: {parts[name].__doc__}")
        parts[name](options)


if __name__ == "__main__":
    main()
