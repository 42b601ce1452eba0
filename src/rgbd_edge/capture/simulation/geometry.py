"""The two solids that everything is made of, and bodies put together from them."""

import math
from dataclasses import dataclass, field
from itertools import product

import numpy as np

from rgbd_edge.capture.simulation.materials import Material

CORNERS = np.array(list(product((-1.0, 1.0), repeat=3)))
_ANGLES = np.linspace(0, 2 * np.pi, 12, endpoint=False)
_CIRCLE = np.stack([np.cos(_ANGLES), np.sin(_ANGLES), np.zeros(12)], 1) / math.cos(np.pi / 12)


def turn(axis: int, angle_rad: float) -> np.ndarray:
    """The rotation about the x (0), y (1) or z (2) axis."""
    i, j = (axis + 1) % 3, (axis + 2) % 3
    matrix = np.eye(3)
    matrix[i, i] = matrix[j, j] = math.cos(angle_rad)
    matrix[j, i] = math.sin(angle_rad)
    matrix[i, j] = -matrix[j, i]
    return matrix


@dataclass(frozen=True, eq=False)
class Part:
    """A cuboid of half sides `half_m`, or, with a `profile`, a surface of revolution about z.

    Attributes:
        profile: (radius, z) points in meters, from the bottom up the outside and down the inside.
        bulge: How far each stretch of the profile curves: 0 is a cone, 1 a slice of a sphere.
        halved: Keep only the side of positive x, as for a handle.
        axes: Takes the part's axes to its body's; it may stretch a surface of revolution.
    """

    material: Material
    center_m: np.ndarray
    half_m: np.ndarray = field(default_factory=lambda: np.zeros(3))
    profile: tuple[tuple[float, float], ...] = ()
    bulge: float = 0.0
    halved: bool = False
    axes: np.ndarray = field(default_factory=lambda: np.eye(3))

    def hull_m(self) -> np.ndarray:
        """Points whose convex hull holds the part."""
        if not self.profile:
            return (CORNERS * self.half_m) @ self.axes.T + self.center_m
        rings = np.array(self.profile)
        if self.bulge:
            between = np.linspace(rings[:-1], rings[1:], 7)
            share = np.linspace(0, 1, 7)[:, None]
            squares = rings[:-1, 0] ** 2 * (1 - share) + rings[1:, 0] ** 2 * share
            swell = self.bulge * share * (1 - share) * np.diff(rings[:, 1]) ** 2
            between[..., 0] = np.sqrt(squares + swell) * 1.02
            rings = between.reshape(-1, 2)
        points = rings[:, :1, None] * _CIRCLE
        points[..., 2] = rings[:, 1:]
        return points.reshape(-1, 3) @ self.axes.T + self.center_m


@dataclass(frozen=True, eq=False)
class Body:
    """A rigid thing in the world. `kind` indexes KINDS; furniture and walls have none."""

    parts: tuple[Part, ...]
    hull_m: np.ndarray
    kind: int | None = None

    @classmethod
    def of(cls, parts: list[Part], kind: int | None = None) -> "Body":
        return cls(tuple(parts), np.concatenate([part.hull_m() for part in parts]), kind)

    def moved(self, rotation: np.ndarray, shift_m: np.ndarray) -> "Body":
        """Turned about the world's origin, then shifted."""
        parts = tuple(
            Part(
                p.material,
                rotation @ p.center_m + shift_m,
                p.half_m,
                p.profile,
                p.bulge,
                p.halved,
                rotation @ p.axes,
            )
            for p in self.parts
        )
        return Body(parts, self.hull_m @ rotation.T + shift_m, self.kind)

    def resting(self, rotation: np.ndarray) -> "Body":
        """Turned, then centered on the origin with its lowest point at z = 0."""
        points = self.hull_m @ rotation.T
        low, high = points.min(0), points.max(0)
        return self.moved(rotation, -np.array([*(low + high)[:2] / 2, low[2]]))


def cuboid(material: Material, size_m: tuple[float, ...], center_m: tuple[float, ...] = (0, 0, 0)) -> Part:
    return Part(material, np.array(center_m, float), np.array(size_m) / 2)
