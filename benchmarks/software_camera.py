"""A D435 at 1280x720 with no hardware, inside the real RealSense SDK."""

import time
from collections.abc import Sequence

import cv2
import numpy as np
import pyrealsense2 as rs

SIZE_PX, RATE_HZ = (1280, 720), 30
COLOR_FOCAL_PX, DEPTH_FOCAL_PX, BASELINE_M = 915, 640, 0.015
_STREAMS = (rs.stream.color, rs.format.rgb8, COLOR_FOCAL_PX), (rs.stream.depth, rs.format.z16, DEPTH_FOCAL_PX)
Raw = tuple[np.ndarray, np.ndarray]  # RGB, and millimeters as the depth camera sees them


def as_raw(color: np.ndarray, depth_m: np.ndarray) -> Raw:
    """An aligned frame, enlarged and cut to the camera's size. Depth gets the wider lens, but no parallax."""

    def seen(image: np.ndarray, focal_px: float, flags: int) -> np.ndarray:
        zoom = SIZE_PX[0] / image.shape[1] * focal_px / COLOR_FOCAL_PX
        matrix = np.c_[zoom * np.eye(2), (np.array(SIZE_PX) - zoom * np.array(image.shape[1::-1])) / 2]
        return cv2.warpAffine(image, matrix, SIZE_PX, flags=flags, borderMode=cv2.BORDER_REPLICATE)

    depth_mm = np.rint(depth_m * 1000).astype(np.uint16)
    return seen(color, COLOR_FOCAL_PX, cv2.INTER_LINEAR), seen(depth_mm, DEPTH_FOCAL_PX, cv2.INTER_NEAREST)


class SoftwareCamera:
    """Sends `images` round and round, one pair for each call of `send_next`."""

    def __init__(self, images: Sequence[Raw]) -> None:
        self._images, self._number, self._streams = images, 0, []
        self._device = rs.software_device()
        for field, text in {"name": "D435", "serial_number": "1", "usb_type_descriptor": "3.2"}.items():
            self._device.register_info(getattr(rs.camera_info, field), text)
        for uid, ((kind, layout, focal_px), image) in enumerate(zip(_STREAMS, images[0], strict=True), 1):
            lens, stream = rs.intrinsics(), rs.video_stream()
            lens.width, lens.height = stream.width, stream.height = SIZE_PX
            lens.fx, lens.fy, lens.ppx, lens.ppy = focal_px, focal_px, SIZE_PX[0] / 2, SIZE_PX[1] / 2
            stream.type, stream.uid, stream.fmt, stream.intrinsics = kind, uid, layout, lens
            stream.fps, stream.bpp = RATE_HZ, image.strides[1]
            sensor = self._device.add_sensor(kind.name)
            self._streams.append((sensor, sensor.add_video_stream(stream, True).as_video_stream_profile()))
        (_, color), (depth_sensor, depth) = self._streams
        depth_sensor.add_read_only_option(rs.option.depth_units, 0.001)
        pose = rs.extrinsics()
        pose.rotation, pose.translation = np.eye(3).ravel().tolist(), [BASELINE_M, 0, 0]
        depth.register_extrinsics_to(color, pose)
        self._device.create_matcher(rs.matchers.default)

    def plug(self, context: rs.context) -> None:
        self._plugged = []  # a context keeps a software device only while something holds it
        context.set_devices_changed_callback(lambda event: self._plugged.append(event.get_new_devices()))
        self._device.add_to(context)

    def start(self, context: rs.context) -> rs.pipeline:
        """As a user's own program does."""
        pipeline, config = rs.pipeline(context), rs.config()
        for kind, layout, _ in _STREAMS:
            config.enable_stream(kind, *SIZE_PX, layout, RATE_HZ)
        pipeline.start(config)
        self.settle()
        return pipeline

    def settle(self) -> None:
        """The SDK hands on the first images alone, until it has seen both streams."""
        for _ in range(5):
            self.send_next()

    def send_next(self) -> None:
        self._number += 1
        pair = self._images[self._number % len(self._images)]
        for (sensor, profile), image in zip(self._streams, pair, strict=True):
            frame = rs.software_video_frame()
            frame.pixels, frame.profile, frame.frame_number = image, profile, self._number
            frame.stride, frame.bpp = image.strides[:2]
            frame.timestamp, frame.depth_units = self._number * 1000 / RATE_HZ, 0.001
            sensor.on_video_frame(frame)
        time.sleep(0.002)  # for the SDK's own thread to pair them
