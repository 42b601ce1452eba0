"""The newest result as the page wants it. Pictures and boxes travel together, so they always match."""

import base64
import math
import threading
import time

import cv2
import numpy as np

from rgbd_edge.core.detections import OPTICAL_FRAME, Detections
from rgbd_edge.runtime.result import Result

MAX_RATE_HZ = 15.0
MAX_SIDE_PX = 800
_JPEG = (cv2.IMWRITE_JPEG_QUALITY, 80)
# Row 0 is for missing depth. Near is red and far is blue; the palette's dark ends would look missing.
_PALETTE_BGR = cv2.applyColorMap(np.linspace(240, 28, 256).astype(np.uint8)[:, None], cv2.COLORMAP_TURBO)
_PALETTE_BGR[0] = 0
_LEGEND = [f"#{red:02x}{green:02x}{blue:02x}" for blue, green, red in _PALETTE_BGR[1::23, 0]]


class Scene:
    """`show` only keeps a reference. The work is done by the threads that ask, once for all of them."""

    def __init__(self) -> None:
        self.latest: Result | None = None
        self._described: Result | None = None
        self._description: dict | None = None
        self._next_s = -math.inf
        self._range_m: np.ndarray | None = None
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
        frame, camera = result.frame, result.frame.intrinsics
        scale = min(1.0, MAX_SIDE_PX / max(frame.size_px))
        size_px = [max(1, round(side * scale)) for side in frame.size_px]
        color = depth = field_of_view = None
        if frame.color is not None:
            small = cv2.resize(frame.color, size_px, interpolation=cv2.INTER_AREA)
            color = _jpeg(cv2.cvtColor(small, cv2.COLOR_RGB2BGR))
        if frame.depth is not None:
            depth = _jpeg(self._colored(cv2.resize(frame.depth, size_px, interpolation=cv2.INTER_NEAREST)))
        optical = result.found.coordinate_frame == OPTICAL_FRAME
        if camera and optical and camera.model == "pinhole":
            field_of_view = [math.atan((x - camera.cx) / camera.fx) for x in (0, frame.size_px[0])]
        return {
            "key": f"{time.time_ns()}",  # an index would repeat after a restart
            "index": int(result.index),
            "name": frame.name,
            "size_px": frame.size_px,
            "color": color,
            "depth": depth,
            "depth_range_m": None if self._range_m is None else self._range_m.tolist(),
            "depth_legend": _LEGEND,
            "sensors": result.sensors,
            "coordinate_frame": result.found.coordinate_frame,
            "optical": optical,
            "field_of_view_rad": field_of_view,
            "detections": _detections(result.found),
        }

    def _colored(self, depth_m: np.ndarray) -> np.ndarray:
        known = (depth_m > 0) & (depth_m < np.inf)
        sample_m = depth_m[::8, ::8][known[::8, ::8]]
        if not sample_m.size:
            sample_m = depth_m[known]
        if not sample_m.size:
            return np.zeros((*depth_m.shape, 3), np.uint8)
        range_m = np.percentile(sample_m, [1, 99]).astype(float)
        # Smoothed, so that the colors do not flicker, unless nobody has looked for a while.
        if self._range_m is not None and time.monotonic() < self._next_s + 1:
            range_m = 0.8 * self._range_m + 0.2 * range_m
        near_m, far_m = float(range_m[0]), float(max(range_m[1], range_m[0] + 0.1))
        self._range_m = np.array([near_m, far_m])
        shares = (np.where(known, depth_m, near_m).clip(near_m, far_m) - near_m) / max(far_m - near_m, 0.1)
        return cv2.applyColorMap((1 + 254 * shares.clip(0, 1)).astype(np.uint8) * known, _PALETTE_BGR)


def _jpeg(picture_bgr: np.ndarray) -> str:
    return base64.b64encode(cv2.imencode(".jpg", picture_bgr, _JPEG)[1].tobytes()).decode()


def _detections(found: Detections) -> list[dict]:
    def known(values: np.ndarray | None, row: int) -> object:
        return values[row].tolist() if values is not None and np.isfinite(values[row]).all() else None

    return [
        {
            "label": label,
            "score": known(found.scores, row),
            "box": known(found.boxes, row),
            "position": known(found.positions, row),
            "size": known(found.sizes_m, row),
            "velocity": known(found.velocities_m_s, row),
            "track_id": known(found.track_ids, row) or None,
        }
        for row, label in enumerate(found.labels)
    ]
