"""What a live RealSense and its recordings share: from the SDK's framesets to images in meters."""

import logging
from typing import Any

import cv2
import numpy as np

from rgbd_edge.calibrate.rig import Lens, Rig
from rgbd_edge.capture.depth_units import integer_meters
from rgbd_edge.capture.realsense import sdk
from rgbd_edge.capture.source import SourceOptions
from rgbd_edge.capture.streams import POLL_MS, Image, StreamSource
from rgbd_edge.core.errors import InputError
from rgbd_edge.core.frame import Intrinsics

logger = logging.getLogger(__name__)

# In the order in which they run.
FILTERS = {
    "decimation": "decimation_filter",
    "spatial": "spatial_filter",
    "temporal": "temporal_filter",
    "hole-filling": "hole_filling_filter",
}
# The preferred first. None needs only a copy.
TO_RGB = {
    "rgb8": None,
    "bgr8": cv2.COLOR_BGR2RGB,
    "rgba8": cv2.COLOR_RGBA2RGB,
    "bgra8": cv2.COLOR_BGRA2RGB,
    "yuyv": cv2.COLOR_YUV2RGB_YUYV,
    "uyvy": cv2.COLOR_YUV2RGB_UYVY,
}


class PipelineSource(StreamSource):
    def __init__(self, description: str, options: SourceOptions) -> None:
        super().__init__(description, options)
        names = {name.strip().lower().replace("_", "-") for name in (options.depth_filters or "").split(",")}
        if unknown := sorted(names - FILTERS.keys() - {""}):
            raise InputError(f"{unknown[0]!r} is not a depth filter. Choose from: {', '.join(FILTERS)}.")
        self._rs = sdk.library()
        self._filters = [getattr(self._rs, kind)() for name, kind in FILTERS.items() if name in names]
        self._depth_seen = False
        self._depth_time_ms = None

    def _use(self, streams: dict[str, Any]) -> None:
        """`streams` holds the profile of "color", of "depth" or of both."""
        self._streams = streams
        self._calibrate(self._rig(streams.get("depth")))

    def _rig(self, depth: Any) -> Rig:
        color = self._streams.get("color")
        if color is None or depth is None:
            return Rig(lens_of(depth if color is None else color))
        pose = color.get_extrinsics_to(self._streams["depth"])
        rotation = np.reshape(pose.rotation, (3, 3), order="F")
        return Rig(lens_of(color), lens_of(depth), rotation, np.array(pose.translation))

    def _read(self, pipeline: Any) -> list[Image]:
        arrived, frames = pipeline.try_wait_for_frames(POLL_MS)
        if not arrived:
            return []
        # Everything is copied: the SDK stops delivering once about 16 of its buffers are held.
        images = []
        if color := frames.get_color_frame():
            images.append(("color", color.timestamp / 1000, _rgb(color)))
        depth = frames.get_depth_frame()
        if depth and depth.timestamp != self._depth_time_ms:  # the temporal filter must see each once
            self._depth_time_ms = depth.timestamp
            images.append(("depth", depth.timestamp / 1000, self._meters(depth)))
        return images

    def _meters(self, depth: Any) -> np.ndarray:
        units_per_meter = self._options.depth_units_per_meter
        if not units_per_meter:
            if not depth.get_units() > 0:
                raise InputError(f"{self.description} states no depth unit. Give --depth-units-per-meter.")
            units_per_meter = float(f"{1 / depth.get_units():.6g}")  # the unit is a 32-bit float
        for step in self._filters:
            depth = step.process(depth)
        stored = np.asarray(depth.get_data())
        if not self._depth_seen:
            self._depth_seen = True
            logger.info("Depth: %g units per meter", units_per_meter)
            if stored.shape[1] != self._streams["depth"].width():  # decimated, and padded
                self._calibrate(self._rig(depth.profile.as_video_stream_profile()))
        return integer_meters(stored, units_per_meter)


def enable(config: Any, profile: Any) -> None:
    size_px = profile.width(), profile.height()
    config.enable_stream(
        profile.stream_type(), profile.stream_index(), *size_px, profile.format(), profile.fps()
    )


def video_profiles(device: Any) -> dict[str, list[Any]]:
    """The color and the depth streams that can be read, the preferred format first."""
    offered = [profile for sensor in device.query_sensors() for profile in sensor.get_stream_profiles()]
    return {
        sensor: [
            profile.as_video_stream_profile()
            for name in formats
            for profile in offered
            if (profile.stream_type().name, profile.format().name) == (sensor, name)
        ]
        for sensor, formats in (("color", list(TO_RGB)), ("depth", ["z16"]))
    }


def lens_of(profile: Any) -> Lens:
    camera = profile.get_intrinsics()
    pinhole, size_px = Intrinsics(camera.fx, camera.fy, camera.ppx, camera.ppy), (camera.width, camera.height)
    model = camera.model.name
    if model == "kannala_brandt4":
        return Lens(pinhole.distorted(camera.coeffs[:4], fisheye=True), size_px)
    if model == "none" or not any(camera.coeffs):
        return Lens(pinhole, size_px)
    if model.endswith("brown_conrady"):  # the SDK projects all three variants forward
        return Lens(pinhole.distorted(camera.coeffs), size_px)
    raise InputError(f"The RealSense lens model {model} is not supported. Use a D400 or L500 camera.")


def _rgb(color: Any) -> np.ndarray:
    pixels = np.asarray(color.get_data()).view(np.uint8).reshape(color.height, color.width, -1)
    conversion = TO_RGB[color.profile.format().name]
    return pixels.copy() if conversion is None else cv2.cvtColor(pixels, conversion)
