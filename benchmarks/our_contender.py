"""rgbd-edge from a frame in memory to boxes with positions, or only its back end's call."""

import sys
from collections.abc import Callable

from race import load_frames, serve

from rgbd_edge import Detector, Frame, Intrinsics


def prepare() -> Callable[[int], object]:
    frames_file, model, backend, *flags = sys.argv[1:]
    frames = [Frame(color, depth, Intrinsics(*camera)) for color, depth, camera in load_frames(frames_file)]
    detector = Detector(model, backend)
    if "graph-alone" in flags:
        detector(frames[0])
        return lambda number: detector.backend.run()
    return lambda number: detector(frames[number % len(frames)])


if __name__ == "__main__":
    serve(prepare)
