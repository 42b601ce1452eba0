"""The triangle meshes that everything is made of, and bodies put together from them."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cache, cached_property
from itertools import pairwise

import numpy as np

from rgbd_edge.capture.simulation.chance import Rng
from rgbd_edge.capture.simulation.materials import PRINT_PANELS, Material

Triple = Sequence[float] | np.ndarray
ORIGIN, SAME = np.zeros(3), np.eye(3)
_SIDE_AXES = ((2, 1), (0, 2), (0, 1))  # across and up each side of a cuboid


def turn(axis: int, angle_rad: float) -> np.ndarray:
    """The rotation about the x (0), y (1) or z (2) axis."""
    i, j = (axis + 1) % 3, (axis + 2) % 3
    matrix = SAME.copy()
    matrix[i, i] = matrix[j, j] = math.cos(angle_rad)
    matrix[j, i] = math.sin(angle_rad)
    matrix[i, j] = -matrix[j, i]
    return matrix


def swing(start: Triple, end: Triple) -> np.ndarray:
    """The smallest rotation that takes one direction to another."""
    a, b = np.divide(start, math.hypot(*start)), np.divide(end, math.hypot(*end))
    skew = np.outer(b, a) - np.outer(a, b)
    return SAME + skew + skew @ skew / max(1 + a @ b, 1e-9)


@dataclass(frozen=True, eq=False)
class Part:
    """A surface of one material. It is shaded smoothly wherever its triangles share vertices.

    Attributes:
        faces: (n, 3) indices into `vertices_m`, counterclockwise as seen from outside.
        uv: (n, 3, 2) where each corner lies in the material's picture, which repeats beyond 0 to 1.
    """

    material: Material
    vertices_m: np.ndarray
    faces: np.ndarray
    uv: np.ndarray

    def moved(self, axes: np.ndarray, shift_m: Triple = ORIGIN) -> "Part":
        """Turned or stretched about the origin, but never mirrored, then shifted."""
        return Part(self.material, self.vertices_m @ axes.T + shift_m, self.faces, self.uv)


@dataclass(frozen=True, eq=False)
class Body:
    """One thing in the world.

    Attributes:
        kind: Indexes KINDS. Furniture and walls have none.
        axes: Its own x, y and z as columns. People and furniture face their negative y.
        crowd: It is many small objects, which get one ignored box.
        shell: It is a floor, wall or ceiling, which casts no shadow and is no furniture.
    """

    parts: tuple[Part, ...]
    kind: int | None = None
    axes: np.ndarray = field(default_factory=SAME.copy)
    crowd: bool = False
    shell: bool = False

    @classmethod
    def of(cls, parts: list[Part], kind: int | None = None) -> "Body":
        return cls(tuple(parts), kind)

    @cached_property
    def vertices_m(self) -> np.ndarray:
        return np.concatenate([part.vertices_m for part in self.parts])

    def moved(self, rotation: np.ndarray, shift_m: Triple = ORIGIN) -> "Body":
        """Turned about the world's origin, then shifted."""
        parts = tuple(part.moved(rotation, shift_m) for part in self.parts)
        return replace(self, parts=parts, axes=rotation @ self.axes)

    def resting(self, rotation: np.ndarray) -> "Body":
        """Turned, then centered on the origin with its lowest point at z = 0."""
        points = rotation @ self.vertices_m.T
        low, high = points.min(1), points.max(1)
        return self.moved(rotation, -np.array([*(low + high)[:2] / 2, low[2]]))


def vertex_normals(vertices_m: np.ndarray, faces: np.ndarray) -> np.ndarray:
    """Unit normals (3, vertices) of `vertices_m` (3, vertices) and `faces` (3, triangles)."""
    a, b, c = (vertices_m.take(corner, 1) for corner in faces)
    sums = np.array(
        [
            sum(np.bincount(corner, row, vertices_m.shape[1]) for corner in faces)
            for row in cross(b - a, c - a)
        ]
    )
    return sums / (np.sqrt((sums * sums).sum(0)) + 1e-20)


