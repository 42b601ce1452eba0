"""From a rig's raw images to frames, with depth aligned to color."""

from dataclasses import replace

import numpy as np

from rgbd_edge.calibrate.registration import Registration
from rgbd_edge.calibrate.rig import Lens, Rig
from rgbd_edge.capture.source import SourceOptions
from rgbd_edge.core.frame import Frame
from rgbd_edge.core.progress import SETUP, lap


class Aligner:
    """Tables are built for the first frame, and again if a size changes.

    Color stays as the camera took it, so boxes fit the user's own copy; its distortion goes into the frame's
    intrinsics. With no second camera in `rig`, depth must be aligned already. Arrays are not copied.
    """

    def __init__(self, rig: Rig, options: SourceOptions) -> None:
        self._rig, self._detail_px = rig, options.depth_detail_px
        self._lens: Lens | None = None
        self._registrations: dict[tuple[int, int], Registration] = {}

    def frame(
        self,
        color: np.ndarray | None,
        depth_m: np.ndarray | None,
        timestamp_s: float,
        name: str | None = None,
    ) -> Frame:
        if self._rig.second is None or color is not None:
            size_px = Frame(color, None if self._rig.second else depth_m).size_px
        else:
            size_px = (self._lens or self._rig.first).size_px or Frame(None, depth_m).size_px
        if self._lens is None or self._lens.size_px != size_px:
            self._lens, self._registrations = self._rig.first.fitted(size_px), {}
        if depth_m is not None and self._rig.second:
            depth_size_px = Frame(None, depth_m).size_px
            if depth_size_px not in self._registrations:
                rig = replace(self._rig, first=self._lens)
                with lap(SETUP):
                    registration = Registration(rig, depth_size_px, size_px, self._detail_px)
                self._registrations = {depth_size_px: registration}
            with lap("align"):
                depth_m = self._registrations[depth_size_px].register(depth_m)
        return Frame(color, depth_m, self._lens.intrinsics, timestamp_s, name)
