"""Our stereo against OpenCV's default SGBM: speed and distances on KITTI, and pixel error on Middlebury.

python benchmarks/stereo.py DATA    (DATA holds kitti-object/ and middlebury/)
"""

import argparse
import sys
from pathlib import Path

import cv2
import numpy as np
from race import print_ratios, race, serve

from rgbd_edge import Frame, Intrinsics, locate
from rgbd_edge.calibrate.rectification import Rectification
from rgbd_edge.calibrate.rig_files import read_rig
from rgbd_edge.capture.stereo.matching import QUALITIES, StereoDepth
from rgbd_edge.capture.stereo.pairs import kitti_pairs
from rgbd_edge.core.images import read_color

PEER = "OpenCV"
CONTENDERS = (PEER, *QUALITIES)
KITTI_DISPARITIES = 128  # what our default searches there, in full-size pixels
# Left, right, true disparity, its divisor, and the range to search.
MIDDLEBURY = {"cones": ("im2", "im6", "disp2", 4, 64), "cloth3": ("view1", "view5", "disp1", 2, 128)}


def matcher(name, camera, baseline_m, size_px, disparities, nearest_m=None):
    if name != PEER:
        return StereoDepth(camera, baseline_m, size_px, name, nearest_m)
    # The default mode on color, with the penalties and filters that OpenCV's documentation advises.
    sgbm = cv2.StereoSGBM.create(0, disparities, 5, 8 * 3 * 25, 32 * 3 * 25, 1, 0, 10, 100, 2)

    def match(left, right):
        disparity = sgbm.compute(left, right).astype(np.float32)
        scale = 16 * camera.fx * baseline_m
        return np.divide(scale, disparity, out=np.zeros_like(disparity), where=disparity > 0)

    return match


def kitti_frames(name, data):
    """Each pair's name, and a function from its decoded images to its Frame."""
    for files in kitti_pairs(data / "kitti-object"):
        images = files.read()
        size_px = images[0].shape[1::-1]
        view = Rectification(read_rig(files.calibration), size_px)
        match = matcher(name, view.intrinsics, view.baseline_m, size_px, KITTI_DISPARITIES)

        def work(images=images, view=view, match=match):
            left, right = view.rectify(*images)
            return Frame(left, match(left, right), view.intrinsics)

        yield files.name, work


def distances_m(name, data):
    found = []
    for stem, work in kitti_frames(name, data):
        rows = map(str.split, (data / f"kitti-object/label_2/{stem}.txt").read_text().splitlines())
        boxes = [list(map(float, row[4:8])) for row in rows if row and row[0] != "DontCare"]
        found.extend(locate(work(), boxes)[:, 2])
    return np.array(found)


def pixel_error(name, folder):
    *stems, divisor, disparities = MIDDLEBURY[folder.name]
    left, right, stored = (read_color(folder / f"{stem}.png") for stem in stems)
    true_px = stored[..., 0] / divisor
    # With fx times the baseline at 1, depth is 1 / disparity.
    match = matcher(name, Intrinsics(1, 1, 0, 0), 1, left.shape[1::-1], disparities, 1 / true_px.max())
    depth = match(left, right)
    both = (depth > 0) & (true_px > 0)
    error_px = np.abs(1 / depth[both] - true_px[both])
    return f"{error_px.mean():.2f} px, {(error_px > 2).mean():.1%}, {both.sum() / (true_px > 0).sum():.0%}"


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=lambda text: Path(text).resolve())
    parser.add_argument("--rounds", type=int, default=10)
    parser.add_argument("--threads", type=int, default=1)
    parser.add_argument("--serve", help=argparse.SUPPRESS)
    args = parser.parse_args()
    cv2.setNumThreads(args.threads)
    if args.serve:
        works = [work for _, work in kitti_frames(args.serve, args.data)]
        serve(lambda: lambda number: works[number % len(works)]())
        return
    command = [sys.executable, Path(__file__).resolve(), args.data, "--threads", args.threads, "--serve"]
    print_ratios("Stereo", race({name: [*command, name] for name in CONTENDERS}, args.rounds), "default")

    reference_m = distances_m(PEER, args.data)
    print(f"\n| Contender | Objects located, of {len(reference_m)} | From {PEER}: median | 90th percentile |")
    print("|---|---|---|---|")
    for name in CONTENDERS:
        found_m = reference_m if name == PEER else distances_m(name, args.data)
        middle, high = np.nanpercentile(np.abs(found_m / reference_m - 1), [50, 90])
        print(f"| {name} | {np.isfinite(found_m).sum()} | {middle:.2%} | {high:.2%} |")

    print("\nMean error, share over 2 px wrong, and share of known pixels matched:")
    print(f"| Contender | {' | '.join(MIDDLEBURY)} |\n|---|---|---|")
    for name in CONTENDERS:
        errors = [pixel_error(name, args.data / "middlebury" / scene) for scene in MIDDLEBURY]
        print(f"| {name} | {' | '.join(errors)} |")


if __name__ == "__main__":
    main()
