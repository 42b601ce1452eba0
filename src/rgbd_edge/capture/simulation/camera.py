"""Where the camera stands. The world has z up."""

import math
from dataclasses import dataclass

import numpy as np

from rgbd_edge.capture.simulation.chance import Rng, log_uniform, pick
from rgbd_edge.capture.simulation.geometry import turn
from rgbd_edge.core.frame import Intrinsics

_LEVEL = np.array([[1.0, 0, 0], [0, 0, 1], [0, -1, 0]])  # looking along y


@dataclass(frozen=True, eq=False)
class Camera:
    """`rotation` takes camera axes (right, down, forward) to the world's. `focal` is in image widths."""

    rotation: np.ndarray
    position_m: np.ndarray
    focal: float

    @property
    def height_m(self) -> float:
        return float(self.position_m[2])

    @property
    def pitch_rad(self) -> float:
        """Positive when it looks down."""
        return -math.asin(self.rotation[2, 2])

    @property
    def roll_rad(self) -> float:
        """Positive when its right side is down."""
        return math.atan2(-self.rotation[2, 0], -self.rotation[2, 1])

    def intrinsics(self, size_px: tuple[int, int]) -> Intrinsics:
        width, height = size_px
        return Intrinsics(self.focal * width, self.focal * width, (width - 1) / 2, (height - 1) / 2)

    def projection(self, size_px: tuple[int, int]) -> np.ndarray:
        """Takes an offset from the camera to (column, row, 1) times depth."""
        k = self.intrinsics(size_px)
        return np.array([[k.fx, 0, k.cx], [0, k.fy, k.cy], [0, 0, 1]]) @ self.rotation.T


def table_camera(rng: Rng) -> Camera:
    """A camera on the side of negative y that looks at about the origin."""
    usual = rng.random() < 0.85
    distance_m = log_uniform(rng, 0.55, 1.25) if usual else log_uniform(rng, 0.45, 3)
    pitch = math.radians(rng.uniform(20, 60) if rng.random() < 0.85 else rng.uniform(3, 90))
    aim = turn(0, -pitch) @ _LEVEL
    position_m = np.array([0, 0, 0.08]) - distance_m * aim[:, 2]
    glance = turn(1, rng.normal(0, 0.09)) @ turn(0, rng.normal(0.03, 0.07)) @ turn(2, rng.normal(0, 0.05))
    focal = rng.uniform(0.75, 1.0) if rng.random() < 0.7 else log_uniform(rng, 0.55, 1.4)
    return Camera(aim @ glance, position_m, focal)


def across_table_camera(rng: Rng) -> Camera:
    """Level enough to see the objects at the origin and the face of someone behind them."""
    aim = turn(0, -math.radians(rng.uniform(6, 9))) @ _LEVEL
    return Camera(aim, np.array([0, -rng.uniform(1.2, 1.4), rng.uniform(0.48, 0.55)]), 0.78)


def room_camera(rng: Rng) -> Camera:
    """A camera above the origin that looks about along y: held, on a low robot, or under the ceiling."""
    mount = rng.random()
    if mount < 0.72:
        height_m, pitch_deg = rng.uniform(0.9, 1.7), rng.normal(9, 7)
    elif mount < 0.9:
        height_m, pitch_deg = rng.uniform(0.08, 0.9), rng.normal(-5, 8)
    else:
        height_m, pitch_deg = rng.uniform(2.1, 3.3), rng.triangular(15, 25, 90)
    yaw = pick(rng, (rng.normal(0, 0.15), rng.uniform(-0.8, 0.8), rng.uniform(-0.8, 0.8)))
    roll = rng.normal(0, pick(rng, (0.02, 0.02, 0.08)))
    focal = rng.uniform(0.72, 0.95) if rng.random() < 0.7 else log_uniform(rng, 0.45, 1.1)
    rotation = turn(2, yaw) @ turn(0, -math.radians(pitch_deg)) @ _LEVEL @ turn(2, roll)
    return Camera(rotation, np.array([0, 0, height_m]), focal)
