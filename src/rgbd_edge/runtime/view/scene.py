"""The newest result as the page wants it. Pictures and boxes travel together, so they always match."""

import base64
import math
import threading
import time
from collections.abc import Sequence

import cv2
import numpy as np

from rgbd_edge.core.detections import OPTICAL_FRAME
from rgbd_edge.core.images import DEPTH_PALETTE, depth_picture, depth_range_m
from rgbd_edge.runtime.outputs.text import json_rows
from rgbd_edge.runtime.result import Result
from rgbd_edge.runtime.zones import Zone

MAX_RATE_HZ = 15.0
MAX_SIDE_PX = 800
MAX_SHAPES = 32  # of the nearest detections, since each takes time from the detector
_JPEG = (cv2.IMWRITE_JPEG_QUALITY, 80)
_LEGEND = [f"#{red:02x}{green:02x}{blue:02x}" for red, green, blue in DEPTH_PALETTE[::23]]


class Scene:
    """`show` only keeps a reference. The work is done by the threads that ask, once for all of them."""

    def __init__(self, zones: Sequence[Zone]) -> None:
        self._zones = zones
        self.latest: Result | None = None
        self._described: Result | None = None
        self._description: dict | None = None
        self._next_s = -math.inf
        self._range_m: tuple[float, float] | None = None
        self._lock = threading.Lock()

    def show(self, result: Result) -> None:
        self.latest = result

    def describe(self) -> dict | None:
        with self._lock:
            result, now_s = self.latest, time.monotonic()
            if result is not None and result is not self._described and now_s >= self._next_s:
                self._description = self._describe(result)
                self._described, self._next_s = result, now_s + 1 / MAX_RATE_HZ
            return self._description

    def _describe(self, result: Result) -> dict:
        frame = result.frame
        scale = min(1.0, MAX_SIDE_PX / max(frame.size_px))
        size_px = [max(1, round(side * scale)) for side in frame.size_px]
        color = depth = None
        if frame.color is not None:
            color = _jpeg(cv2.resize(frame.color, size_px, interpolation=cv2.INTER_AREA))
        if frame.depth is not None:
            depth = _jpeg(self._colored(cv2.resize(frame.depth, size_px, interpolation=cv2.INTER_NEAREST)))
        return {
            "key": f"{time.time_ns()}",  # an index would repeat after a restart
            "index": int(result.index),
            "name": frame.name,
            "size_px": frame.size_px,
            "color": color,
            "depth": depth,
            "depth_range_m": self._range_m,
            "depth_legend": _LEGEND,
            "sensors": result.sensors,
            "coordinate_frame": result.found.coordinate_frame,
            "optical": result.found.coordinate_frame == OPTICAL_FRAME,
            "source": result.source,
            "camera": _camera(result),
            "zones": [{"name": zone.name, "polygon": zone.polygon.tolist()} for zone in self._zones],
            "zone_states": result.zones,
            "truncated": result.found.truncated,
            "detections": _detections(result),
        }

    def _colored(self, depth_m: np.ndarray) -> np.ndarray:
        range_m = depth_range_m(depth_m) or self._range_m
        # Smoothed, so that the colors do not flicker, unless nobody has looked for a while.
        if range_m and self._range_m and time.monotonic() < self._next_s + 1:
            range_m = 0.8 * self._range_m[0] + 0.2 * range_m[0], 0.8 * self._range_m[1] + 0.2 * range_m[1]
        self._range_m = range_m
        return depth_picture(depth_m, range_m)


def _jpeg(picture: np.ndarray) -> str:
    encoded = cv2.imencode(".jpg", cv2.cvtColor(picture, cv2.COLOR_RGB2BGR), _JPEG)[1]
    return base64.b64encode(encoded.tobytes()).decode()


def _camera(result: Result) -> dict:
    """Where it is, and the directions of its image's left and right sides, in the positions' frame."""
    frame, pose = result.frame, result.mount.matrix if result.mount else np.eye(4)
    sides = np.full((2, 3), np.nan)
    if lens := frame.intrinsics:
        slopes = lens.rays(np.array([(0, lens.cy), (frame.size_px[0] - 1, lens.cy)]))
        sides = np.insert(slopes, 2, 1, axis=1) @ pose[:3, :3].T
    return {"position": pose[:3, 3].tolist(), "sides": sides.tolist() if np.isfinite(sides).all() else None}


def _detections(result: Result) -> list[dict]:
    found = result.found
    rows, distances_m = json_rows(found.replace(shapes=None)), found.distances_m
    axes = 3 if found.coordinate_frame == OPTICAL_FRAME else 2
    for row, distance_m in zip(rows, distances_m.tolist(), strict=True):
        row["range_m"] = row["nearest_m"] = distance_m if math.isfinite(distance_m) else None
    for index in np.argsort(distances_m)[:MAX_SHAPES]:
        row, shape = rows[index], result.shapes[index]
        row["outline"] = [polygon.tolist() for polygon in shape.outline]
        if row["position"] and shape.nearest_m is not None:
            row["nearest_m"] = float(np.linalg.norm(shape.nearest_m[:axes]))
        if row["position"] and shape.box is not None:
            row["base_m"] = shape.box.corners_m[:4].round(3).tolist()
    return rows
