"""Where the camera stands. The world has z up, with the objects around its origin at z = 0."""

import math
from dataclasses import dataclass

import numpy as np

from rgbd_edge.capture.simulation.chance import Rng, log_uniform
from rgbd_edge.capture.simulation.geometry import turn
from rgbd_edge.core.frame import Intrinsics


@dataclass(frozen=True, eq=False)
class Camera:
    """`rotation` takes camera axes (right, down, forward) to the world's. `focal` is in image widths."""

    rotation: np.ndarray
    position_m: np.ndarray
    focal: float

    def intrinsics(self, size_px: tuple[int, int]) -> Intrinsics:
        width, height = size_px
        return Intrinsics(self.focal * width, self.focal * width, (width - 1) / 2, (height - 1) / 2)

    def projection(self, size_px: tuple[int, int]) -> np.ndarray:
        """Takes an offset from the camera to (column, row, 1) times depth."""
        k = self.intrinsics(size_px)
        return np.array([[k.fx, 0, k.cx], [0, k.fy, k.cy], [0, 0, 1]]) @ self.rotation.T


def draw_camera(rng: Rng) -> Camera:
    """A camera on the side of negative y that looks at about the origin."""
    usual = rng.random() < 0.85
    distance_m = log_uniform(rng, 0.55, 1.25) if usual else log_uniform(rng, 0.45, 3)
    pitch = math.radians(rng.uniform(20, 60) if rng.random() < 0.85 else rng.uniform(3, 90))
    level = np.array([[1.0, 0, 0], [0, 0, 1], [0, -1, 0]])
    aim = turn(0, -pitch) @ level
    position_m = np.array([0, 0, 0.08]) - distance_m * aim[:, 2]
    glance = turn(1, rng.normal(0, 0.09)) @ turn(0, rng.normal(0.03, 0.07)) @ turn(2, rng.normal(0, 0.05))
    focal = rng.uniform(0.75, 1.0) if rng.random() < 0.7 else log_uniform(rng, 0.55, 1.4)
    return Camera(aim @ glance, position_m, focal)
