"""A live camera that misbehaves on cue, and a model that costs what it is told to."""

import os
import time
from types import SimpleNamespace

import numpy as np

from rgbd_edge import Detections, Frame, Intrinsics
from rgbd_edge.capture.source import Source
from rgbd_edge.core.errors import CameraError
from rgbd_edge.core.progress import lap

_CAMERA = Intrinsics(30, 30, 15.5, 11.5)


class Camera:
    """Call it to open it. `before(number)` runs ahead of each frame, and may wait or raise.

    A frame's name is its number, which goes on counting when the camera is opened again.
    """

    def __init__(self, before=lambda number: None, count=None, live=True, on_close=lambda: None):
        self.before, self.count, self.live, self.on_close = before, count, live, on_close
        self.number = self.opened = self.closed = self.refusals = 0

    def __call__(self):
        if self.refusals:
            self.refusals -= 1
            raise CameraError("There is no fake camera.")
        self.opened += 1
        return _Opened(self)


class _Opened(Source):
    def __init__(self, camera):
        super().__init__("fake camera")
        self.live, self._camera = camera.live, camera
        self._handle = os.open(os.devnull, os.O_RDONLY)  # leaks unless closed

    def _frames(self):
        camera = self._camera
        while camera.number != camera.count:
            number, camera.number = camera.number, camera.number + 1
            camera.before(number)
            color, depth = np.full((24, 32, 3), 200, np.uint8), np.ones((24, 32), np.float32)
            yield Frame(color, depth, _CAMERA, number / 30, str(number))

    def close(self):
        super().close()
        os.close(self._handle)
        self._camera.closed += 1
        self._camera.on_close()


class Model:
    """Stands in for a Detector. `work(frame)` runs in place of the network."""

    threshold, mount, labels, spec = 0.4, None, ("object",), SimpleNamespace(inputs="both", size_px=(32, 24))
    path, classes, shapes, finds_mount = None, labels, False, False

    def __init__(self, work=lambda frame: None):
        self.work = work

    def __call__(self, frame, mount=None):
        with lap("network"):
            self.work(frame)
        boxes, positions = np.array([[8, 8, 20, 20]], np.float32), np.array([[0, 0, 1]], np.float32)
        return Detections(boxes, np.array([0.9], np.float32), np.array([0]), positions, self.labels)


def at_rate(rate_hz):
    """A `before` that keeps a camera's steady beat."""
    return lambda number: time.sleep(1 / rate_hz - time.monotonic() % (1 / rate_hz))