def cross(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    """For vectors in columns, on which it is several times as fast as NumPy's."""
    return np.array([a[1] * b[2] - a[2] * b[1], a[2] * b[0] - a[0] * b[2], a[0] * b[1] - a[1] * b[0]])


@cache
def _grid(rows: int, columns: int) -> np.ndarray:
    """The triangles between rows of vertices."""
    first = (np.arange(rows - 1)[:, None] * columns + np.arange(columns - 1)).reshape(-1, 1, 1)
    return (first + np.array([[0, 1, columns + 1], [0, columns + 1, columns]])).reshape(-1, 3)


@cache
def _cube(cuts: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Vertices from -1 to 1, faces, and uv as (axis, faces, 3, 2). Sides that are cut share their rims."""
    uv = np.stack(np.meshgrid(*[np.linspace(0, 1, cuts + 1)] * 2), 2).reshape(-1, 2)
    vertices: list[np.ndarray] = []
    faces, corners = [], []
    for axis, (across, up) in enumerate(_SIDE_AXES):
        for side in (-1, 1):
            points = np.outer(2 * uv[:, 0] - 1, SAME[across]) + np.outer(2 * uv[:, 1] - 1, SAME[up])
            outward = np.cross(SAME[across], SAME[up])[axis] == side
            grid = _grid(cuts + 1, cuts + 1)[:, :: 1 if outward else -1]
            faces.append(grid + len(vertices) * len(uv))
            vertices.append(points + side * SAME[axis])
            corners.append(uv[grid] * (1, -1) + (0, 1))
    points, index = np.concatenate(vertices), np.arange(6 * len(uv))
    if cuts > 1:
        points, index = np.unique(points.round(6), axis=0, return_inverse=True)
    return points, index.ravel()[np.concatenate(faces)], np.reshape(corners, (3, -1, 3, 2))


def _wrapped(material: Material, size_m: Triple, uv: np.ndarray) -> np.ndarray:
    """A grain keeps its scale on each side of a cuboid, and a print has a panel for each."""
    sides_m = [(size_m[across], size_m[up]) for across, up in _SIDE_AXES]
    if material.tile_m and not material.palette:
        return (uv * (np.array(sides_m)[:, None, None] / material.tile_m)).reshape(-1, 3, 2)
    uv = uv * 0.998 + 0.001
    for axis, (width_m, height_m) in enumerate(sides_m if material.palette else ()):
        if height_m > 2.2 * width_m:
            uv[axis] = uv[axis, ..., ::-1].copy()
        strip = max(width_m, height_m) > 2.2 * min(width_m, height_m)
        top, bottom = PRINT_PANELS[2 * strip + (axis == 2 if strip else axis != 1)]
        uv[axis, ..., 1] = top + uv[axis, ..., 1] * (bottom - top)
    return uv.reshape(-1, 3, 2)


def cuboid(material: Material, size_m: Triple, center_m: Triple = ORIGIN) -> Part:
    vertices, faces, uv = _cube(1)
    return Part(material, vertices * size_m / 2 + center_m, faces, _wrapped(material, size_m, uv))


def cushion(
    rng: Rng,
    material: Material,
    size_m: Triple,
    center_m: Triple = ORIGIN,
    squareness: float = 5.0,
    lumps: float = 0.025,
) -> Part:
    """A soft cuboid. A `squareness` of 2 is an ellipsoid, and `lumps` are a share of its size."""
    vertices, faces, uv = _cube(4)
    vertices = vertices / (np.abs(vertices) ** squareness).sum(1, keepdims=True) ** (1 / squareness)
    vertices += np.sin(vertices @ rng.normal(0, 2.2, (3, 3)) + rng.uniform(0, 6, 3)) * (1.5 * lumps)
    vertices += rng.normal(0, lumps / 2, vertices.shape)
    return Part(material, vertices * size_m / 2 + center_m, faces, _wrapped(material, size_m, uv))


@cache
def _tube(rings: int, around: int) -> tuple[np.ndarray, np.ndarray]:
    rows, columns = np.divmod(_grid(rings, around + 1), around + 1)
    return rows * around + columns % around, np.stack([columns / around, 1 - rows / (rings - 1)], 2)


def tube(material: Material, rings_m: np.ndarray) -> Part:
    """The skin over (rings, points, 3), which run from the bottom up and counterclockwise from above."""
    faces, uv = _tube(*rings_m.shape[:2])
    return Part(material, rings_m.reshape(-1, 3), faces, uv)


@cache
def circle(points: int) -> np.ndarray:
    angles = np.arange(points) * (2 * math.pi / points)
    return np.c_[np.cos(angles), np.sin(angles), np.zeros(points)]


def lathe(material: Material, *profile: tuple[float, float], bulge: float = 0.0, around: int = 24) -> Part:
    """A surface of revolution about z.

    Args:
        profile: (radius, z) points in meters, from the bottom up the outside and down the inside.
        bulge: How far each stretch of the profile curves: 0 is a cone, 1 a slice of a sphere.
    """
    rings: list[tuple[float, float]] = []
    faces = []
    for (r0, z0), (r1, z1) in pairwise(profile):
        steps = around // 3 if bulge and z0 != z1 else 1
        faces.append(_tube(steps + 1, around)[0] + len(rings) * around)
        for share in ((1 - math.cos(math.pi * step / steps)) / 2 for step in range(steps + 1)):
            square = r0**2 * (1 - share) + r1**2 * share + bulge * share * (1 - share) * (z1 - z0) ** 2
            rings.append((math.sqrt(square), z0 + (z1 - z0) * share))
    radii, heights = np.array(rings).T
    vertices = radii[:, None, None] * circle(around)
    vertices[..., 2] = heights[:, None]
    vertices, corners = vertices.reshape(-1, 3), np.concatenate(faces)
    # The picture goes half way around and back, which leaves no seam, and lies flat on level faces.
    turned = np.abs(np.arange(len(vertices)) % around * (2 / around) - 1)
    uv = np.c_[turned, (heights.max() - vertices[:, 2]) / (np.ptp(heights) + 1e-9)][corners]
    level = (vertices[corners, 2] == vertices[corners[:, :1], 2]).all(1)
    uv[level] = vertices[corners[level], :2] / (2 * radii.max()) + 0.5
    uv = uv * 0.94 + 0.03
    return Part(material, vertices, corners, uv * (1, PRINT_PANELS[0][1]) if material.palette else uv)


def rod(material: Material, start_m: Triple, end_m: Triple, radius_m: float) -> Part:
    way = np.subtract(end_m, start_m)
    ring = circle(6) @ swing((0, 0, 1), way).T * radius_m + start_m
    return tube(material, np.array([ring, ring + way]))


def copies(part: Part, axes: np.ndarray, shifts_m: np.ndarray, uv_shifts: np.ndarray) -> Part:
    """Many of one part, each with its own (3, 3) axes, place, and place in the picture."""
    vertices = part.vertices_m @ axes.transpose(0, 2, 1) + shifts_m[:, None]
    faces = part.faces + np.arange(len(axes))[:, None, None] * len(part.vertices_m)
    uv = part.uv + uv_shifts[:, None, None]
    return Part(part.material, vertices.reshape(-1, 3), faces.reshape(-1, 3), uv.reshape(-1, 3, 2))
