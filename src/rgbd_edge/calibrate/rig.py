"""Cameras with lenses, alone or in pairs."""

from dataclasses import dataclass, field
from typing import Literal

import numpy as np

from rgbd_edge.core.frame import Intrinsics


@dataclass(frozen=True, eq=False)
class Lens:
    """One camera.

    Attributes:
        size_px: The width and height that it was calibrated at, where the file says.
        distortion: In OpenCV's order: k1, k2, p1, p2 and on for "pinhole", k1 to k4 for "fisheye".
    """

    intrinsics: Intrinsics
    size_px: tuple[int, int] | None = None
    distortion: tuple[float, ...] = ()
    model: Literal["pinhole", "fisheye"] = "pinhole"

    @property
    def matrix(self) -> np.ndarray:
        camera = self.intrinsics
        return np.array([[camera.fx, 0, camera.cx], [0, camera.fy, camera.cy], [0, 0, 1]], np.float64)


@dataclass(frozen=True, eq=False)
class Rig:
    """The color (or left) camera, and the depth (or right) camera if there is one.

    A point p of the first camera is `rotation @ p + translation_m` in the second, as in OpenCV's stereo
    calibration: x is negative when the second is on the right.
    """

    first: Lens
    second: Lens | None = None
    rotation: np.ndarray = field(default_factory=lambda: np.eye(3))
    translation_m: np.ndarray = field(default_factory=lambda: np.zeros(3))
