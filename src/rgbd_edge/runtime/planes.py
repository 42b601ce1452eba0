"""Flat surfaces in depth, and which of them is the floor or the table."""

import math
from dataclasses import dataclass, replace

import cv2
import numpy as np

from rgbd_edge.core.frame import Frame
from rgbd_edge.runtime.masks.crops import known_depth

MAX_PITCH_DEG = 75  # any steeper, and a floor looks just like a wall ahead
MAX_ROLL_DEG = 35

_SAMPLES = 5000
_TRIALS = 150
_MAX_PLANES = 8
_MIN_SHARE, _FIRM_SHARE = 0.012, 0.03  # of the image
_THICKNESS_M, _THICKNESS_PER_M = 0.002, 0.005
_FACING = math.cos(math.radians(30))  # how well a sample's own slope must agree with a plane's
_PARALLEL, _SQUARE = math.cos(math.radians(7)), math.sin(math.radians(7))


@dataclass(frozen=True, eq=False)
class Plane:
    """In the camera's optical frame.

    Attributes:
        normal: (3,) of length one, toward the camera's side.
        distance_m: From the camera, so that `points_m @ normal + distance_m` is a height above the plane.
        points_m: (k, 3) the samples that lie on it.
        share: How much of the image it fills.
    """

    normal: np.ndarray
    distance_m: float
    points_m: np.ndarray
    share: float

    @property
    def pitch_deg(self) -> float:
        """How far the camera looks down, if this is the floor."""
        return math.degrees(math.asin(np.clip(-self.normal[2], -1, 1)))

    @property
    def roll_deg(self) -> float:
        return math.degrees(math.atan2(-self.normal[0], -self.normal[1]))


def find_floor(frame: Frame) -> Plane | None:
    """The lowest level plane, if enough of it or of a parallel one is in view to fix its tilt."""
    planes = level_planes(frame)
    firm = next((one for one in planes if one.share >= _FIRM_SHARE), None)
    if firm is None:
        return None
    return replace(
        planes[0], normal=firm.normal, distance_m=-float(np.mean(planes[0].points_m @ firm.normal))
    )


def level_planes(frame: Frame, up: np.ndarray | None = None) -> list[Plane]:
    """The floor, tables and shelves in view, lowest first. `up` is a direction in the optical frame.

    Without it, the camera is taken to be roughly upright, and level is what most surfaces are parallel or
    square to.
    """
    planes = _planes(frame)
    if up is None:
        upright = [
            one for one in planes if abs(one.pitch_deg) < MAX_PITCH_DEG and abs(one.roll_deg) < MAX_ROLL_DEG
        ]
        if not upright:
            return []
        up = max(upright, key=lambda one: _support(one, planes)).normal
    level = [one for one in planes if one.normal @ up > _PARALLEL]
    return sorted(level, key=lambda one: float(np.mean(one.points_m @ up)))


def _support(plane: Plane, planes: list[Plane]) -> float:
    agreement = [(float(plane.normal @ other.normal), len(other.points_m)) for other in planes]
    square = sum(count for cosine, count in agreement if abs(cosine) < _SQUARE)
    return (
        len(plane.points_m) / 10
        + square / 2
        + sum(count for cosine, count in agreement if cosine > _PARALLEL)
    )


def _planes(frame: Frame) -> list[Plane]:
    """Take out the largest plane that a sample's own slope suggests, again and again."""
    points_m, normals, count = _surface_samples(frame)
    least = max(12, _MIN_SHARE * count)
    rng, planes = np.random.default_rng(0), []
    for _ in range(_MAX_PLANES):
        if len(points_m) < least:
            break
        thickness_m = _THICKNESS_M + _THICKNESS_PER_M * points_m[:, 2]
        tried = rng.integers(len(points_m), size=_TRIALS)
        some_m, slopes = points_m[::4], normals[tried]
        off_m = np.abs(some_m @ slopes.T - (points_m[tried] * slopes).sum(axis=1))
        votes = ((off_m < 2 * thickness_m[::4, None]) & (normals[::4] @ slopes.T > _FACING)).sum(axis=0)
        best = tried[votes.argmax()]
        normal, distance_m = normals[best], -float(points_m[best] @ normals[best])
        for slack in (2, 2, 2, 1.5, 1, 1):
            off = np.abs(points_m @ normal + distance_m) / thickness_m
            on = (off < slack) & (normals @ normal > _FACING)
            if on.sum() < 3:
                break
            normal, distance_m = _fitted(points_m[on])
        if on.sum() >= least:
            planes.append(Plane(normal, distance_m, points_m[on], on.sum() / count))
        rest = (off > 2) | (normals @ normal < _FACING)
        points_m, normals = points_m[rest], normals[rest]
    return planes


def _fitted(points_m: np.ndarray) -> tuple[np.ndarray, float]:
    """By least squares in inverse depth, in which a plane is linear and a sensor's noise is even."""
    rays = points_m / points_m[:, 2:]
    slope = np.linalg.lstsq(rays.T @ rays, rays.T @ (1 / points_m[:, 2]), rcond=None)[0]
    distance_m = 1 / float(np.linalg.norm(slope))
    return -slope * distance_m, distance_m


def _surface_samples(frame: Frame) -> tuple[np.ndarray, np.ndarray, int]:
    """Points on a grid over the image, their normals, and the size of the whole grid."""
    if frame.depth is None or frame.intrinsics is None:
        return np.empty((0, 3)), np.empty((0, 3)), 1
    step = max(1, round(math.sqrt(frame.depth.size / _SAMPLES)))
    depth_m = known_depth(frame.depth[step // 2 :: step, step // 2 :: step])
    pixels = np.indices(depth_m.shape)[::-1].reshape(2, -1).T * step + step // 2
    rays = np.insert(frame.intrinsics.rays(pixels), 2, 1, axis=1).reshape(*depth_m.shape, 3)
    points_m = rays * np.where(depth_m < np.inf, depth_m, np.nan)[..., None]
    # Slopes are taken over a few samples, which a step in the sensor's disparity does not upset.
    known = np.isfinite(points_m[..., :1] + points_m[..., 2:]).astype(np.float32)
    smooth = cv2.blur(np.dstack([np.nan_to_num(points_m) * known, known]), (3, 3))
    with np.errstate(all="ignore"):
        smooth = np.pad(smooth[..., :3] / smooth[..., 3:], ((1, 1), (1, 1), (0, 0)), "edge")
        normals = np.cross(smooth[2:, 1:-1] - smooth[:-2, 1:-1], smooth[1:-1, 2:] - smooth[1:-1, :-2])
        normals /= np.linalg.norm(normals, axis=2, keepdims=True)
    usable = np.isfinite(normals[..., 0]) & (known[..., 0] > 0)
    return points_m[usable], normals[usable], depth_m.size
