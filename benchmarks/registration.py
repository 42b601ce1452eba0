"""Registration against the RealSense SDK's rs.align, at 1280x720 with a D435's geometry.

    python benchmarks/registration.py [--detail 416x416] [--rounds 10]

Each contender goes from 16-bit depth to a color-sized array. Ours also converts it to meters.
"""

import argparse
import sys
from pathlib import Path

import numpy as np
import pyrealsense2 as rs
from race import print_ratios, race, serve
from software_camera import BASELINE_M, COLOR_FOCAL_PX, DEPTH_FOCAL_PX, SIZE_PX, SoftwareCamera

OURS = "ours, for the detector"


def scene_mm():
    """A slanted wall, a box before it, and 5% holes."""
    depth_mm = np.tile(np.linspace(1500, 4000, SIZE_PX[0]).astype(np.uint16), (SIZE_PX[1], 1))
    depth_mm[250:500, 500:800] = 900
    holes = np.random.default_rng(0).random((45, 80)) < 0.05
    depth_mm[holes.repeat(16, axis=0).repeat(16, axis=1)] = 0
    return depth_mm


def ours(detail_px):
    from rgbd_edge.calibrate.registration import Registration
    from rgbd_edge.calibrate.rig import Rig
    from rgbd_edge.core.frame import Intrinsics

    color, depth = (Intrinsics(f, f, 640, 360, size_px=SIZE_PX) for f in (COLOR_FOCAL_PX, DEPTH_FOCAL_PX))
    rig = Rig(color, depth, translation_m=np.array([-BASELINE_M, 0, 0]))
    registration, depth_mm = Registration(rig, SIZE_PX, SIZE_PX, detail_px), scene_mm()
    return lambda _: registration.project(registration.sample(depth_mm) * np.float32(0.001))


def sdk():
    camera = SoftwareCamera([(np.zeros((*SIZE_PX[::-1], 3), np.uint8), scene_mm())])
    camera.plug(context := rs.context({"dds": {"enabled": False}}))
    pipeline = camera.start(context)
    camera.send_next()
    pair, align = pipeline.wait_for_frames(), rs.align(rs.stream.color)

    def work(_, alive=(camera, pipeline)):
        return np.asarray(align.process(pair).get_depth_frame().get_data())

    theirs_m, ours_m = work(0) / 1000, ours(None)(0)
    if np.mean(np.abs(theirs_m - ours_m) < 0.01) < 0.95:
        raise SystemExit("The contenders disagree, so their times cannot be compared.")
    return work


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--detail", default="416x416", help="the detector's input size")
    parser.add_argument("--rounds", type=int, default=10)
    parser.add_argument("--serve", help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    detail_px = tuple(map(int, arguments.detail.split("x")))
    contenders = {OURS: lambda: ours(detail_px), "ours, full detail": lambda: ours(None), "rs.align": sdk}
    if arguments.serve:
        serve(contenders[arguments.serve])
        return
    line = [sys.executable, Path(__file__).resolve(), "--detail", arguments.detail, "--serve"]
    print_ratios("Registration", race({name: [*line, name] for name in contenders}, arguments.rounds), OURS)


if __name__ == "__main__":
    main()
