"""Frames from a stereo pair: the rectified left image, and the depth that matching gives."""

import logging
from collections.abc import Iterator
from pathlib import Path

from rgbd_edge.calibrate.rectification import Rectification
from rgbd_edge.calibrate.rig_files import read_rig
from rgbd_edge.capture.source import Source, SourceOptions
from rgbd_edge.capture.stereo.matching import StereoDepth, check_settings, to_gray
from rgbd_edge.capture.stereo.order import check_order
from rgbd_edge.capture.stereo.pairs import open_pairs
from rgbd_edge.core.errors import InputError
from rgbd_edge.core.frame import Frame
from rgbd_edge.core.progress import SETUP, lap

logger = logging.getLogger(__name__)

_RECHECK_FRAMES = 15  # while the scene is too dark or bare to tell left from right


class StereoSource(Source):
    def __init__(self, source: str, options: SourceOptions) -> None:
        check_settings(options.stereo_quality, options.nearest_m)
        self._options = options
        self._pairs = open_pairs(source, options)
        try:
            self._rig_path = self._calibration()
            self._rig = read_rig(self._rig_path)
        except BaseException:
            self._pairs.close()
            raise
        self.live = self._pairs.live
        super().__init__(f"{self._pairs.description}, {options.stereo_quality} quality")

    def _calibration(self) -> Path:
        path = self._options.calibration or self._pairs.calibration
        if path is None:
            raise InputError(
                f"{self._pairs.description}: stereo needs a calibration. Give --calibration FILE, which "
                "rgbd-calibrate makes from pictures of a chessboard."
            )
        return path

    def _prepare(self, path: Path, size_px: tuple[int, int]) -> tuple[Rectification, StereoDepth]:
        if path != self._rig_path:
            self._rig_path, self._rig = path, read_rig(path)
        try:
            view = Rectification(self._rig, size_px)
        except InputError as error:
            raise InputError(f"{path}: {error}") from error
        quality, nearest_m = self._options.stereo_quality, self._options.nearest_m
        return view, StereoDepth(view.intrinsics, view.baseline_m, size_px, quality, nearest_m)

    def _frames(self) -> Iterator[Frame]:
        prepared, checked = None, False
        for index, (time_s, name, left, right) in enumerate(self._pairs):
            self.unpaired = self._pairs.unpaired
            setup = self._calibration(), (left.shape[1], left.shape[0])
            if setup != prepared:
                with lap(SETUP):
                    prepared, (view, match) = setup, self._prepare(*setup)
            if index == 0:
                logger.info(
                    "Stereo with a baseline of %.4f m measures from %.2f m on; --nearest-m changes that.",
                    view.baseline_m,
                    match.nearest_m,
                )
            if not checked and index % _RECHECK_FRAMES == 0:
                with lap(SETUP):
                    checked = check_order(view, left, right)
            with lap("rectify"):
                color, right = view.rectify(left, to_gray(right))
            with lap("sgbm"):
                depth_m = match(color, right)
            if view.seen is not None:
                depth_m *= view.seen
            yield Frame(color, depth_m, view.intrinsics, time_s, name)
        self.unpaired = self._pairs.unpaired

    def close(self) -> None:
        super().close()
        self._pairs.close()
