"""Each detection in 3D: its mask, points, nearest point and box. Nothing is computed until it is read."""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import cv2
import numpy as np
from numpy.typing import ArrayLike

from rgbd_edge.core.frame import Frame, Intrinsics
from rgbd_edge.runtime.locate import clipped_boxes, locate
from rgbd_edge.runtime.masks import Samples, fine_samples
from rgbd_edge.runtime.mount import Mount
from rgbd_edge.runtime.planes import level_planes

_SURE = 0.8
_GAP_SIDES = 0.1  # a step in depth of this many box sides parts two surfaces
_REACH_SIDES = 1.5  # nothing of an object lies further than this behind its position
_NEAR_PART = 0.02  # a nearer surface with less of the mask than this is speckle
_STRAY = 0.004  # the share of points at each extreme that is passed over
_TOUCHING_M = 0.02
_AREA = 0.2  # how much a small rectangle counts, against edges that lie close to the points
_YAWS = np.radians(np.arange(0, 90, 1.5))
_CORNERS = np.array([(x, y, z) for z in (-1, 1) for x, y in ((1, 1), (-1, 1), (-1, -1), (1, -1))]) / 2


@dataclass(frozen=True, eq=False)
class Box3D:
    """An upright box that stands on the floor or the table.

    Attributes:
        center_m: (3,) the middle of its volume.
        size_m: (3,) its long side, its short side and its height.
        yaw_deg: The turn of its long side to the left of forward, from -90 to 90.
        rotation: (3, 3) the directions of those three sides, as columns.
    """

    center_m: np.ndarray
    size_m: np.ndarray
    yaw_deg: float
    rotation: np.ndarray

    @property
    def quaternion(self) -> np.ndarray:
        """`rotation` as x, y, z and w, the order of ROS."""
        turn = cv2.Rodrigues(self.rotation)[0].ravel()
        angle = np.linalg.norm(turn)
        return np.append(turn * np.sinc(angle / (2 * np.pi)) / 2, np.cos(angle / 2))

    @property
    def corners_m(self) -> np.ndarray:
        """(8, 3), around the bottom and then around the top."""
        return self.center_m + (_CORNERS * self.size_m) @ self.rotation.T


class _Scene:
    """What the shapes of one frame share."""

    def __init__(self, frame: Frame, boxes: ArrayLike, mount: Mount | None) -> None:
        self.frame, self.mount = frame, mount
        self.boxes, self.usable = clipped_boxes(frame, boxes)

    @cached_property
    def depths_m(self) -> np.ndarray:
        return locate(self.frame, self.boxes)[:, 2]

    @cached_property
    def samples(self) -> dict[int, Samples]:
        rows = np.flatnonzero(self.usable).tolist()
        return dict(zip(rows, fine_samples(self.frame, self.boxes[rows]), strict=True))

    @cached_property
    def ground(self) -> tuple[Mount, list[tuple[float, np.ndarray]]] | None:
        """A frame whose z is up, and in it the height and outline of each level plane, lowest first."""
        planes = level_planes(self.frame, self.mount.matrix[2, :3] if self.mount else None)
        level = self.mount or (Mount.above(planes[0]) if planes else None)
        if level is None:
            return None
        on_planes = [level.apply(plane.points_m) for plane in planes]
        return level, [(float(np.median(on[:, 2])), _hull(on)) for on in on_planes]

    def placed(self, optical_m: np.ndarray) -> np.ndarray:
        return self.mount.apply(optical_m) if self.mount else optical_m.astype(np.float32)


