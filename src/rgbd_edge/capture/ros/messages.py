"""Image, CompressedImage, CameraInfo and tf messages of ROS 1 and 2, from rosbags or rclpy alike."""

import re
import struct
from typing import Any

import cv2
import numpy as np

from rgbd_edge.calibrate.formats import camera_info
from rgbd_edge.capture.depth_units import to_meters
from rgbd_edge.capture.streams import COLOR_LAYOUTS, to_rgb
from rgbd_edge.core.errors import InputError
from rgbd_edge.core.frame import Intrinsics
from rgbd_edge.core.images import decode_color, decode_stored_depth

DEPTH_ENCODINGS = {"16UC1": "u2", "mono16": "u2", "32FC1": "f4", "64FC1": "f8"}
_SYNONYMS = {"8UC1": "mono8", "8UC3": "bgr8", "8UC4": "bgra8", "16UC1": "mono16"}
_SYNONYMS |= {"yuv422": "uyvy", "yuv422_yuy2": "yuyv"}
_DEPTH_HEADER = struct.Struct("<iff")  # of compressedDepth: a format number, then A and B
_STILL = 1e-4  # meters, and about radians


def stamp_ns(message: Any) -> int:
    return message.header.stamp.sec * 10**9 + message.header.stamp.nanosec


def encoding_of(message: Any) -> str:
    """Of the image, before any compression."""
    return message.encoding if hasattr(message, "encoding") else message.format.partition(";")[0].strip()


def color_rgb(message: Any, topic: str) -> np.ndarray:
    """A new (H, W, 3) uint8 array."""
    encoding = _SYNONYMS.get(encoding_of(message), encoding_of(message))
    layout = re.sub("(8|16)$", "", encoding)
    if hasattr(message, "format"):
        rgb = decode_color(bytes(message.data), topic)
        if layout.startswith("bayer") and layout in COLOR_LAYOUTS:
            return to_rgb(rgb[..., 0], layout)
        return to_rgb(rgb, "bgr") if message.format.endswith("compressed rgb8") else rgb
    if layout not in COLOR_LAYOUTS:
        raise InputError(f"{topic} has the encoding {encoding!r}, which is not read. Publish rgb8 or bgr8.")
    channels = COLOR_LAYOUTS[layout][0]
    if encoding.endswith("16"):
        return to_rgb((_pixels(message, topic, "u2", channels) >> 8).astype(np.uint8), layout)
    return to_rgb(_pixels(message, topic, "u1", channels), layout)


def depth_m(message: Any, topic: str, units_per_meter: float | None = None) -> np.ndarray:
    """A new (H, W) float32 array, 0 where missing. 16UC1 is millimeters unless a unit is given."""
    encoding = encoding_of(message)
    if units_per_meter is None and encoding == "16UC1":
        units_per_meter = 1000  # REP 118
    if not hasattr(message, "format"):
        if encoding not in DEPTH_ENCODINGS:
            raise InputError(f"{topic} is {encoding}, not depth. Give a 16UC1 or 32FC1 `depth_topic`.")
        stored = _pixels(message, topic, DEPTH_ENCODINGS[encoding], 1)[..., 0]
        return to_meters(stored, units_per_meter, topic)
    if "rvl" in message.format:
        raise InputError(f"{topic} is RVL-compressed, which is not read. Set the transport's format to png.")
    data, has_header = bytes(message.data), "compressedDepth" in message.format
    stored = decode_stored_depth(data[_DEPTH_HEADER.size if has_header else 0 :], topic)
    if has_header and encoding == "32FC1":  # stored as inverse depth
        _, a, b = _DEPTH_HEADER.unpack_from(data)
        with np.errstate(all="ignore"):
            stored = np.where(stored > 0, a / (stored.astype(np.float32) - b), 0)
    return to_meters(stored, units_per_meter, topic)


def intrinsics_of(info: Any, topic: str, rectified: bool) -> Intrinsics | None:
    """The camera of the raw or the rectified images, or None if it is uncalibrated."""
    fields = {name: list(getattr(info, name if hasattr(info, name) else name.upper())) for name in "kdp"}
    if not fields["k"][0] and not (rectified and fields["p"][0]):
        return None
    plain = ("distortion_model", "width", "height", "binning_x", "binning_y")
    roi = {name: getattr(info.roi, name) for name in ("x_offset", "y_offset", "width", "height")}
    return camera_info(
        {**fields, **{name: getattr(info, name) for name in plain}, "roi": roi}, topic, rectified
    )


def _pixels(message: Any, topic: str, kind: str, channels: int) -> np.ndarray:
    """(H, W, channels) in native byte order, without the rows' padding."""
    dtype = np.dtype(kind).newbyteorder(">" if message.is_bigendian else "<")
    data = np.frombuffer(message.data, np.uint8)
    height, row_bytes = message.height, message.width * channels * dtype.itemsize
    if not 0 < row_bytes <= message.step or not 0 < height * message.step <= data.size:
        raise InputError(
            f"{topic} has a {message.width}x{height} {message.encoding} image of {data.size} bytes in "
            f"rows of {message.step}, which do not agree. Correct its publisher."
        )
    rows = np.ascontiguousarray(data[: height * message.step].reshape(height, -1)[:, :row_bytes])
    return rows.view(dtype).astype(kind, copy=False).reshape(height, -1, channels)


class Transforms:
    """The tf tree, as far as it stands still."""

    def __init__(self) -> None:
        self._links: dict[str, tuple[str, np.ndarray]] = {}  # by child: the parent, and child to parent
        self._moving: set[str] = set()

    def add(self, message: Any) -> None:
        """Take in a TFMessage."""
        for link in message.transforms:
            child, matrix = link.child_frame_id.strip("/"), _matrix(link.transform)
            _, first = self._links.setdefault(child, (link.header.frame_id.strip("/"), matrix))
            if not np.abs(first - matrix).max() <= _STILL:
                self._moving.add(child)

    def between(self, source: str, target: str) -> np.ndarray | None:
        """The 4x4 matrix that takes points of `source` into `target`, if fixed links join the two."""
        from_source, from_target = self._ancestors(source), self._ancestors(target)
        shared = next((name for name in from_source if name in from_target), None)
        return None if shared is None else np.linalg.inv(from_target[shared]) @ from_source[shared]

    def _ancestors(self, name: str) -> dict[str, np.ndarray]:
        found = {name: np.eye(4)}
        while name in self._links and name not in self._moving and self._links[name][0] not in found:
            parent, matrix = self._links[name]
            found[parent] = matrix @ found[name]
            name = parent
        return found


def _matrix(transform: Any) -> np.ndarray:
    turn, shift = transform.rotation, transform.translation
    axis = np.array([turn.x, turn.y, turn.z], np.float64)
    length = np.linalg.norm(axis)
    matrix = np.eye(4)
    if length:
        matrix[:3, :3] = cv2.Rodrigues(axis / length * 2 * np.arctan2(length, turn.w))[0]
    matrix[:3, 3] = shift.x, shift.y, shift.z
    return matrix
