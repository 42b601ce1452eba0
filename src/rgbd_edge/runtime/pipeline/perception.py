"""One camera's part of a pipeline: from its captured frames to their results."""

import logging
import math
import time
from collections.abc import Sequence
from dataclasses import replace
from typing import TYPE_CHECKING

import numpy as np

from rgbd_edge.core.detections import OPTICAL_FRAME, Detections
from rgbd_edge.core.frame import Frame
from rgbd_edge.core.progress import collecting_laps, lap
from rgbd_edge.runtime.detector import Detector, find_mount
from rgbd_edge.runtime.mount import Mount
from rgbd_edge.runtime.pipeline.capture import Captured
from rgbd_edge.runtime.result import Controls, Meter, Result, time_between
from rgbd_edge.runtime.zones import Zone, ZoneWatch

if TYPE_CHECKING:
    from rgbd_edge.runtime.tracker import Tracker

logger = logging.getLogger(__name__)

_BOTH = ("color", "depth")
_NEWS_EVERY_S = 5.0  # a flickering sensor must not fill the log


class Perception:
    """The detector and the controls are shared with the other cameras. The rest is this one's own."""

    def __init__(
        self,
        name: str,
        detector: Detector | None,
        tracker: "Tracker | None",
        controls: Controls,
        mount: Mount | None,
        zones: Sequence[Zone],
    ) -> None:
        self.name, self.mount, self.meter = name, mount, Meter()
        self.watch = ZoneWatch(zones, mount) if zones else None
        self._detector, self._tracker, self.controls = detector, tracker, controls
        self._threshold = controls.threshold
        self._number = self._reopens = 0
        self._down_s = self._clock_s = 0.0
        self._stamp_s: float | None = None
        self._size_px = 64, 48
        self._told: tuple[str, ...] = _BOTH
        self._told_s = -math.inf

    def __call__(self, captured: Captured, index: int, live: bool) -> Result:
        frame, controls, detector = captured.frame, replace(self.controls), self._detector
        color = None if controls.blank_color else frame.color
        depth = frame.depth if not controls.blank_depth and _has_values(frame.depth) else None
        sensors = tuple(name for name, image in zip(_BOTH, (color, depth), strict=True) if image is not None)
        changed = color is not frame.color or depth is not frame.depth
        seen = replace(frame, color=color, depth=depth) if sensors and changed else frame
        if detector:
            self._explain(detector, frame, sensors, index)
            if controls.threshold != self._threshold:
                detector.threshold = self._threshold = controls.threshold
        with collecting_laps() as laps_ms:
            found = detector(seen, self.mount) if detector and sensors else self._nothing()
            if self._tracker is not None:
                if captured.reopens != self._reopens:  # the camera's clock starts anew
                    self._tracker.reset()
                with lap("track"):
                    found = self._tracker.update(seen, found)
            result = Result(
                index,
                frame,
                found,
                sensors,
                captured.arrived_s,
                dropped=captured.number - self._number - 1,
                gap_s=captured.down_s - self._down_s,
                source=self.name,
                mount=self.mount,
                complete=bool(detector and sensors and _can_see(detector, sensors) and not found.truncated),
            )
            if self.watch:
                # An outage does not count towards a hold time, since nothing was seen to be clear in it.
                step_s = time_between(
                    self._stamp_s, stamp_s := captured.arrived_s if live else frame.timestamp_s
                )
                self._clock_s, self._stamp_s = self._clock_s + (0 if result.gap_s else step_s), stamp_s
                with lap("zones"):
                    self.watch.update(result, self._clock_s)
        result.stages_ms.update(capture=captured.capture_ms, **laps_ms)
        self._number, self._reopens, self._down_s = captured.number, captured.reopens, captured.down_s
        self._size_px = frame.size_px
        self.meter.add(result)
        return result

    def survey(self, frames: list[Frame]) -> None:
        """Take the mount from the floor."""
        self.mount = find_mount(frames, self.name)

    def silence(self, index: int) -> Result:
        blank = Frame(depth=np.zeros(self._size_px[::-1], np.float32))
        now_s, found = time.monotonic(), self._nothing()
        return Result(
            index, blank, found, (), now_s, source=self.name, mount=self.mount, complete=False, silent=True
        )

    def _nothing(self) -> Detections:
        labels = self._detector.labels if self._detector else ()
        return Detections.empty(labels, self.mount.frame_name if self.mount else OPTICAL_FRAME)

    def _explain(self, detector: Detector, frame: Frame, sensors: tuple[str, ...], index: int) -> None:
        """Empty results and null positions would otherwise look like an empty scene."""
        if not self._number and frame.depth is not None and frame.intrinsics is None:
            logger.warning(
                "No positions: %s states no fx, fy, cx and cy. Give them with `calibration`.", self.name
            )
        if sensors == self._told or time.monotonic() - self._told_s < _NEWS_EVERY_S:
            return
        self._told, self._told_s, which = sensors, time.monotonic(), f"Frame {index} of {self.name}"
        if sensors == _BOTH:
            logger.info("%s has color and depth again.", which)
        elif not sensors:
            logger.warning("%s has neither color nor depth.", which)
        elif not _can_see(detector, sensors):
            logger.warning(
                "The model reads only %s, and sees nothing while %s has none.",
                detector.spec.inputs,
                self.name,
            )
        else:
            logger.warning("%s has only %s. Detection goes on with that.", which, *sensors)


def _can_see(detector: Detector, sensors: tuple[str, ...]) -> bool:
    return detector.spec.inputs in ("both", *sensors)


def _has_values(depth: np.ndarray | None) -> bool:
    # A sparse look settles nearly every frame.
    return depth is not None and bool((depth[::16, ::16] > 0).any() or (depth > 0).any())
