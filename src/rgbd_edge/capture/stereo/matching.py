"""Depth from a rectified pair, by OpenCV's semi-global matcher."""

import math

import cv2
import numpy as np

from rgbd_edge.core.errors import InputError
from rgbd_edge.core.frame import Intrinsics

# How much images shrink before matching, and the width below which they do not.
QUALITIES = {"fast": (3, 160), "default": (2, 320), "best": (1, 0)}

_NEAREST_BASELINES = 6  # any nearer, and the cameras see too differently to match well
_MAX_DISPARITIES = 1024
_STEP = 16  # OpenCV searches in multiples of this, and answers in sixteenths of a pixel
_MIN_DISPARITY_PX = 1.0  # below it, the error is as large as the distance
_MIN_SIZE_PX = (64, 48)
_BLOCK_PX = 5
_BLOCK, _BURNT_OUT = np.ones((_BLOCK_PX, _BLOCK_PX), np.uint8), 253
_COARSER = 4
_LOOKOUT_REACH = 3  # the coarse search sees this many times nearer


def check_settings(quality: str, nearest_m: float | None) -> None:
    if quality not in QUALITIES:
        raise InputError(f"'{quality}' is not a stereo quality. Choose from: {', '.join(QUALITIES)}.")
    if nearest_m is not None and not 0 < nearest_m < math.inf:
        raise InputError(f"The nearest distance must be above 0 meters, not {nearest_m}.")


def to_gray(image: np.ndarray) -> np.ndarray:
    return image if image.ndim == 2 else cv2.cvtColor(image, cv2.COLOR_RGB2GRAY)


class StereoDepth:
    """Call it with a rectified left and right image, RGB or gray, from one thread at a time.

    The result is (H, W) float32 meters, aligned to the left image, and 0 where nothing matched.

    Attributes:
        nearest_m: The nearest distance measured, which is the one asked for or a little less.
    """

    def __init__(
        self,
        intrinsics: Intrinsics,
        baseline_m: float,
        size_px: tuple[int, int],
        quality: str = "default",
        nearest_m: float | None = None,
    ) -> None:
        check_settings(quality, nearest_m)
        if not 0 < baseline_m < math.inf:
            raise InputError(f"The baseline must be above 0 meters, not {baseline_m}.")
        width, height = self.size_px = size_px[0], size_px[1]
        if width < _MIN_SIZE_PX[0] or height < _MIN_SIZE_PX[1]:
            raise InputError(f"{width}x{height} is too small for stereo. Give images of 64x48 or more.")
        shrink, least_px = QUALITIES[quality]
        small_width = max(round(width / shrink), min(width, least_px))
        scale = small_width / width
        self._small_px = small_width, max(round(height * scale), _MIN_SIZE_PX[1])
        px_m = intrinsics.fx * baseline_m * scale  # disparity times depth

        most = min(_MAX_DISPARITIES, small_width * 3 // 4 // _STEP * _STEP)
        reach_px = px_m / nearest_m if nearest_m else min(px_m / baseline_m / _NEAREST_BASELINES, most / 3)
        if reach_px > most - 2:
            raise InputError(
                f"These cameras cannot measure as near as {nearest_m:g} m, where their views hardly overlap. "
                f"Set `nearest_m` to {math.ceil(100 * px_m / (most - 2)) / 100:g} or more."
            )
        count = _STEP * math.ceil((reach_px + 2) / _STEP)
        self.nearest_m = px_m / (count - 2)

        # Indexed by OpenCV's answer. The search's last step is where nearer things pile up, so it is
        # missing too, as is the -16 of no match, which indexes from the end.
        disparity_px = np.arange(count * _STEP) / _STEP
        trusted = (disparity_px >= _MIN_DISPARITY_PX * scale) & (disparity_px < count - 1)
        self._depth_m = (trusted * px_m / np.maximum(disparity_px, 1 / _STEP)).astype(np.float32)
        self._matcher = _matcher(count, speckle_px=round(100 * scale))
        self._count = count
        self._lookout = _matcher(_STEP * math.ceil(_LOOKOUT_REACH * count / _COARSER / _STEP), speckle_px=50)

    def __call__(self, left_rgb: np.ndarray, right_rgb: np.ndarray) -> np.ndarray:
        pair = self._shrunk(left_rgb), self._shrunk(right_rgb)
        depth_m = self._depth_m.take(self._matcher.compute(*pair))
        self._blank_too_near(depth_m, pair)
        # Where the image is burnt out, the matcher only spreads the distance of what lies around.
        np.putmask(depth_m, cv2.erode(pair[0], _BLOCK) >= _BURNT_OUT, 0)
        if self._small_px == self.size_px:
            return depth_m
        return cv2.resize(depth_m, self.size_px, interpolation=cv2.INTER_NEAREST_EXACT)

    def _blank_too_near(self, depth_m: np.ndarray, pair: tuple[np.ndarray, np.ndarray]) -> None:
        """Things nearer than the search often match by chance, as far away. A coarse search finds them."""
        coarse_px = self._small_px[0] // _COARSER, self._small_px[1] // _COARSER
        margin_px = self._lookout.getNumDisparities()  # OpenCV leaves this many columns unmatched
        left, right = (
            np.pad(cv2.resize(image, coarse_px, interpolation=cv2.INTER_AREA), ((0, 0), (margin_px, 0)))
            for image in pair
        )
        too_near = self._lookout.compute(left, right)[:, margin_px:] >= self._count * _STEP // _COARSER
        if not too_near.any():
            return
        # Within a near thing, a repeated pattern can fool both searches, so all of its outline is blanked.
        mask: np.ndarray = too_near.astype(np.uint8)
        for border in cv2.findContours(mask, cv2.RETR_EXTERNAL, cv2.CHAIN_APPROX_SIMPLE)[0]:
            cv2.fillConvexPoly(mask, cv2.convexHull(border), 1)
        mask = cv2.dilate(mask, np.ones((3, 3), np.uint8))
        depth_m[cv2.resize(mask, self._small_px, interpolation=cv2.INTER_NEAREST).view(bool)] = 0

    def _shrunk(self, image: np.ndarray) -> np.ndarray:
        if image.shape[1::-1] != self.size_px or image.dtype != np.uint8 or image.shape[2:] not in ((), (3,)):
            raise InputError(
                f"Stereo was set up for uint8 images of {self.size_px[0]}x{self.size_px[1]}, RGB or gray, "
                f"not {image.dtype} {image.shape}."
            )
        gray = to_gray(image)
        if self._small_px == self.size_px:
            return gray
        # Down to half size, linear weights reach every pixel, and are much faster on odd sizes.
        halved = 2 * self._small_px[0] + 1 >= self.size_px[0]
        return cv2.resize(gray, self._small_px, interpolation=cv2.INTER_LINEAR if halved else cv2.INTER_AREA)


def _matcher(disparities: int, speckle_px: int) -> cv2.StereoSGBM:
    return cv2.StereoSGBM.create(
        minDisparity=0,
        numDisparities=disparities,
        blockSize=_BLOCK_PX,
        P1=8 * _BLOCK_PX**2,
        P2=32 * _BLOCK_PX**2,
        disp12MaxDiff=1,
        uniquenessRatio=10,
        speckleWindowSize=speckle_px,
        speckleRange=2,
        mode=cv2.STEREO_SGBM_MODE_SGBM_3WAY,
    )
