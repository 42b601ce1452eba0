"""Where each pixel of a lens looks, and the reverse."""

import cv2
import numpy as np

from rgbd_edge.calibrate.rig import Lens

_CRITERIA = (cv2.TERM_CRITERIA_COUNT | cv2.TERM_CRITERIA_EPS, 100, 1e-4)
_MAX_RESIDUAL_PX = 0.1


def pixel_rays(lens: Lens, size_px: tuple[int, int]) -> np.ndarray:
    """(H, W, 2) float32 x/z and y/z. NaN where the lens model has no inverse, as in a wide lens's corners."""
    width, height = size_px
    # Distortion is smooth, so it is inverted on a coarse grid that overhangs the image, and interpolated.
    step = max(4, width // 240)
    across, down = ((np.arange(-1, side // step + 2) + 0.5) * step - 0.5 for side in size_px)
    pixels = np.dstack(np.meshgrid(across, down))
    coarse = _undistorted(lens, pixels.reshape(-1, 1, 2)).reshape(pixels.shape).astype(np.float32)
    return cv2.resize(coarse, None, fx=step, fy=step)[step : step + height, step : step + width]


def raw_positions(lens: Lens, size_px: tuple[int, int]) -> np.ndarray:
    """(H, W, 2) float32: where in the raw image each pixel of the distortion-free image is."""
    module = cv2.fisheye if lens.model == "fisheye" else cv2
    matrix, distortion = lens.matrix, np.array(lens.distortion, np.float64)
    return np.dstack(
        module.initUndistortRectifyMap(matrix, distortion, np.eye(3), matrix, size_px, cv2.CV_32F)
    )


def _undistorted(lens: Lens, pixels: np.ndarray) -> np.ndarray:
    matrix, distortion, still = lens.matrix, np.array(lens.distortion, np.float64), np.zeros(3)
    if not lens.distorts:
        return (pixels - matrix[:2, 2]) / matrix.diagonal()[:2]
    if lens.model == "fisheye":
        rays = cv2.fisheye.undistortPoints(pixels, matrix, distortion)
        back = cv2.fisheye.distortPoints(rays, matrix, distortion)
    else:
        invert = getattr(cv2, "undistortPointsIter", cv2.undistortPoints)  # one function from OpenCV 5 on
        rays = invert(pixels, matrix, distortion, R=np.eye(3), P=np.eye(3), criteria=_CRITERIA)
        points = np.insert(rays.reshape(-1, 2), 2, 1, axis=1)
        back = cv2.projectPoints(points, still, still, matrix, distortion)[0]
    residual_px = np.abs(back.reshape(pixels.shape) - pixels).max(axis=2, keepdims=True)
    return np.where(residual_px < _MAX_RESIDUAL_PX, rays.reshape(pixels.shape), np.nan)
