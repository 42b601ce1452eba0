"""Turning a stereo rig's images so that a point lies on the same row in both."""

import cv2
import numpy as np

from rgbd_edge.calibrate.rig import Rig
from rgbd_edge.core.errors import InputError
from rgbd_edge.core.frame import Intrinsics

_TOLERANCE_PX = 0.01
_MAX_SLANT = 0.015  # KITTI's rectified color cameras are 0.005 baselines apart in height


class Rectification:
    """The maps for one rig and image size, computed once.

    Attributes:
        intrinsics: Of both rectified images, which keep their size.
        rotation: From the left camera's optical frame to the rectified one.
        seen: Where the rectified left image shows the scene, or None if it does everywhere.
    """

    def __init__(self, rig: Rig, size_px: tuple[int, int]) -> None:
        left, right = (camera.fitted(size_px) for camera in rig.pair())
        translation_m = np.asarray(rig.translation_m, np.float64).ravel()
        _check_side_by_side(translation_m)
        self.size_px = size_px
        self.intrinsics = left
        self.baseline_m = float(np.linalg.norm(translation_m))
        self.rotation = np.eye(3)
        self.seen: np.ndarray | None = None
        self._maps: list[tuple[np.ndarray, np.ndarray]] = []
        if _is_rectified(left, right, rig.rotation, translation_m):
            return
        turns, self.intrinsics = _common_view(
            left, right, np.asarray(rig.rotation, np.float64), translation_m, size_px
        )
        self.rotation, matrix = turns[0], self.intrinsics.matrix
        self._maps = [_map(left, turns[0], matrix, size_px), _map(right, turns[1], matrix, size_px)]
        seen = cv2.remap(np.full(size_px[::-1], 255, np.uint8), *self._maps[0], cv2.INTER_LINEAR) > 0
        self.seen = None if seen.all() else seen

    def rectify(self, left: np.ndarray, right: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Color or gray images. Those of a rig that is rectified already come back as they are."""
        for image in (left, right):
            if image.shape[1::-1] != self.size_px:
                raise InputError(
                    f"An image is {image.shape[1]}x{image.shape[0]} but the pair was set up for "
                    f"{self.size_px[0]}x{self.size_px[1]}. Use one mode for both cameras."
                )
        if not self._maps:
            return left, right
        return (
            cv2.remap(left, *self._maps[0], cv2.INTER_LINEAR),
            cv2.remap(right, *self._maps[1], cv2.INTER_LINEAR),
        )


def rectified_camera(rig: Rig) -> Intrinsics:
    """The camera of a pair's rectified images, at its calibrated size."""
    left, right = rig.pair()
    _check_side_by_side(rig.translation_m)
    if left.size_px is None or _is_rectified(left, right, rig.rotation, rig.translation_m):
        return left
    return _common_view(left, right, rig.rotation, rig.translation_m, left.size_px)[1]


def _check_side_by_side(translation_m: np.ndarray) -> None:
    if np.abs(translation_m[1:]).max() >= abs(translation_m[0]):
        raise InputError(
            f"The calibration's translation is {translation_m.round(4).tolist()} m, so its cameras are not "
            "side by side. Stereo needs a left and a right camera; check that it is the pair's file."
        )
    if translation_m[0] > 0:
        raise InputError(
            "Left and right are swapped in the calibration: its second camera is "
            f"{translation_m[0]:.3f} m to the left of the first. Calibrate with the left camera first."
        )


def _is_rectified(
    left: Intrinsics, right: Intrinsics, rotation: np.ndarray, translation_m: np.ndarray
) -> bool:
    return bool(
        not (left.distorts or right.distorts)
        and np.allclose(left.matrix, right.matrix, rtol=0, atol=_TOLERANCE_PX)
        and np.abs(rotation - np.eye(3)).max() * left.fx < _TOLERANCE_PX
        and np.abs(translation_m[1:]).max() < _MAX_SLANT * abs(translation_m[0])
    )


def _common_view(
    left: Intrinsics,
    right: Intrinsics,
    rotation: np.ndarray,
    translation_m: np.ndarray,
    size_px: tuple[int, int],
) -> tuple[list[np.ndarray], Intrinsics]:
    """Each camera's turn, and the camera that they then share."""
    # A fisheye's rim has no pinhole image, so it keeps its focal length and loses the rim.
    first, second = (one.coefficients if one.model == "pinhole" else np.zeros(4) for one in (left, right))
    cameras = left.matrix, first, right.matrix, second
    *turns, projection = cv2.stereoRectify(
        *cameras, size_px, rotation, translation_m.reshape(3, 1), flags=cv2.CALIB_ZERO_DISPARITY, alpha=0
    )[:3]
    (fx, _, cx, _), (_, fy, cy, _), _ = projection.tolist()
    return turns, Intrinsics(fx, fy, cx, cy, size_px=size_px, off_center=True)


def _map(
    lens: Intrinsics, turn: np.ndarray, matrix: np.ndarray, size_px: tuple[int, int]
) -> tuple[np.ndarray, np.ndarray]:
    build = cv2.fisheye.initUndistortRectifyMap if lens.model == "fisheye" else cv2.initUndistortRectifyMap
    return build(lens.matrix, lens.coefficients, turn, matrix, size_px, cv2.CV_16SC2)
