"""rgbd-edge from a frame in memory to boxes with positions, only its back ends' calls, or the whole job."""

import sys

import numpy as np
from race import Work, load_frames, serve

from rgbd_edge import Detector, Frame, Intrinsics, Tracker, open_source
from rgbd_edge.runtime.masks import on_cpu
from rgbd_edge.runtime.masks.crops import crop


def prepare() -> Work | tuple[Work, Work]:
    frames_file, model, backend, *flags = sys.argv[1:]
    stored, detector = load_frames(frames_file), Detector(model, backend)
    if "whole-job" in flags:
        return whole_job(stored, detector)
    frames = [Frame(color, depth, Intrinsics(*camera)) for color, depth, camera in stored]
    if "back-ends" in flags:
        return back_ends(frames, detector)
    return lambda number: detector(frames[number % len(frames)])


def back_ends(frames: list[Frame], detector: Detector) -> Work:
    """The detector's graph, and the mask graph on each frame's own boxes."""
    found = [(frame, detector(frame).boxes) for frame in frames]
    crops = [crop(frame, boxes, boxes) if len(boxes) else None for frame, boxes in found]

    def work(number: int) -> None:
        detector.backend.run()
        if some := crops[number % len(crops)]:
            on_cpu(some)

    return work


def whole_job(stored: list[tuple[np.ndarray, ...]], detector: Detector) -> tuple[Work, Work]:
    from software_camera import SoftwareCamera, as_raw

    from rgbd_edge.capture import realsense

    camera, context = (
        SoftwareCamera([as_raw(color, depth) for color, depth, _ in stored]),
        realsense.new_context(),
    )
    camera.plug(context)
    realsense.new_context = lambda: context  # a software device exists in one context alone
    source = open_source("realsense", mode="1280x720@30", depth_detail_px=detector.spec.size_px)
    camera.settle()
    tracker = Tracker()

    def work(number: int) -> object:
        frame = next(source)
        assert frame.color is not None and frame.depth is not None
        return tracker.update(frame, detector(frame))

    return lambda number: camera.send_next(), work


if __name__ == "__main__":
    serve(prepare)