class Shape:
    """One object. Points are in meters, in the robot's frame if there is a mount, else in the optical frame.

    Where the object's position is unknown, it has a mask, no points, and None for all else. Without a mount,
    `box`, `height_m` and `top_m` also need a floor or a table in view.
    """

    def __init__(self, scene: _Scene, row: int) -> None:
        self._scene, self._row = scene, row

    @property
    def mask(self) -> np.ndarray:
        """(H, W) bool, the object's visible pixels."""
        mask = np.zeros(self._scene.frame.size_px[::-1], bool)
        window, part = self._patch
        mask[window] = part
        return mask

    @cached_property
    def outline(self) -> list[np.ndarray]:
        """The mask's outer borders, each a (k, 2) polygon of pixels."""
        (rows, columns), part = self._patch
        if not part.size:
            return []
        borders = cv2.findContours(part.view(np.uint8), cv2.RETR_EXTERNAL, cv2.CHAIN_APPROX_SIMPLE)[0]
        polygons = (cv2.approxPolyDP(border, 1, True)[:, 0] for border in borders)
        return [
            polygon + np.array([columns.start, rows.start], np.int32)
            for polygon in polygons
            if len(polygon) > 2
        ]

    @cached_property
    def points_m(self) -> np.ndarray:
        """(k, 3) float32, a point for each pixel of the mask at which the object's surface was measured."""
        frame, (window, part) = self._scene.frame, self._patch
        if frame.depth is None or frame.intrinsics is None or not len(self._cloud_m):
            return np.empty((0, 3), np.float32)
        depth_m, slack = frame.depth[window], 1.01
        nearest_m, farthest_m = self._cloud_m[:, 2].min() / slack, self._cloud_m[:, 2].max() * slack
        rows, columns = np.nonzero(part & (depth_m >= nearest_m) & (depth_m <= farthest_m))
        pixels = np.column_stack([columns + window[1].start, rows + window[0].start])
        points_m = _lifted(frame.intrinsics, pixels, depth_m[rows, columns])
        return self._scene.placed(points_m[np.isfinite(points_m[:, 0])])

    @cached_property
    def nearest_m(self) -> np.ndarray | None:
        """(3,) the point nearest to the camera, speckle aside."""
        if not len(cloud_m := self._cloud_m):
            return None
        rank = int(_STRAY * len(cloud_m))
        return self._scene.placed(cloud_m[np.square(cloud_m).sum(axis=1).argpartition(rank)[rank]])

    @cached_property
    def footprint_m(self) -> np.ndarray | None:
        """(k, 2) the convex outline of the visible surface from above. It needs a mount."""
        mount = self._scene.mount
        return _hull(mount.apply(self._cloud_m)) if mount and len(self._cloud_m) else None

    @property
    def box(self) -> Box3D | None:
        """The box around the visible surface, down to the plane that the object stands on or is above."""
        return self._standing and self._standing[0]

    @property
    def height_m(self) -> float | None:
        """How far the object's top is above that plane."""
        return float(self.box.size_m[2]) if self.box else None

    @property
    def top_m(self) -> np.ndarray | None:
        """(3,) the middle of the top face."""
        return self._standing[1] if self._standing else None

    def to_dict(self) -> dict[str, Any]:
        """All but the mask and the points, as JSON takes it."""
        box = self.box
        return {
            "outline": [polygon.tolist() for polygon in self.outline],
            **{name: _rounded(getattr(self, name)) for name in ("nearest_m", "height_m", "top_m")},
            "box_3d": box
            and {
                name: _rounded(getattr(box, name)) for name in ("center_m", "size_m", "yaw_deg", "quaternion")
            },
        }

    @cached_property
    def _patch(self) -> tuple[tuple[slice, slice], np.ndarray]:
        samples = self._scene.samples.get(self._row)
        return samples.mask(self._scene.frame) if samples else (np.s_[0:0, 0:0], np.zeros((0, 0), bool))

    @property
    def _cloud_m(self) -> np.ndarray:
        return self._surface[0]

    @cached_property
    def _surface(self) -> tuple[np.ndarray, np.ndarray]:
        """Samples of the object's own surface, in the optical frame, and the probability of each."""
        z_m, camera = self._scene.depths_m[self._row], self._scene.frame.intrinsics
        if camera is None or np.isnan(z_m):
            return np.empty((0, 3)), np.empty(0)
        samples = self._scene.samples[self._row]
        side_m = z_m * float(np.max(samples.box[2:] - samples.box[:2])) / camera.fx
        # One sample far from its neighbors is speckle, or a pixel that flies between two surfaces.
        depth_m = np.nan_to_num(samples.depth_m, posinf=0)
        steady = np.abs(cv2.medianBlur(depth_m, 3) - depth_m) < max(side_m / 10, z_m / 50)
        own = (samples.probability > 0.5) & (depth_m > 0) & (depth_m < z_m + _REACH_SIDES * side_m)
        own &= steady
        if not (
            own & (np.abs(depth_m - z_m) < side_m)
        ).any():  # the mask is in doubt, but the position is known
            own = np.abs(depth_m - z_m) < z_m / 100
        rows, columns = np.nonzero(own)
        pixels = np.floor(np.column_stack([samples.lines[0, columns], samples.lines[1, rows]]))
        points_m = _lifted(camera, pixels, depth_m[own])
        kept = _one_surface(depth_m[own], z_m, max(_GAP_SIDES * side_m, z_m / 50)) & np.isfinite(
            points_m[:, 0]
        )
        return points_m[kept], samples.probability[own][kept]

    @cached_property
    def _standing(self) -> tuple[Box3D, np.ndarray] | None:
        if not len(self._cloud_m) or self._scene.ground is None:
            return None
        level, planes = self._scene.ground
        points_m = level.apply(self._cloud_m)
        low_m, top_m = np.quantile(points_m[:, 2], (_STRAY, 1 - _STRAY))
        # A box is sized by its outermost points, so one stray on a neighbor would cost much.
        sure = self._surface[1] >= min(_SURE, np.median(self._surface[1]))
        turn, middle_m, sides_m = _rectangle(points_m[sure, :2])
        face_m = points_m[points_m[:, 2] >= top_m - max(0.1 * (top_m - low_m), self._cloud_m[0, 2] / 200)]
        if len(face_m) > len(points_m) / 6:  # a flat top, whose highest points are only its noise
            top_m = np.median(face_m[:, 2])
        across_m = np.quantile(face_m[:, :2] @ turn, (0.02, 0.98), axis=0).mean(axis=0)
        bottom_m = min(_support_m(planes, middle_m, sides_m.prod(), low_m), top_m)

        # From the level frame to the one that results are in.
        back = np.eye(4) if self._scene.mount else np.linalg.inv(level.matrix)
        yaw, upright = math.atan2(turn[1, 0], turn[0, 0]), np.eye(3)
        upright[:2, :2] = turn
        center_m, face_center_m = (
            (back @ [*xy, z, 1])[:3]
            for xy, z in ((middle_m, (bottom_m + top_m) / 2), (turn @ across_m, top_m))
        )
        size_m = np.append(sides_m, top_m - bottom_m)
        return Box3D(center_m, size_m, math.degrees(yaw), back[:3, :3] @ upright), face_center_m


