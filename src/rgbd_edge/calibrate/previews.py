"""Pictures that show whether a calibration is right. All are RGB."""

from collections.abc import Sequence
from pathlib import Path

import cv2
import numpy as np

from rgbd_edge.calibrate.fitting import View, covered_cells
from rgbd_edge.calibrate.rectification import Rectification
from rgbd_edge.calibrate.rig import Rig
from rgbd_edge.core.files import write_atomic

_GREEN = (40, 220, 90)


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


def rectified_picture(rig: Rig, pictures: Sequence[np.ndarray]) -> np.ndarray:
    """A pair under level lines, which should cross the same things in both; or one before and after."""
    if rig.first and not rig.second:
        return np.hstack([pictures[0], cv2.undistort(pictures[0], rig.first.matrix, rig.first.coefficients)])
    picture = np.hstack(Rectification(rig, pictures[0].shape[1::-1]).rectify(*pictures))
    gap = max(1, len(picture) // 16)
    picture[gap // 2 :: gap] = _GREEN
    return picture


def write_picture(path: Path, picture: np.ndarray) -> None:
    write_atomic(path, cv2.imencode(path.suffix, cv2.cvtColor(picture, cv2.COLOR_RGB2BGR))[1].tobytes())
