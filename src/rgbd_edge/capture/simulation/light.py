"""Lamps, the shading they give a surface, and the shadows they cast."""

import math
from dataclasses import dataclass

import cv2
import numpy as np

from rgbd_edge.capture.simulation.camera import Camera
from rgbd_edge.capture.simulation.chance import Rng, log_uniform, smooth_noise
from rgbd_edge.capture.simulation.geometry import Body

HEADROOM = 1.3  # Colors are stored this much darker, so that bright ones survive until exposure.


@dataclass(frozen=True, eq=False)
class Light:
    """`directions` point towards the lamps. `room_gain` dims or brightens the background."""

    directions: np.ndarray
    strengths: np.ndarray
    ambient: float
    room_gain: float

    def shade(self, normals: np.ndarray) -> np.ndarray:
        """The brightness for unit normals (..., 3), where a level surface gets 1 / HEADROOM."""
        # Light wraps a little past the terminator, as it does from wide lamps and bright walls.
        lit = np.maximum(normals @ self.directions.T + 0.25, 0) @ self.strengths
        level = (self.directions[:, 2] + 0.25) @ self.strengths
        return (lit + self.ambient) / ((level + self.ambient) * HEADROOM)


def draw_light(rng: Rng) -> Light:
    azimuth = np.array([rng.uniform(0, 2 * math.pi), rng.normal(-math.pi / 2, 1)])
    elevation = rng.uniform((0.6, 0.3), (1.45, 1.2))
    directions = np.c_[
        np.cos(azimuth) * np.cos(elevation), np.sin(azimuth) * np.cos(elevation), np.sin(elevation)
    ]
    strengths = rng.uniform((0.3, 0.1), (1, 0.7))
    return Light(
        directions.astype(np.float32),
        strengths.astype(np.float32),
        log_uniform(rng, 0.4, 1.8),
        rng.uniform(0.6, 1.25),
    )


def illumination(
    rng: Rng, light: Light, camera: Camera, objects: list[Body], nearness: np.ndarray, ground: np.ndarray
) -> np.ndarray:
    """A gain per pixel: shadows on the `ground` mask, dark creases, and uneven light over it all."""
    height, width = nearness.shape
    small = (160, max(1, round(160 * height / width)))
    projection = camera.projection(small)

    def shadow(direction: np.ndarray, below_m: float, blur_px: float) -> np.ndarray:
        mask = np.zeros(small[::-1], np.uint8)
        for body in objects:
            points = body.hull_m[body.hull_m[:, 2] < below_m]
            points = points - points[:, 2:] * (direction / direction[2])
            pixels = (points - camera.position_m) @ projection.T
            if len(pixels) and pixels[:, 2].min() > 0.05:
                outline = cv2.convexHull((pixels[:, :2] / pixels[:, 2:] * 8).astype(np.int32))
                cv2.fillConvexPoly(mask, outline, 255, cv2.LINE_8, 3)
        return cv2.GaussianBlur(mask.astype(np.float32) / 255, (0, 0), blur_px)

    up = np.array([0, 0, 1.0])
    floor = 1 - shadow(up, 0.02, rng.uniform(0.6, 1.5)) * rng.uniform(0.2, 0.7)
    floor *= 1 - shadow(up, 1, rng.uniform(2, 5)) * rng.uniform(0.1, 0.45)
    total = float(light.strengths.sum()) + light.ambient
    for direction, strength in zip(light.directions, light.strengths.tolist(), strict=True):
        floor *= 1 - shadow(direction, 1, log_uniform(rng, 0.7, 5)) * (
            strength / total * rng.uniform(0.2, 1.1)
        )

    # Nearness is linear across a plane, so only creases and what lies behind an edge fall below its blur.
    near = cv2.resize(nearness, small, interpolation=cv2.INTER_AREA)
    around = cv2.GaussianBlur(near, (0, 0), rng.uniform(1.5, 4), borderType=cv2.BORDER_REPLICATE)
    behind = cv2.resize(around, (width, height)) / (nearness + 1e-3) - 1
    gain = 1 - np.clip(behind * rng.uniform(4, 20), 0, log_uniform(rng, 0.02, 0.25))
    cv2.copyTo(cv2.resize(floor, (width, height)), ground.view(np.uint8), gain)

    uneven = smooth_noise(rng, (3, 3), small) * rng.uniform(0.02, 0.13)
    uneven += smooth_noise(rng, (9, 7), small) * rng.uniform(0, 0.035)
    falloff = np.clip(around * float(np.linalg.norm(camera.position_m)), 0.15, 1.3) ** rng.uniform(0, 0.45)
    return gain * cv2.resize(np.exp(uneven) * falloff, (width, height))