def find_shapes(frame: Frame, boxes: ArrayLike, mount: Mount | None = None) -> list[Shape]:
    """A `Shape` for each box. They keep the frame, and compute only what is read from them.

    Args:
        frame: With depth and intrinsics, for all but masks.
        boxes: (n, 4) x1, y1, x2, y2 in frame pixels. Pass all of a frame's boxes in one call.
        mount: The camera's pose on the robot. With it, results are in the robot's frame.
    """
    scene = _Scene(frame, boxes, mount)
    return [Shape(scene, row) for row in range(len(scene.boxes))]


def _lifted(camera: Intrinsics, pixels: np.ndarray, depth_m: np.ndarray) -> np.ndarray:
    return np.column_stack([camera.rays(pixels) * depth_m[:, None], depth_m])


def _one_surface(depth_m: np.ndarray, z_m: float, gap_m: float) -> np.ndarray:
    """The samples that are joined in depth to `z_m`, and any real part that is nearer."""
    if not len(ranked_m := np.sort(depth_m)):
        return np.zeros(0, bool)
    parts = np.split(ranked_m, 1 + np.flatnonzero(np.diff(ranked_m) > gap_m))
    own = next((part for part in parts if part[-1] >= z_m - gap_m), parts[-1])
    first = next(part for part in parts if part is own or len(part) >= _NEAR_PART * len(ranked_m))
    return (depth_m >= first[0]) & (depth_m <= own[-1])


def _rectangle(points_m: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The turn (2, 2), middle and sides, long one first, of the rectangle whose edges hug the points."""
    some_m = points_m[:: 1 + len(points_m) // 700]
    cosines, sines = np.cos(_YAWS, dtype=np.float32), np.sin(_YAWS, dtype=np.float32)
    turns = np.array([[cosines, -sines], [sines, cosines]]).transpose(2, 0, 1)
    along_m = turns.swapaxes(1, 2) @ some_m.T
    stray = int(2 * _STRAY * len(some_m))
    ranked_m = np.sort(along_m, axis=2)
    low_m, high_m = ranked_m[..., stray, None], ranked_m[..., -1 - stray, None]
    # The least area alone may lay a side along the diagonal, when only two faces are seen.
    inset_m = np.abs(np.minimum(along_m - low_m, high_m - along_m)).min(axis=1).mean(axis=1)
    sides_m = (high_m - low_m)[..., 0]
    best = (inset_m + _AREA * np.sqrt(sides_m.prod(axis=1))).argmin()
    turn, sides_m = turns[best].astype(np.float64), sides_m[best]
    middle_m = turn @ (low_m + high_m)[best, :, 0] / 2
    if sides_m[1] > sides_m[0]:
        return turn @ [[0, 1], [-1, 0]], middle_m, sides_m[::-1]
    return turn, middle_m, sides_m


def _support_m(
    planes: list[tuple[float, np.ndarray]], middle_m: np.ndarray, area_m2: float, low_m: float
) -> float:
    """The height of the highest plane under an object. A plane of its own size is its own top."""
    for height_m, outline_m in planes[::-1]:
        under = cv2.pointPolygonTest(outline_m, middle_m.tolist(), False) >= 0
        touches = abs(height_m - low_m) < _TOUCHING_M
        if (touches or (under and height_m < low_m)) and cv2.contourArea(outline_m) > 1.5 * area_m2:
            return height_m
    return min(0, low_m, *(height_m for height_m, _ in planes))


def _hull(points_m: np.ndarray) -> np.ndarray:
    return cv2.convexHull(np.ascontiguousarray(points_m[:, :2]))[:, 0]


def _rounded(value: Any) -> Any:
    return None if value is None else np.round(np.asarray(value, np.float64), 4).tolist()
