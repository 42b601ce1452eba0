"""Pictures that show whether a calibration is right. All are RGB."""

from collections.abc import Sequence
from pathlib import Path

import cv2
import numpy as np

from rgbd_edge.calibrate.fitting import View
from rgbd_edge.calibrate.rectification import Rectification
from rgbd_edge.core.files import write_atomic
from rgbd_edge.core.frame import Intrinsics

_GRID = (8, 6)  # columns and rows of the cells that coverage counts
_GREEN = (40, 220, 90)


def covered_cells(views: Sequence[View], side: int, size_px: tuple[int, int]) -> np.ndarray:
    """Which cells of a grid over one camera's picture held a corner."""
    x, y = np.concatenate([view.corners[side].points_px for view in views]).T
    return np.histogram2d(y, x, _GRID[::-1], [(0, size_px[1]), (0, size_px[0])])[0] > 0


def coverage_picture(views: Sequence[View], pictures: Sequence[np.ndarray]) -> np.ndarray:
    """Each camera's picture with every corner on it, tinted red where there was none."""
    panels = []
    for side, picture in enumerate(pictures):
        size_px = picture.shape[1], picture.shape[0]
        cells = covered_cells(views, side, size_px).astype(np.uint8)
        panel = picture // 2
        panel[cv2.resize(cells, size_px, interpolation=cv2.INTER_NEAREST) == 0, 0] += 110
        for view in views:
            for x, y in view.corners[side].points_px.tolist():
                cv2.circle(panel, (round(x), round(y)), max(2, size_px[0] // 400), _GREEN, -1, cv2.LINE_AA)
        panels.append(panel)
    return np.hstack(panels)


def undistorted_picture(lens: Intrinsics, picture: np.ndarray) -> np.ndarray:
    """Before and after, side by side."""
    return np.hstack([picture, cv2.undistort(picture, lens.matrix, lens.coefficients)])


def rectified_picture(rectification: Rectification, left: np.ndarray, right: np.ndarray) -> np.ndarray:
    """The pair side by side under level lines, which should cross the same things in both."""
    picture = np.hstack(rectification.rectify(left, right))
    gap = max(1, len(picture) // 16)
    picture[gap // 2 :: gap] = _GREEN
    return picture


def write_picture(path: Path, picture: np.ndarray) -> None:
    write_atomic(path, cv2.imencode(path.suffix, cv2.cvtColor(picture, cv2.COLOR_RGB2BGR))[1].tobytes())
