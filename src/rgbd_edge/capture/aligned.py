"""From a rig's raw images to frames: free of distortion, with depth aligned to color."""

from dataclasses import replace

import cv2
import numpy as np

from rgbd_edge.calibrate.rays import raw_positions
from rgbd_edge.calibrate.registration import Registration
from rgbd_edge.calibrate.rig import Lens, Rig
from rgbd_edge.capture.source import SourceOptions
from rgbd_edge.core.frame import Frame

_NEGLIGIBLE_PX = 0.5  # distortion below this is not worth resampling the color image for


class Aligner:
    """Tables are built for the first frame, and again if a size changes.

    With no second camera in `rig`, depth must be aligned to the raw color image already. Arrays that need no
    work are passed on, not copied.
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
            self._prepare(size_px)
        assert self._lens is not None
        if color is not None and self._maps:
            color = cv2.remap(color, *self._maps, cv2.INTER_LINEAR)
        if depth_m is not None and self._rig.second:
            depth_size_px = Frame(None, depth_m).size_px
            if depth_size_px not in self._registrations:
                rig = replace(self._rig, first=self._lens)
                self._registrations = {
                    depth_size_px: Registration(rig, depth_size_px, size_px, self._detail_px)
                }
            depth_m = self._registrations[depth_size_px].register(depth_m)
        elif depth_m is not None and self._maps:
            depth_m = cv2.remap(depth_m, *self._positions, cv2.INTER_NEAREST)
        return Frame(color, depth_m, self._lens.intrinsics, timestamp_s, name)

    def _prepare(self, size_px: tuple[int, int]) -> None:
        lens = self._rig.first.fitted(size_px)
        self._lens, self._registrations = Lens(lens.intrinsics, size_px), {}
        self._maps: tuple[np.ndarray, np.ndarray] | None = None
        if not lens.distorts:
            return
        x, y = cv2.split(raw_positions(lens, size_px))
        shifts_px = x - np.arange(size_px[0]), y - np.arange(size_px[1])[:, None]
        if max(np.abs(shift).max() for shift in shifts_px) >= _NEGLIGIBLE_PX:
            self._positions = x, y
            self._maps = cv2.convertMaps(x, y, cv2.CV_16SC2)
