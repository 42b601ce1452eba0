"""What a camera sees of bodies in each pixel, before any light falls on them."""

import math
from dataclasses import dataclass

import cv2
import numpy as np

from rgbd_edge.capture.simulation.camera import Camera
from rgbd_edge.capture.simulation.geometry import Body, cross, vertex_normals
from rgbd_edge.capture.simulation.materials import Material
from rgbd_edge.capture.simulation.raster import rasterize

_VOID = Material((70, 70, 70), 0, glow=1)  # where a ray meets nothing


class World:
    """The triangles of all bodies, in arrays whose last axis runs over vertices or over triangles."""

    def __init__(self, bodies: list[Body]) -> None:
        parts = [part for body in bodies for part in body.parts]
        counts = [len(part.faces) for part in parts]
        firsts = np.cumsum([0, *(len(part.vertices_m) for part in parts[:-1])])
        self.materials = list(dict.fromkeys([_VOID, *(part.material for part in parts)]))
        numbers = {material: number for number, material in enumerate(self.materials)}
        self.body_count = len(bodies)
        self.vertices_m = np.concatenate([part.vertices_m for part in parts]).T.copy()
        self.faces = np.concatenate([part.faces for part in parts]).T.copy() + np.repeat(firsts, counts)
        self.uv = np.concatenate([part.uv for part in parts], dtype=np.float32)
        self.normals = vertex_normals(self.vertices_m, self.faces)
        self.material_ids = np.repeat([numbers[part.material] for part in parts], counts)
        self.owners = np.repeat([n for n, body in enumerate(bodies) for _ in body.parts], counts)
        self.clear = np.array([material.opacity < 1 for material in self.materials])[self.material_ids]
        self.casts_shadow = ~np.array([body.shell for body in bodies])[self.owners] & ~self.clear


@dataclass(frozen=True, eq=False)
class Surfaces:
    """Images of what is nearest to the camera.

    Attributes:
        nearness: 1 / meters, and 0 where there is nothing.
        owners: The index of the body, and -1 where there is nothing.
        normals: (3, H, W) unit vectors in the world's axes.
        whole_px: For each body, the pixels of all its sides that face the camera, hidden or not.
    """

    nearness: np.ndarray
    owners: np.ndarray
    normals: np.ndarray
    albedo: np.ndarray
    whole_px: np.ndarray
    materials: list[Material]
    material_ids: np.ndarray

    def finish(self, name: str) -> np.ndarray:
        """An image of one of the numbers of `Material`."""
        return np.array([getattr(one, name) for one in self.materials], np.float32).take(self.material_ids)


def look(world: World, camera: Camera, size_px: tuple[int, int], through_glass: bool = False) -> Surfaces:
    chosen = np.flatnonzero(~(world.clear & through_glass))
    points = camera.projection(size_px) @ (world.vertices_m - camera.position_m[:, None])
    raster = rasterize(points, world.faces.take(chosen, 1), size_px)
    drawn = chosen[raster.drawn]
    shows = np.zeros(len(drawn) + 1, bool)
    shows[raster.nearest] = shows[-1] = True
    visible, slots = np.flatnonzero(shows[:-1]), (shows.cumsum() - 1).take(raster.nearest)
    seen = drawn[visible]

    def per_pixel(values: np.ndarray, nothing: float) -> np.ndarray:
        return np.concatenate([values, np.array([nothing], values.dtype)]).take(slots)

    def blended(corners: np.ndarray) -> np.ndarray:
        """Values (3, seen) at the corners to an image of them divided by depth."""
        plane = (edges * corners[:, None]).sum(0).astype(np.float32)
        across, down, constant = (per_pixel(one, 0) for one in plane)
        return across * columns + down * rows + constant

    edges, faces, uv = raster.edges.take(visible, 2), world.faces.take(seen, 1), world.uv[seen].T
    columns, rows = pixel_grid(size_px)
    depth_m = 1 / np.maximum(raster.nearness, 1e-3)
    normals = np.array([blended(axis.take(faces)) for axis in world.normals])
    normals /= np.sqrt((normals * normals).sum(0)) + 1e-9
    material_ids = per_pixel(world.material_ids[seen], 0)

    a, b, c = (world.vertices_m.take(corner, 1) for corner in faces)
    (du1, du2), (dv1, dv2) = uv[:, 1:] - uv[:, :1]
    per_m = np.sqrt(np.abs(du1 * dv2 - du2 * dv1) / (np.linalg.norm(cross(b - a, c - a), axis=0) + 1e-12))
    per_px = per_pixel(per_m.astype(np.float32), 1) * depth_m / (camera.focal * size_px[0])
    albedo = _painted(
        world.materials, material_ids, blended(uv[0]) * depth_m, blended(uv[1]) * depth_m, per_px
    )
    whole_px = np.bincount(world.owners[drawn], raster.areas_px, world.body_count)
    owners = per_pixel(world.owners[seen].astype(np.int32), -1)
    return Surfaces(raster.nearness, owners, normals, albedo, whole_px, world.materials, material_ids)


def pixel_grid(size_px: tuple[int, int]) -> tuple[np.ndarray, np.ndarray]:
    """Columns and rows that broadcast to an image."""
    return np.arange(size_px[0], dtype=np.float32), np.arange(size_px[1], dtype=np.float32)[:, None]


def _painted(
    materials: list[Material], ids: np.ndarray, u: np.ndarray, v: np.ndarray, uv_per_px: np.ndarray
) -> np.ndarray:
    """Looks colors up in one atlas of the pictures that show, each shrunk against aliasing."""
    counts = np.bincount(ids.ravel(), minlength=len(materials))
    coarseness = np.bincount(ids.ravel(), np.log(uv_per_px + 1e-6).ravel(), len(materials))
    pictures, places, top = [], np.zeros((3, len(materials)), np.float32), 0
    for number in np.flatnonzero(counts):
        picture, shown_px = materials[number].picture(), math.exp(-coarseness[number] / counts[number])
        while math.sqrt(picture.size / 3) > max(1.6 * shown_px, 16):
            picture = cv2.resize(picture, None, fx=0.5, fy=0.5, interpolation=cv2.INTER_AREA)
        pictures.append(picture)
        places[:, number] = picture.shape[1] - 1, len(picture) - 1, top
        top += len(picture)
    atlas = np.zeros((top, max(picture.shape[1] for picture in pictures), 3), np.uint8)
    for picture, first in zip(pictures, places[2, counts > 0].astype(int), strict=True):
        atlas[first : first + len(picture), : picture.shape[1]] = picture
    width, height, tops = (one.take(ids) for one in places)
    return cv2.remap(atlas, (u - np.floor(u)) * width, (v - np.floor(v)) * height + tops, cv2.INTER_LINEAR)
