"""Image, CompressedImage and CameraInfo messages of ROS 1 and 2, from rosbags or rclpy alike."""

import re
import struct
from typing import Any

import cv2
import numpy as np

from rgbd_edge.calibrate.rig import Lens
from rgbd_edge.capture.depth_units import to_meters
from rgbd_edge.core.errors import InputError
from rgbd_edge.core.frame import Intrinsics
from rgbd_edge.core.images import decode_color, decode_stored_depth

DEPTH_ENCODINGS = {"16UC1": "u2", "mono16": "u2", "32FC1": "f4", "64FC1": "f8"}
# Channels, and the conversion to RGB. OpenCV names a Bayer pattern by its second row.
_COLOR_ENCODINGS = {
    "rgb": (3, None),
    "bgr": (3, cv2.COLOR_BGR2RGB),
    "rgba": (4, cv2.COLOR_RGBA2RGB),
    "bgra": (4, cv2.COLOR_BGRA2RGB),
    "mono": (1, cv2.COLOR_GRAY2RGB),
    "bayer_rggb": (1, cv2.COLOR_BayerBG2RGB),
    "bayer_bggr": (1, cv2.COLOR_BayerRG2RGB),
    "bayer_gbrg": (1, cv2.COLOR_BayerGR2RGB),
    "bayer_grbg": (1, cv2.COLOR_BayerGB2RGB),
    "uyvy": (2, cv2.COLOR_YUV2RGB_UYVY),
    "yuyv": (2, cv2.COLOR_YUV2RGB_YUY2),
}
_SYNONYMS = {"8UC1": "mono8", "8UC3": "bgr8", "8UC4": "bgra8", "16UC1": "mono16"}
_SYNONYMS |= {"yuv422": "uyvy", "yuv422_yuy2": "yuyv"}
_DEPTH_HEADER = struct.Struct("<iff")  # of compressedDepth: a format number, then A and B
_PINHOLE_MODELS = ("", "plumb_bob", "rational_polynomial")


def stamp_s(message: Any) -> float:
    return message.header.stamp.sec + message.header.stamp.nanosec / 1e9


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
        if layout.startswith("bayer") and layout in _COLOR_ENCODINGS:
            return _to_rgb(rgb[..., 0], layout)
        return _to_rgb(rgb, "bgr") if message.format.endswith("compressed rgb8") else rgb
    if layout not in _COLOR_ENCODINGS:
        raise InputError(f"{topic} has the encoding {encoding!r}, which is not read. Publish rgb8 or bgr8.")
    channels = _COLOR_ENCODINGS[layout][0]
    if encoding.endswith("16"):
        return _to_rgb((_pixels(message, topic, "u2", channels) >> 8).astype(np.uint8), layout)
    return _to_rgb(_pixels(message, topic, "u1", channels), layout)


def depth_m(message: Any, topic: str, units_per_meter: float | None = None) -> np.ndarray:
    """A new (H, W) float32 array, 0 where missing. 16UC1 is millimeters unless a unit is given."""
    encoding = encoding_of(message)
    if units_per_meter is None and encoding == "16UC1":
        units_per_meter = 1000  # REP 118
    if not hasattr(message, "format"):
        if encoding not in DEPTH_ENCODINGS:
            raise InputError(f"{topic} is {encoding}, not depth. Give a 16UC1 or 32FC1 --depth-topic.")
        return to_meters(
            _pixels(message, topic, DEPTH_ENCODINGS[encoding], 1)[..., 0], units_per_meter, topic
        )
    data = bytes(message.data)
    if "rvl" in message.format:
        raise InputError(f"{topic} is RVL-compressed, which is not read. Set the transport's format to png.")
    if "compressedDepth" not in message.format:
        return to_meters(decode_stored_depth(data, topic), units_per_meter, topic)
    stored = decode_stored_depth(data[_DEPTH_HEADER.size :], topic)
    if encoding == "32FC1":  # stored as inverse depth
        _, a, b = _DEPTH_HEADER.unpack_from(data)
        with np.errstate(all="ignore"):
            stored = np.where(stored > 0, a / (stored.astype(np.float32) - b), 0)
    return to_meters(stored, units_per_meter, topic)


def lens_of(info: Any, topic: str, rectified: bool) -> Lens | None:
    """The camera of the raw or the rectified images, or None if it is uncalibrated."""
    k, d, p = (list(getattr(info, name if hasattr(info, name) else name.upper())) for name in "kdp")
    fx, fy, cx, cy = (p[0], p[5], p[2], p[6]) if rectified and p[0] else (k[0], k[4], k[2], k[5])
    if not fx:
        return None
    distortion = tuple(map(float, d)) if any(d) and not rectified else ()
    fisheye = bool(distortion) and info.distortion_model in ("equidistant", "fisheye")
    if distortion and not fisheye and info.distortion_model not in _PINHOLE_MODELS:
        raise InputError(
            f"{topic} has the lens model {info.distortion_model!r}, which is not supported. "
            "Use rectified images, or give --calibration."
        )
    if fisheye and not any(distortion[4:]):  # some drivers pad to five
        distortion = distortion[:4]
    if distortion and len(distortion) not in ((4,) if fisheye else (4, 5, 8, 12, 14)):
        raise InputError(f"{topic} has {len(distortion)} distortion values. Give --calibration.")
    bin_x, bin_y, roi = max(info.binning_x, 1), max(info.binning_y, 1), info.roi
    camera = Intrinsics(float(fx), float(fy), float(cx - roi.x_offset), float(cy - roi.y_offset))
    size_px = (roi.width or info.width) // bin_x, (roi.height or info.height) // bin_y
    return Lens(
        camera.scaled(1 / bin_x, 1 / bin_y).distorted(distortion, fisheye), size_px if all(size_px) else None
    )


def _to_rgb(pixels: np.ndarray, layout: str) -> np.ndarray:
    conversion = _COLOR_ENCODINGS[layout][1]
    return pixels.copy() if conversion is None else cv2.cvtColor(pixels, conversion)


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
