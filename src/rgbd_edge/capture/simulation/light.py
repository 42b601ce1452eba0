"""Lamps, the shading they give a surface, and the shadows they cast."""

import math
from dataclasses import dataclass

import cv2
import numpy as np

from rgbd_edge.capture.simulation.camera import Camera
from rgbd_edge.capture.simulation.chance import Rng, log_uniform, smooth_noise, speckle
from rgbd_edge.capture.simulation.geometry import swing
from rgbd_edge.capture.simulation.raster import rasterize
from rgbd_edge.capture.simulation.render import Surfaces, World, pixel_grid

_LAMP_AWAY_M = 50.0
_WRAP = 0.25  # Light reaches a little past the terminator, as it does from wide lamps and bright walls.


@dataclass(frozen=True, eq=False)
class _View:
    """Each pixel's unit ray and its offset from the camera, as (3, H, W) in the world's axes."""

    camera: Camera
    rays: np.ndarray
    offsets_m: np.ndarray
    normals: np.ndarray
    range_m: float  # to most of what is in view


def _dot(vector: np.ndarray, image: np.ndarray) -> np.ndarray:
    x, y, z = vector.tolist()
    return x * image[0] + y * image[1] + z * image[2]


def _direction(azimuth: float, elevation: float) -> np.ndarray:
    flat = math.cos(elevation)
    return np.array([math.cos(azimuth) * flat, math.sin(azimuth) * flat, math.sin(elevation)])


def illuminate(rng: Rng, world: World, surfaces: Surfaces, camera: Camera, harsh: bool) -> np.ndarray:
    """Float RGB, in which a level surface in the open keeps about its albedo. Rooms have `harsh` light."""
    size = surfaces.nearness.shape[::-1]
    columns, rows = pixel_grid(size)
    unproject = np.linalg.inv(camera.projection(size)).tolist()
    rays = np.array([a * columns + (b * rows + c) for a, b, c in unproject])
    depth_m = 1 / np.maximum(surfaces.nearness, 0.05)
    range_m = min(float(np.median(depth_m[::8, ::8])), 5)
    view = _View(camera, rays / np.sqrt((rays * rays).sum(0)), rays * depth_m, surfaces.normals, range_m)

    behind_camera = math.atan2(-camera.rotation[1, 2], -camera.rotation[0, 2])
    key = _direction(rng.uniform(0, 2 * math.pi), rng.uniform(0.25 if harsh else 0.6, 1.45))
    fill = _direction(rng.normal(behind_camera, 1), rng.uniform(0.2, 1.2))
    key_strength, fill_strength = rng.uniform((0.3, 0.1), (1, 0.7)).tolist()
    ambient = log_uniform(rng, 0.3, 1.5) if harsh else log_uniform(rng, 0.5, 2)
    level = float((key[2] + _WRAP) * key_strength + (fill[2] + _WRAP) * fill_strength + ambient)

    key_reach = 1 - _shadow(rng, world, view, key, log_uniform(rng, 0.006, 0.04), 160) * rng.uniform(0.3, 1)
    keyed = np.maximum(_dot(key, view.normals) + _WRAP, 0) * key_reach * key_strength
    rest = np.maximum(_dot(fill, view.normals) + _WRAP, 0) * fill_strength + ambient
    covered = _shadow(rng, world, view, np.array([0, 0, 1.0]), rng.uniform(0.015, 0.04), 96)
    rest *= 1 - covered * rng.uniform(0.15, 0.6 if harsh else 0.45)
    if harsh:
        rest += _pool_of_light(rng, view)
    gain = _unevenness(rng, surfaces.nearness, range_m, harsh) / level
    shine = _highlight(view, key) * key_reach * key_strength + _highlight(view, fill) * fill_strength
    shine *= surfaces.finish("gloss") * rng.uniform(80, 220)

    glow, warmth = surfaces.finish("glow"), rng.normal(0.02, 0.1 if harsh else 0.04)
    gain *= glow == 0
    shade = cv2.merge([(keyed * tint + rest) * gain + glow for tint in (1 + warmth, 1, 1 - warmth)])
    return surfaces.albedo * shade + cv2.merge([shine] * 3)


