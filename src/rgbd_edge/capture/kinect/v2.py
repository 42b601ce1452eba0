"""A Kinect for Xbox One, through libfreenect2."""

import ctypes
import os
import sys
import time
from typing import Any

import cv2
import numpy as np

from rgbd_edge.calibrate.rig import Rig
from rgbd_edge.capture.attached import camera_index
from rgbd_edge.capture.options import Mode, SourceOptions, choose_mode
from rgbd_edge.capture.streams import POLL_MS, Image, SdkSource, TickClock
from rgbd_edge.core.frame import Intrinsics
from rgbd_edge.core.system import import_sdk

MODE = Mode(1920, 1080, 30)
_TICKS_PER_S = 8000  # as measured in libfreenect2's issue 849; its header says roughly 10000
# Its Tegra decoder swaps red and blue, and pylibfreenect2 does not say which decoder ran.
_INSTALL = (
    "Build libfreenect2 with -DENABLE_TEGRAJPEG=OFF, then run: pip install 'cython<3' setuptools wheel && "
    "pip install --no-build-isolation pylibfreenect2"
)


class KinectV2Source(SdkSource):
    def __init__(self, name: str, options: SourceOptions) -> None:
        super().__init__(f"Kinect v2 ({name}) at {MODE}", options)
        choose_mode(options.get("mode"), [MODE], MODE, "The Kinect v2")
        sdk = import_sdk("pylibfreenect2", "The Kinect v2", _INSTALL)
        sdk.setGlobalLogger(None)  # it writes to standard output, where our results go
        self._context = sdk.Freenect2()
        index = camera_index(name, self._context.enumerateDevices)
        self._device = self._context.openDevice(index, pipeline=_depth_pipeline(sdk))
        if not _is_open(self._device):
            raise self._not_starting("libfreenect2 cannot open it")
        self._listener = sdk.SyncMultiFrameListener(sdk.FrameType.Color | sdk.FrameType.Depth)
        self._device.setColorFrameListener(self._listener)
        self._device.setIrAndDepthFrameListener(self._listener)
        self._device.start()  # the calibration is read from the camera here
        try:
            color = self._device.getColorCameraParams()
            self._registration = sdk.Registration(self._device.getIrCameraParams(), color)
            unmirrored = Intrinsics(
                color.fx, color.fy, MODE.width_px - 1 - color.cx, color.cy, size_px=MODE.size_px
            )
            self._calibrate(Rig(unmirrored))
        except BaseException:
            self.close()
            raise
        self._scratch = sdk.Frame(512, 424, 4), sdk.Frame(512, 424, 4)
        self._aligned = sdk.Frame(MODE.width_px, MODE.height_px + 2, 4)  # a blank row above and below
        self._clock = TickClock(_TICKS_PER_S)

    def _poll(self) -> list[Image]:
        # The SDK's own timeout works only where it was built with ENABLE_CXX11. Elsewhere it waits for ever.
        end_s = time.monotonic() + POLL_MS / 1000
        while not self._listener.hasNewFrame():
            if time.monotonic() > end_s:
                return []
            time.sleep(0.002)
        frames = self._listener.waitForNewFrame()
        try:
            color, depth = frames["color"], frames["depth"]
            self._registration.apply(color, depth, *self._scratch, bigdepth=self._aligned)
            # The camera mirrors both images, which would put objects on the robot's wrong side.
            rgb = cv2.flip(cv2.cvtColor(color.asarray(np.uint8), cv2.COLOR_BGRA2RGB), 1)
            depth_m = cv2.flip(self._aligned.asarray(np.float32)[1:-1], 1)
            depth_m /= np.float32(self._units_per_meter or 1000)
            depth_m[~np.isfinite(depth_m) | (depth_m < 0)] = 0
            return [
                ("color", self._clock.seconds(color.timestamp), rgb),
                ("depth", self._clock.seconds(depth.timestamp), depth_m),
            ]
        finally:
            self._listener.release(frames)

    def _stop(self) -> None:
        self._device.stop()
        self._device.close()


def _depth_pipeline(sdk: Any) -> Any:
    """None leaves the choice to the SDK. It prefers OpenGL, which ends the process if there is no display."""
    has_display = sys.platform != "linux" or os.environ.get("DISPLAY") or os.environ.get("WAYLAND_DISPLAY")
    if has_display or os.environ.get("LIBFREENECT2_PIPELINE"):
        return None
    return getattr(sdk, "CudaPacketPipeline", sdk.CpuPacketPipeline)()


def _is_open(device: Any) -> bool:
    """pylibfreenect2 wraps the null pointer of a failed opening, and then every call on it crashes.

    It offers no way to ask, but that pointer is the only field of the object.
    """
    return bool(ctypes.c_void_p.from_address(id(device) + object.__basicsize__).value)
