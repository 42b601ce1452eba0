"""From a captured frame to its result."""

import logging
import math
import time
from dataclasses import replace
from typing import TYPE_CHECKING

import numpy as np

from rgbd_edge.core.detections import OPTICAL_FRAME, Detections
from rgbd_edge.core.frame import Frame
from rgbd_edge.core.progress import collecting_laps, lap
from rgbd_edge.runtime.pipeline.capture import Captured
from rgbd_edge.runtime.result import Controls, Result

if TYPE_CHECKING:
    from rgbd_edge.runtime.detector import Detector
    from rgbd_edge.runtime.tracker import Tracker

logger = logging.getLogger(__name__)

_BOTH = ("color", "depth")
_NEWS_EVERY_S = 5.0  # a flickering sensor must not fill the log


class Perception:
    def __init__(self, detector: "Detector | None", tracker: "Tracker | None") -> None:
        self._detector, self._tracker = detector, tracker
        self._threshold = detector.threshold if detector else 0.0
        self.controls = Controls(self._threshold)
        self._index = self._number = self._reopens = 0
        self._down_s = 0.0
        self._told: tuple[str, ...] = _BOTH
        self._told_s = -math.inf

    def __call__(self, captured: Captured) -> Result:
        frame, controls = captured.frame, replace(self.controls)
        color = None if controls.blank_color else frame.color
        depth = frame.depth if not controls.blank_depth and _has_values(frame.depth) else None
        sensors = tuple(name for name, image in zip(_BOTH, (color, depth), strict=True) if image is not None)
        seen = replace(frame, color=color, depth=depth) if sensors else frame
        if self._detector:
            self._explain(self._detector, frame, sensors)
            if controls.threshold != self._threshold:
                self._detector.threshold = self._threshold = controls.threshold
        with collecting_laps() as laps_ms:
            found = self._detector(seen) if self._detector and sensors else self._nothing()
            if self._tracker is not None:
                if captured.reopens != self._reopens:  # the camera's clock starts anew
                    self._tracker.reset()
                with lap("track"):
                    found = self._tracker.update(seen, found)
        stages_ms = {"capture": captured.capture_ms, **laps_ms}
        dropped, gap_s = captured.number - self._number - 1, captured.down_s - self._down_s
        self._number, self._reopens, self._down_s = captured.number, captured.reopens, captured.down_s
        self._index += 1
        return Result(self._index - 1, frame, found, sensors, captured.arrived_s, stages_ms, dropped, gap_s)

    def _nothing(self) -> Detections:
        mount = self._detector and self._detector.mount
        labels = self._detector.labels if self._detector else ()
        return Detections.empty(labels, mount.frame_name if mount else OPTICAL_FRAME)

    def _explain(self, detector: "Detector", frame: Frame, sensors: tuple[str, ...]) -> None:
        """Empty results and null positions would otherwise look like an empty scene."""
        if not self._index and frame.depth is not None and frame.intrinsics is None:
            logger.warning(
                "No positions: the source states no fx, fy, cx and cy. Give them with `calibration`."
            )
        if sensors == self._told or time.monotonic() - self._told_s < _NEWS_EVERY_S:
            return
        self._told, self._told_s = sensors, time.monotonic()
        inputs = detector.spec.inputs
        if sensors == _BOTH:
            logger.info("Frame %d has color and depth again.", self._index)
        elif not sensors:
            logger.warning("Frame %d has neither color nor depth.", self._index)
        elif inputs not in ("both", *sensors):
            logger.warning("The model reads only %s, and sees nothing while the source has none.", inputs)
        else:
            logger.warning("Frame %d has only %s. Detection goes on with that.", self._index, *sensors)


def _has_values(depth: np.ndarray | None) -> bool:
    # A sparse look settles nearly every frame.
    return depth is not None and bool((depth[::16, ::16] > 0).any() or (depth > 0).any())
