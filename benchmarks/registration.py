"""Registration against the RealSense SDK's rs.align, at 1280x720 with a D435's geometry.

    python benchmarks/registration.py [--detail 416x416] [--rounds 10]

Each contender goes from 16-bit depth to a color-sized array. Ours also converts it to meters.
"""

import argparse
import sys
from pathlib import Path

import numpy as np
from race import print_ratios, race, serve

SIZE_PX = (1280, 720)
COLOR_FOCAL_PX, DEPTH_FOCAL_PX, BASELINE_M = 915, 640, 0.015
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
    return lambda _: registration.register(depth_mm * np.float32(0.001))


def sdk():
    import pyrealsense2 as rs

    context = rs.context({"dds": {"enabled": False}})
    device, syncer, streams = rs.software_device(), rs.syncer(), []
    for uid, kind, layout, focal_px, image in (
        (1, rs.stream.depth, rs.format.z16, DEPTH_FOCAL_PX, scene_mm()),
        (2, rs.stream.color, rs.format.rgb8, COLOR_FOCAL_PX, np.zeros((720, 1280, 3), np.uint8)),
    ):
        lens, stream = rs.intrinsics(), rs.video_stream()
        lens.width, lens.height = stream.width, stream.height = SIZE_PX
        lens.fx, lens.fy, lens.ppx, lens.ppy = focal_px, focal_px, 640, 360
        stream.type, stream.uid, stream.fmt, stream.fps, stream.intrinsics = kind, uid, layout, 30, lens
        stream.bpp = image.strides[1]
        sensor = device.add_sensor(str(kind))
        streams.append((sensor, sensor.add_video_stream(stream).as_video_stream_profile(), image))
    streams[0][0].add_read_only_option(rs.option.depth_units, 0.001)
    pose = rs.extrinsics()
    pose.rotation, pose.translation = np.eye(3).ravel().tolist(), [BASELINE_M, 0, 0]
    streams[0][1].register_extrinsics_to(streams[1][1], pose)
    device.create_matcher(rs.matchers.default)
    for sensor, profile, _ in streams:
        sensor.open(profile)
        sensor.start(syncer)
    for number in range(1, 10):  # the first images come out alone
        for sensor, profile, image in streams:
            frame = rs.software_video_frame()
            frame.pixels, frame.profile, frame.frame_number = image, profile, number
            frame.stride, frame.bpp = image.strides[:2]
            frame.timestamp, frame.depth_units = number * 1000 / 30, 0.001
            sensor.on_video_frame(frame)
        if (pair := syncer.wait_for_frames()).size() == 2:
            break
    align = rs.align(rs.stream.color)

    def work(_, alive=(context, device, streams, syncer)):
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
