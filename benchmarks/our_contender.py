"""rgbd-edge from a frame in memory to boxes with positions."""

import sys
from collections.abc import Callable

import numpy as np
from race import serve

from rgbd_edge import Detector, Frame, Intrinsics


def prepare() -> Callable[[int], object]:
    frames_file, model, backend = sys.argv[1:]
    stored = np.load(frames_file)
    frames = [
        Frame(color, depth, Intrinsics(*camera))
        for color, depth, camera in zip(stored["color"], stored["depth"], stored["camera"], strict=True)
    ]
    detector = Detector(model, backend)
    return lambda number: detector(frames[number % len(frames)])


if __name__ == "__main__":
    serve(prepare)
