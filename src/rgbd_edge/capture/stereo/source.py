"""Frames from a stereo pair: the rectified left image, and the depth that matching gives."""

import logging
from collections.abc import Iterator
from pathlib import Path

import cv2
import numpy as np

from rgbd_edge.calibrate.fields import naming
from rgbd_edge.calibrate.rectification import Rectification
from rgbd_edge.calibrate.rig_files import read_rig
from rgbd_edge.capture.options import SourceOptions
from rgbd_edge.capture.source import Source
from rgbd_edge.capture.stereo.matching import StereoDepth, check_settings, to_gray
from rgbd_edge.capture.stereo.pairs import Pairs, stereo_paths
from rgbd_edge.core.errors import InputError
from rgbd_edge.core.frame import Frame
from rgbd_edge.core.progress import SETUP, lap

logger = logging.getLogger(__name__)

_RECHECK_FRAMES = 15  # while the scene is too dark or bare to tell left from right
_ENOUGH_MATCHES = 30
_SAME_ROW_PX = 2.0
_SCATTER_PX = 5.0


class StereoSource(Source):
    def __init__(self, source: str, options: SourceOptions) -> None:
        self._quality, self._nearest_m = options.get("stereo_quality") or "default", options.get("nearest_m")
        check_settings(self._quality, self._nearest_m)
        self._options = options
        self._pairs = Pairs(source, options)
        try:
            self._rig_path = self._calibration()
            self._rig = read_rig(self._rig_path, unit=options.get("calibration_unit"))
        except BaseException:
            self._pairs.close()
            raise
        self.live = self._pairs.live
        super().__init__(f"{self._pairs.description}, {self._quality} quality")

    @staticmethod
    def paths(name: str, options: SourceOptions) -> list[Path]:
        return stereo_paths(name)

    def _calibration(self) -> Path:
        path = self._options.get("calibration") or self._pairs.calibration
        if path is None:
            raise InputError(
                f"{self._pairs.description}: stereo needs a calibration. Give `calibration`, a file that "
                "rgbd-calibrate makes from pictures of a chessboard."
            )
        return Path(path)

    def _prepare(self, path: Path, size_px: tuple[int, int]) -> tuple[Rectification, StereoDepth]:
        if path != self._rig_path:
            self._rig_path, self._rig = path, read_rig(path, unit=self._options.get("calibration_unit"))
        with naming(path):
            view = Rectification(self._rig, size_px)
        return view, StereoDepth(view.intrinsics, view.baseline_m, size_px, self._quality, self._nearest_m)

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
                    "Stereo with a baseline of %.4f m measures from %.2f m on; `nearest_m` changes that.",
                    view.baseline_m,
                    match.nearest_m,
                )
            if not checked and index % _RECHECK_FRAMES == 0:
                with lap(SETUP):
                    checked = _check_order(view, left, right)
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


def _check_order(rectification: Rectification, left: np.ndarray, right: np.ndarray) -> bool:
    """Notice swapped cameras and a stale calibration, which the matcher would turn into wrong distances.

    False if the raw images show too little to tell.
    """
    left, right = to_gray(left), to_gray(right)
    given = _shifts_px(*rectification.rectify(left, right))
    swapped = _shifts_px(*rectification.rectify(right, left))
    if _plausible(swapped) >= max(_ENOUGH_MATCHES, 3 * _plausible(given)):
        raise InputError(
            "Left and right are swapped: the images only match the other way round. Name the left camera "
            "first, as seen from behind the cameras."
        )
    if len(given) < _ENOUGH_MATCHES:
        return False
    # Repeated patterns give stray matches, so only a shift that most corners share counts as drift.
    rows_px = given[:, 1]
    if _plausible(given) < len(given) / 4 and np.median(np.abs(rows_px - np.median(rows_px))) < _SCATTER_PX:
        if (error_px := np.median(np.abs(rows_px))) <= _SAME_ROW_PX:
            return False
        logger.warning(
            "The rectified images are %.1f rows apart, so depth will be sparse or wrong. Check that the "
            "calibration is this rig's and the images are raw, or calibrate again.",
            error_px,
        )
        return True
    return _plausible(given) >= max(_ENOUGH_MATCHES, 3 * _plausible(swapped))


def _plausible(shifts_px: np.ndarray) -> int:
    return int(((shifts_px[:, 0] > _SAME_ROW_PX) & (np.abs(shifts_px[:, 1]) <= _SAME_ROW_PX)).sum())


def _shifts_px(left: np.ndarray, right: np.ndarray) -> np.ndarray:
    """(n, 2) left minus right positions of the corners that are unmistakable in both."""
    finder = cv2.ORB.create(500, nlevels=1)
    (ours, our_looks), (theirs, their_looks) = (finder.detectAndCompute(one, None) for one in (left, right))
    if min(len(ours), len(theirs)) < 2:
        return np.empty((0, 2))
    shifts = [
        np.subtract(ours[best.queryIdx].pt, theirs[best.trainIdx].pt)
        for best, second in cv2.BFMatcher(cv2.NORM_HAMMING).knnMatch(our_looks, their_looks, k=2)
        if best.distance < 0.7 * second.distance
    ]
    return np.reshape(shifts, (-1, 2))
