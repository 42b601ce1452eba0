"""Depth from the depth camera's point of view to the color camera's."""

import math
from typing import Any

import cv2
import numpy as np

from rgbd_edge.calibrate.rig import Rig
from rgbd_edge.core.errors import InputError
from rgbd_edge.core.frame import Intrinsics
from rgbd_edge.core.resize import MAX_DEPTH_M, place, zero_unusable

_NEAREST_M = 0.05  # no sensor measures closer
_SLANT = 1.15  # how much a slanted surface may spread its samples and still come out whole
_MAX_SPACING = 2.0  # cells per depth pixel; a finer grid would add no detail
_EMPTY = np.float32(1e30)


class Registration:
    """Projects each depth pixel onto a grid in the color camera, where the nearest one wins.

    Cracks between the samples take a neighbor's value. Nothing is blended, and what the depth camera cannot
    see stays 0. With `detail_px`, the grid is only as fine as an input of that size, and is then enlarged.
    The result matches the raw image of `rig.first`, distortion included.
    """

    def __init__(
        self,
        rig: Rig,
        depth_size_px: tuple[int, int],
        color_size_px: tuple[int, int],
        detail_px: tuple[int, int] | None = None,
    ) -> None:
        color, depth = rig.pair()
        color, depth = color.fitted(color_size_px), depth.fitted(depth_size_px)
        self._depth_shape, self._color_size_px = depth_size_px[::-1], color_size_px
        rays = np.insert(_pixel_rays(depth, depth_size_px), 2, 1, axis=2)
        rays = cv2.transform(rays, rig.rotation.T)
        origin_m = -rig.rotation.T @ rig.translation_m.ravel()

        scale = min(1.0, _MAX_SPACING * depth.fx / color.fx)
        if detail_px:
            scale = min(scale, float(place(color_size_px, detail_px, "letterbox").scale.max()))
        matrix = self._lay_grid(color, color_size_px, scale)
        rays, self._origin = cv2.transform(rays, matrix), (matrix @ origin_m).astype(np.float32)

        self._window = self._window_in_view(rays)
        rays = rays[self._window]
        thinning = min(1.0, scale * color.fx / depth.fx)
        width, height = (math.ceil(side * thinning) for side in rays.shape[1::-1])
        # The same choice of pixels as `sample` makes, so that each keeps its own ray.
        self._rays = np.stack(
            [
                cv2.resize(one, (width, height), interpolation=cv2.INTER_NEAREST_EXACT)
                for one in cv2.split(rays)
            ]
        )
        side = math.ceil(self._widest_spacing(rays) / thinning * _SLANT)
        self._kernel = np.ones((side, side), np.uint8)
        unknown = np.isnan(self._rays).any(axis=0)
        self._rays[:, unknown] = np.array([[0], [0], [-MAX_DEPTH_M]])  # behind the camera

    def register(self, depth_m: np.ndarray) -> np.ndarray:
        """A new float32 image of the color size: meters along the color camera's axis, 0 where missing."""
        return self.project(self.sample(depth_m.astype(np.float32, copy=False)))

    def sample(self, depth: np.ndarray) -> np.ndarray:
        """A copy of the pixels that `project` needs, in the unit that they have."""
        if depth.shape != self._depth_shape:
            raise InputError(f"Depth has shape {depth.shape}, but was set up as {self._depth_shape}.")
        return cv2.resize(depth[self._window], self._rays.shape[:0:-1], interpolation=cv2.INTER_NEAREST_EXACT)

    def project(self, samples_m: np.ndarray) -> np.ndarray:
        """`register`, from the result of `sample` in meters."""
        zero_unusable(samples_m)
        points = self._rays * samples_m
        points += self._origin[:, None, None]
        x, y, z = points
        np.putmask(z, np.minimum(z, samples_m) < _NEAREST_M / 10, _EMPTY)

        # What falls outside lands on a rim of one cell.
        width, height = self._grid_size
        cells = np.clip(np.divide(y, z, out=y), 0, height + 1, out=y).astype(np.int32)
        cells *= width + 2
        cells += np.clip(np.divide(x, z, out=x), 0, width + 1, out=x).astype(np.int32)
        nearest = np.full((height + 2, width + 2), _EMPTY)
        np.minimum.at(nearest.ravel(), cells.ravel(), z.ravel())

        # An opening closes the cracks, background seen through them included, and moves no outline.
        last = len(self._kernel) - 1
        grid = cv2.erode(nearest[1:-1, 1:-1], self._kernel, anchor=(last // 2,) * 2)
        grid = cv2.dilate(grid, self._kernel, anchor=(last - last // 2,) * 2)
        cv2.threshold(grid, MAX_DEPTH_M, 0, cv2.THRESH_TOZERO_INV, dst=grid)
        if self._cell_of_pixel is not None:
            no_fraction: Any = None
            return cv2.remap(grid, self._cell_of_pixel, no_fraction, cv2.INTER_NEAREST)
        if self._grid_size == self._color_size_px:
            return grid
        # Columns first: copying whole rows is far faster than OpenCV's nearest neighbor at the full size.
        wide = cv2.resize(grid, (self._color_size_px[0], height), interpolation=cv2.INTER_NEAREST_EXACT)
        return wide.take(self._row_of_pixel, axis=0)

    def _lay_grid(self, color: Intrinsics, size_px: tuple[int, int], scale: float) -> np.ndarray:
        """Cover the color image with a distortion-free grid. Return its camera, in which cells start at 1."""
        width, height = (max(1, round(side * scale)) for side in size_px)
        matrix = color.scaled(width / size_px[0], height / size_px[1]).matrix
        self._row_of_pixel = ((np.arange(size_px[1]) + 0.5) * height / size_px[1]).astype(np.intp)
        self._cell_of_pixel = None
        if color.distorts:
            cells = np.rint(_pixel_rays(color, size_px) * matrix.diagonal()[:2] + matrix[:2, 2])
            reach = np.array([width, height])  # a fisheye's rim is without bound on a plane
            low = np.maximum(np.nanmin(cells, axis=(0, 1)), -reach)
            high = np.minimum(np.nanmax(cells, axis=(0, 1)), 2 * reach)
            self._cell_of_pixel = np.nan_to_num(cells - low, nan=-1).clip(-1, 2**15 - 2).astype(np.int16)
            matrix[:2, 2] -= low
            width, height = map(int, high - low + 1)
        self._grid_size = width, height
        matrix[:2, 2] += 1.5  # the rim, and rounding by truncation
        return matrix

    def _window_in_view(self, rays: np.ndarray) -> tuple[slice, slice]:
        """The part of the depth image that can land on the grid from some distance."""
        with np.errstate(divide="ignore", invalid="ignore"):
            far, near = (one[..., :2] / one[..., 2:] for one in (rays, rays * _NEAREST_M + self._origin))
        seen = (np.maximum(far, near) >= 0) & (np.minimum(far, near) <= np.add(self._grid_size, 2))
        left, top, width, height = cv2.boundingRect((seen.all(axis=2) & (rays[..., 2] > 0)).astype(np.uint8))
        if not width:
            raise InputError("By this calibration the two cameras share no view. Check its rotation.")
        return slice(top, top + height), slice(left, left + width)

    def _widest_spacing(self, rays: np.ndarray) -> float:
        """In cells, between neighboring depth pixels. A wide lens spreads them toward its rim."""
        with np.errstate(divide="ignore", invalid="ignore"):
            x, y = rays[..., 0] / rays[..., 2], rays[..., 1] / rays[..., 2]
            steps = np.maximum(
                np.hypot(np.diff(x, axis=1), np.diff(y, axis=1))[:-1],
                np.hypot(np.diff(x, axis=0), np.diff(y, axis=0))[:, :-1],
            )
        inside = ((x > 0) & (x < self._grid_size[0]) & (y > 0) & (y < self._grid_size[1]))[:-1, :-1]
        steps = steps[inside & np.isfinite(steps)]
        return float(np.percentile(steps, 99)) if steps.size else 1.0


def _pixel_rays(lens: Intrinsics, size_px: tuple[int, int]) -> np.ndarray:
    """(H, W, 2) float32 x/z and y/z. NaN where the lens model has no inverse, as in a wide lens's corners."""
    width, height = size_px
    # Distortion is smooth, so it is inverted on a coarse grid that overhangs the image, and interpolated.
    step = max(4, width // 240)
    across, down = ((np.arange(-1, side // step + 2) + 0.5) * step - 0.5 for side in size_px)
    pixels = np.dstack(np.meshgrid(across, down))
    coarse = lens.rays(pixels.reshape(-1, 2)).reshape(pixels.shape).astype(np.float32)
    return cv2.resize(coarse, None, fx=step, fy=step)[step : step + height, step : step + width]