def _highlight(view: _View, lamp: np.ndarray) -> np.ndarray:
    facing = _dot(lamp, view.normals) - (view.rays * view.normals).sum(0)
    cosine = facing / np.sqrt(2.0001 - 2 * _dot(lamp, view.rays))
    return np.exp(35 * (np.clip(cosine, 0.5, 1) - 1))


def _pool_of_light(rng: Rng, view: _View) -> np.ndarray:
    """From a lamp that stands in the room."""
    lamp_m = view.camera.rotation @ (rng.uniform((-0.7, -0.4, 0.2), (0.7, 0, 1)) * view.range_m)
    towards_m = lamp_m.astype(np.float32)[:, None, None] - view.offsets_m
    squares = (towards_m * towards_m).sum(0) + 1e-4
    facing = np.maximum((towards_m * view.normals).sum(0) / np.sqrt(squares) + _WRAP, 0)
    return facing * log_uniform(rng, 0.2, 2.5) / (1 + squares / rng.uniform(0.6, 3))


def _shadow(
    rng: Rng, world: World, view: _View, lamp: np.ndarray, softness: float, side_px: int
) -> np.ndarray:
    """The share of a far lamp that each pixel cannot see. `softness` is a share of the view's range."""
    eye_m = view.camera.position_m
    lamp_m = eye_m + view.camera.rotation[:, 2] * view.range_m + lamp * _LAMP_AWAY_M
    lamp_view = Camera(swing((0, 0, -1), -lamp) * (1, -1, -1), lamp_m, _LAMP_AWAY_M / (2.2 * view.range_m))
    project = lamp_view.projection((side_px, side_px))
    points = project @ (world.vertices_m - lamp_m[:, None])
    blockers = rasterize(points, world.faces.compress(world.casts_shadow, 1), (side_px, side_px)).nearness
    # Lifted off its surface, a point is not shaded by that surface.
    blur_px = softness * side_px / 2.2
    lifted_m = view.offsets_m + view.normals * ((0.6 * softness + 1.6 / side_px) * view.range_m)
    starts = (project @ (eye_m - lamp_m)).tolist()
    x, y, z = (_dot(row, lifted_m) + start for row, start in zip(project, starts, strict=True))
    nearness, size = 1 / z, z.shape[::-1]
    x, y, hidden = x * nearness, y * nearness, np.zeros_like(z)
    dx, dy = (np.clip(speckle(rng, size, size[0]), -1.5, 1.5) * (0.6 * blur_px) for _ in "xy")
    for across, down in ((dx, dy), (-dx, -dy), (dy, -dx), (-dy, dx)):
        hidden += cv2.remap(blockers, x + across, y + down, cv2.INTER_NEAREST) > nearness
    return cv2.GaussianBlur(hidden / 4, (0, 0), size[0] / 300)


def _unevenness(rng: Rng, nearness: np.ndarray, range_m: float, harsh: bool) -> np.ndarray:
    """A gain per pixel: patchy light that fades with distance."""
    height, width = nearness.shape
    small = (40, 30)
    around = cv2.GaussianBlur(cv2.resize(nearness, small, interpolation=cv2.INTER_AREA), (0, 0), 4)
    patches = smooth_noise(rng, (3, 3), small) * rng.uniform(0.02, 0.3 if harsh else 0.13)
    patches += smooth_noise(rng, (9, 7), small) * rng.uniform(0, 0.1 if harsh else 0.035)
    falloff = np.clip(around * range_m, 0.15, 1.3) ** rng.uniform(-0.3 if harsh else 0, 0.35)
    return cv2.resize(np.exp(patches) * falloff, (width, height))
