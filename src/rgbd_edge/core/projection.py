"""Where a camera's pixels look."""

import cv2
import numpy as np

from rgbd_edge.core.frame import Intrinsics

_CRITERIA = (cv2.TERM_CRITERIA_COUNT | cv2.TERM_CRITERIA_EPS, 100, 1e-4)
_MAX_RESIDUAL_PX = 0.1


def rays(camera: Intrinsics, pixels: np.ndarray) -> np.ndarray:
    """x/z and y/z of (n, 2) pixels. NaN where the lens model has no inverse, as in a wide lens's corners."""
    if not camera.distorts or not len(pixels):
        return (pixels - (camera.cx, camera.cy)) / (camera.fx, camera.fy)
    points, matrix = pixels.astype(np.float64).reshape(-1, 1, 2), camera.matrix
    distortion, still = np.array(camera.distortion, np.float64), np.zeros(3)
    if camera.model == "fisheye":
        found = cv2.fisheye.undistortPoints(points, matrix, distortion)
        back = cv2.fisheye.distortPoints(found, matrix, distortion)
    else:
        invert = getattr(cv2, "undistortPointsIter", cv2.undistortPoints)  # one function from OpenCV 5 on
        found = invert(points, matrix, distortion, R=np.eye(3), P=np.eye(3), criteria=_CRITERIA)
        back = cv2.projectPoints(
            np.insert(found.reshape(-1, 2), 2, 1, axis=1), still, still, matrix, distortion
        )[0]
    residual_px = np.abs(back.reshape(-1, 2) - pixels).max(axis=1, keepdims=True)
    return np.where(residual_px < _MAX_RESIDUAL_PX, found.reshape(-1, 2), np.nan)
