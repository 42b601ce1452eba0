"""Calibration boards as a known stereo pair sees them."""

from functools import cache

import cv2
import numpy as np

SIZE_PX = (480, 360)
MATRIX = np.array([[420.0, 0, 246], [0, 424, 174], [0, 0, 1]])
DISTORTION = np.array([-0.15, 0.05, 0, 0, 0])
BASELINE_M, SQUARE_M = 0.06, 0.03
_SQUARES, _SQUARE_PX = (7, 6), 48
# Tilts about x, y and z in degrees, then where the board's center is in meters.
POSES = (
    (0, 0, 0, 0.03, 0, 0.40),
    (28, 0, 5, -0.04, -0.04, 0.46),
    (-28, 0, -8, 0.10, 0.04, 0.46),
    (0, 30, 10, 0.11, -0.04, 0.48),
    (0, -30, 0, -0.05, 0.05, 0.48),
    (20, 22, 90, 0.03, 0, 0.42),
    (-20, 25, 180, 0.04, 0.02, 0.42),
    (22, -22, -20, 0.02, -0.01, 0.42),
)


@cache
def _print(kind):
    if kind == "chessboard":
        ink = np.kron(np.indices(_SQUARES[::-1]).sum(axis=0) % 2 * 255, np.ones((_SQUARE_PX,) * 2))
    else:
        markers = cv2.aruco.getPredefinedDictionary(cv2.aruco.DICT_4X4_50)
        board = cv2.aruco.CharucoBoard(_SQUARES, SQUARE_M, SQUARE_M * 0.625, markers)
        board.setLegacyPattern(kind == "legacy")
        ink = board.generateImage([count * _SQUARE_PX for count in _SQUARES])
    return cv2.GaussianBlur(np.pad(ink.astype(np.uint8), _SQUARE_PX, constant_values=255), (0, 0), 1.3)


@cache
def _rays():
    pixels = np.indices(SIZE_PX[::-1], np.float32)[::-1].reshape(2, -1).T.reshape(-1, 1, 2)
    return cv2.undistortPoints(pixels.copy(), MATRIX, DISTORTION).reshape(*SIZE_PX[::-1], 2)


@cache
def picture(pose, side=0, kind="chessboard"):
    """A board of 7x6 squares, in RGB, from the left (0) or right (1) camera."""
    x, y, z = (cv2.Rodrigues(turn)[0] for turn in np.diag(np.radians(pose[:3])))
    plane = np.column_stack([(x @ y @ z)[:, :2] * SQUARE_M / _SQUARE_PX, pose[3:]])
    plane[0, 2] -= side * BASELINE_M
    ink = _print(kind)
    where = cv2.perspectiveTransform(_rays(), np.linalg.inv(plane)) + np.float32(ink.shape[::-1]) / 2 - 0.5
    return cv2.cvtColor(cv2.remap(ink, where, None, cv2.INTER_LINEAR, borderValue=160), cv2.COLOR_GRAY2RGB)


def shots(poses=POSES, sides=(0,), kind="chessboard"):
    return [(i / 5, f"v{i}", [picture(pose, side, kind) for side in sides]) for i, pose in enumerate(poses)]
