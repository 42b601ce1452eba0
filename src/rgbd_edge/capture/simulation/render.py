"""Casts rays at the parts of bodies, each only inside its own rectangle of the image."""

import math
from itertools import pairwise

import cv2
import numpy as np

from rgbd_edge.capture.simulation.camera import Camera
from rgbd_edge.capture.simulation.geometry import Body, Part
from rgbd_edge.capture.simulation.light import Light

NEAR_M = 0.05
Window = tuple[slice, slice]
_QUAD = np.array([[-1.0, -1, 1], [1, -1, 1], [1, 1, 1], [-1, 1, 1]])


class Canvas:
    """A depth buffer of `nearness` (1 / meters, 0 for nothing) with each pixel's `color` and `owner`."""

    def __init__(self, camera: Camera, light: Light, size_px: tuple[int, int]) -> None:
        self._width, self._height = width, height = size_px
        self._eye, self._light = camera.position_m, light
        self._project = camera.projection(size_px)
        self._rays = np.linalg.inv(self._project)
        self._columns = np.arange(width, dtype=np.float32)
        self._rows = np.arange(height, dtype=np.float32)[:, None]
        self.nearness = np.zeros((height, width), np.float32)
        self.color = np.full((height, width, 3), 70, np.uint8)
        self.owner = np.zeros((height, width), np.int32)

    def draw(self, body: Body, owner: int, gain: float = 1.0) -> int:
        """Returns how many pixels the body would cover if nothing hid it."""
        if self._window((body.hull_m - self._eye) @ self._project.T) is None:
            return 0
        self._covered = np.zeros(self.owner.shape, bool)
        for part in body.parts:
            (self._lathe if part.profile else self._cuboid)(part, owner, gain)
        return int(np.count_nonzero(self._covered))

    def _window(self, points: np.ndarray, polygon: bool = False) -> Window | None:
        """The pixels around projected points. A polygon is cut where it passes behind the camera."""
        corners = points.tolist()
        ahead = [(x / z, y / z) for x, y, z in corners if z > NEAR_M]
        if not ahead:
            return None
        if len(ahead) < len(corners):
            if not polygon:
                return slice(0, self._height), slice(0, self._width)
            for (x0, y0, z0), (x1, y1, z1) in pairwise([*corners, corners[0]]):
                if (z0 > NEAR_M) != (z1 > NEAR_M):
                    share = (NEAR_M - z0) / (z1 - z0)
                    ahead.append(((x0 + (x1 - x0) * share) / NEAR_M, (y0 + (y1 - y0) * share) / NEAR_M))
        xs, ys = zip(*ahead, strict=True)
        left, top, right, bottom = min(xs), min(ys), max(xs), max(ys)
        columns = slice(max(math.ceil(left), 0), min(math.floor(right) + 1, self._width))
        rows = slice(max(math.ceil(top), 0), min(math.floor(bottom) + 1, self._height))
        return (rows, columns) if columns.start < columns.stop and rows.start < rows.stop else None

    def _linear(self, matrix: np.ndarray, window: Window) -> list[np.ndarray]:
        """Each row of `matrix` times (column, row, 1), over the window."""
        rows, columns = self._rows[window[0]], self._columns[window[1]]
        return [a * columns + (b * rows + c) for a, b, c in matrix.tolist()]

    def _claim(
        self, window: Window, nearness: np.ndarray, inside: np.ndarray, owner: int
    ) -> np.ndarray | None:
        self._covered[window] |= inside
        seen = inside & (nearness > self.nearness[window])
        if not seen.any():
            return None
        np.copyto(self.nearness[window], nearness, where=seen)
        np.copyto(self.owner[window], owner, where=seen)
        return seen

    def _cuboid(self, part: Part, owner: int, gain: float) -> None:
        offset, half = part.center_m - self._eye, part.half_m.tolist()
        edges = self._project @ (part.axes * part.half_m)
        center = self._project @ offset
        for axis, along in enumerate((offset @ part.axes).tolist()):
            if abs(along) <= half[axis] + 1e-4:
                continue
            side = -1 if along > 0 else 1
            i, j = ((2, 1), (0, 2), (0, 1))[axis]
            if half[j] > 2.2 * half[i]:
                i, j = j, i
            plane = np.array([edges[:, i], -edges[:, j], center + side * edges[:, axis]])
            window = self._window(_QUAD @ plane, polygon=True)
            if window is None:
                continue
            to_face = cv2.invert(plane)[1].T
            u, v, nearness = self._linear(to_face, window)
            seen = self._claim(window, nearness, np.maximum(np.abs(u), np.abs(v)) <= nearness, owner)
            if seen is None:
                continue
            shown_px = max(seen.shape)
            x, y, width, height = cv2.boundingRect(seen.view(np.uint8))
            seen = seen[y : y + height, x : x + width]
            x, y = x + window[1].start, y + window[0].start
            material, normal = part.material, side * part.axes[:, axis]
            picture = material.picture(axis, strip=half[i] > 2.2 * half[j])
            if material.palette:
                picture = _shrunk(picture, shown_px)
                reach = picture.shape[1] / 2, picture.shape[0] / 2
            else:
                reach = half[i] / material.tile_m * 256, half[j] / material.tile_m * 256
            shade = float(self._light.shade(normal)) * gain
            glare = material.gloss * 130 * self._highlight(normal, offset, 6)
            picture = cv2.convertScaleAbs(picture, None, shade * (1 - glare / 255), glare)
            if material.palette:  # The folds of a carton catch the light.
                corner = picture.shape[1] - 1, picture.shape[0] - 1
                cv2.rectangle(picture, (0, 0), corner, [(c * 0.6 + 70) * shade for c in material.color])
            to_picture = np.array([[reach[0], 0, reach[0] - 0.5], [0, reach[1], reach[1] - 0.5], [0, 0, 1]])
            warp = to_picture @ to_face @ np.array([[1, 0, x], [0, 1, y], [0, 0, 1]])
            flags = cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP
            border = cv2.BORDER_REPLICATE if material.palette else cv2.BORDER_WRAP
            color = cv2.warpPerspective(picture, warp, (width, height), None, flags, border)
            self._paint((slice(y, y + height), slice(x, x + width)), color, seen)

    def _highlight(self, normals: np.ndarray, offset_m: np.ndarray, sharpness: int) -> np.ndarray:
        halfway = self._light.directions - (offset_m / math.hypot(*offset_m)).astype(np.float32)
        halfway /= np.sqrt((halfway * halfway).sum(1, keepdims=True))
        return np.maximum(normals @ halfway.T, 0.3) ** (2 * sharpness) @ self._light.strengths

    def _paint(self, window: Window, color: np.ndarray, seen: np.ndarray) -> None:
        cv2.copyTo(color, seen.view(np.uint8), self.color[window])

    def _lathe(self, part: Part, owner: int, gain: float) -> None:
        window = self._window((part.hull_m() - self._eye) @ self._project.T)
        if window is None:
            return
        inverse = np.linalg.inv(part.axes)
        dx, dy, dz = self._linear(inverse @ self._rays, window)
        # Rays start level with the part, which keeps the quadratics accurate in float32.
        start_m = float(self._project[2] @ (part.center_m - self._eye))
        eye = (inverse @ (self._eye - part.center_m)).tolist()
        ox, oy, oz = (o + d * start_m for o, d in zip(eye, (dx, dy, dz), strict=True))
        dd, od, oo = dx * dx + dy * dy, ox * dx + oy * dy, ox * ox + oy * oy
        best, stretch = np.full(dx.shape, np.inf, np.float32), np.zeros(dx.shape, np.uint8)
        slopes = []
        with np.errstate(all="ignore"):
            for index, ((r0, z0), (r1, z1)) in enumerate(pairwise(np.array(part.profile).tolist())):
                if z0 == z1:
                    slopes.append((0.0, 1.0, 0.0, 1.0 if r1 > r0 else -1.0))
                    if (eye[2] > z0) != (r0 > r1):
                        continue
                    t = (z0 - oz) / dz
                    square = oo + t * (2 * od + t * dd)
                    hit = (square <= max(r0, r1) ** 2) & (square >= min(r0, r1) ** 2)
                else:
                    # radius^2 = a z^2 + 2 b z + c, met only from the side that faces out of the solid.
                    a = -part.bulge if part.bulge else ((r1 - r0) / (z1 - z0)) ** 2
                    b = ((r1 * r1 - r0 * r0) / (z1 - z0) - a * (z0 + z1)) / 2
                    c, outward = r0 * r0 - a * z0 * z0 - 2 * b * z0, 1.0 if z1 > z0 else -1.0
                    slopes.append((a, b, 1.0, outward))
                    lean = a * oz + b
                    qa, qb, qc = dd - a * dz * dz, od - lean * dz, oo - (lean + b) * oz - c
                    t = (-outward * np.sqrt(qb * qb - qa * qc) - qb) / qa
                    hit = np.abs(oz + t * dz - (z0 + z1) / 2) <= abs(z1 - z0) / 2
                hit &= (t < best) & (t > NEAR_M - start_m)
                if part.halved:
                    hit &= ox + t * dx > 0
                np.copyto(best, t, where=hit)
                stretch[hit] = index
        seen = self._claim(window, 1 / (best + start_m), best < np.inf, owner)
        if seen is None:
            return
        t = np.where(seen, best, 0)
        x, y, z = ox + t * dx, oy + t * dy, oz + t * dz
        a_, b_, round_, out = np.array(slopes, np.float32).T.take(stretch, 1)
        normals = cv2.merge([x * round_ * out, y * round_ * out, -(a_ * z + b_) * out])
        normals = normals.reshape(-1, 3) @ inverse.astype(np.float32)
        normals /= np.sqrt((normals * normals) @ np.ones((3, 1), np.float32)) + 1e-9
        shade = self._light.shade(normals).reshape(seen.shape) * gain
        radii, heights = zip(*part.profile, strict=True)
        rise = (z - float(min(heights))) / float(max(heights) - min(heights))
        if heights[0] > heights[-1]:  # Less light gets to the bottom of a vessel.
            shade *= 0.72 + 0.28 * np.clip(rise, 0, 1)
        glare = self._highlight(normals, part.center_m - self._eye, 25).reshape(seen.shape)
        picture = _shrunk(part.material.picture(0), 2 * max(seen.shape))
        size, span = len(picture) - 1, 2 * float(max(*radii, 0.01))
        u = np.where(round_ > 0, np.abs(np.arctan2(y, x)) / math.pi, x / span + 0.5) * size
        v = np.where(round_ > 0, 1 - rise, y / span + 0.5) * size
        albedo = cv2.remap(picture, u, v, cv2.INTER_LINEAR, None, cv2.BORDER_REPLICATE)
        lit = albedo * cv2.merge([shade] * 3) + cv2.merge([glare * (part.material.gloss * 200)] * 3)
        self._paint(window, cv2.convertScaleAbs(lit), seen)


def _shrunk(picture: np.ndarray, shown_px: int) -> np.ndarray:
    """Halved until it is not much finer than it is shown, against aliasing."""
    while max(picture.shape[:2]) > max(1.4 * shown_px, 16):
        picture = cv2.resize(picture, None, fx=0.5, fy=0.5, interpolation=cv2.INTER_AREA)
    return picture
