"""A Kinect for Xbox 360, through the C interface of libfreenect, which has no maintained Python wheel."""

import ctypes
import logging
import threading
from collections import deque
from contextlib import suppress
from ctypes import c_int8, c_int16, c_int32, c_long, c_uint32, c_void_p
from functools import partial

import numpy as np

from rgbd_edge.calibrate.rig import Rig
from rgbd_edge.capture.attached import camera_index
from rgbd_edge.capture.depth_units import StoredDepth
from rgbd_edge.capture.options import Mode, SourceOptions, choose_mode
from rgbd_edge.capture.streams import POLL_MS, Image, SdkSource, TickClock
from rgbd_edge.core.errors import BackendError, InputError
from rgbd_edge.core.frame import Intrinsics

logger = logging.getLogger(__name__)

MODE = Mode(640, 480, 30)
PROJECTOR_BASELINE_M = 0.075
IR_FOCAL_PX = 580.0
MAX_RANGE_M = 10.0
# Typical values: libfreenect gives no camera matrix. The IR camera is on the color camera's left.
_COLOR = Intrinsics(525, 525, 319.5, 239.5, size_px=MODE.size_px)
_IR = Intrinsics(IR_FOCAL_PX, IR_FOCAL_PX, 319.5, 239.5, size_px=MODE.size_px)
_UNREGISTERED = Rig(_COLOR, _IR, translation_m=np.array([0.025, 0, 0]))

LIBRARY_NAMES = ("libfreenect.so.0.5", "libfreenect.so.0", "libfreenect.dylib")
CAMERA_SUBDEVICE = 2
INTERRUPTED = -10  # libusb was woken by a signal
VGA = 1
VIDEO_RGB = 0
DEPTH_11BIT, DEPTH_REGISTERED, DEPTH_MM = 0, 4, 5

Callback = ctypes.CFUNCTYPE(None, c_void_p, c_void_p, c_uint32)  # device, pixels, ticks


class FrameMode(ctypes.Structure):
    _fields_ = (
        ("reserved", c_uint32),
        ("resolution", c_int32),
        ("format", c_int32),
        ("bytes", c_int32),
        ("size_px", c_int16 * 2),
        ("bits_rate_and_validity", c_int8 * 4),
    )


class Timeval(ctypes.Structure):
    _fields_ = (("seconds", c_long), ("microseconds", c_long))


def raw_to_meters(
    raw: np.ndarray, focal_px: float = IR_FOCAL_PX, raw_at_infinity: float = 1090
) -> np.ndarray:
    """Float32 meters from 11-bit values, 0 where missing (2047) or out of range.

    This is equation 8 of Spinello and Arras (2012) without its factor of 255 for gray levels. They set
    `raw_at_infinity` to 1032, the largest value that they use; a typical camera's meters need about 1090.
    """
    disparity_px = (np.float32(raw_at_infinity) - np.asarray(raw, np.float32)) / 8
    product = np.float32(PROJECTOR_BASELINE_M * focal_px)
    in_range = disparity_px >= product / MAX_RANGE_M
    return np.divide(product, disparity_px, out=np.zeros_like(disparity_px), where=in_range)


class KinectV1Source(SdkSource):
    def __init__(self, name: str, options: SourceOptions) -> None:
        super().__init__(f"Kinect v1 ({name}) at {MODE}", options)
        choose_mode(options.get("mode"), [MODE], MODE, "The Kinect v1")
        self._library = _load()
        self._context, self._device = c_void_p(), c_void_p()
        self._clock = TickClock(60e6)
        self._newest: deque[tuple[str, float, bytes]] = deque(maxlen=4)
        self._arrived = threading.Event()
        self._failed = False
        self._check(self._library.freenect_init(ctypes.byref(self._context), None))
        try:
            self._open(camera_index(name, lambda: self._library.freenect_num_devices(self._context)))
        except BaseException:
            self._release()
            raise
        # USB packets are lost unless they are collected all the time, also while the reader is busy.
        self._collector = threading.Thread(target=self._collect, daemon=True)
        self._collector.start()

    def _open(self, index: int) -> None:
        library, device = self._library, self._device
        modes = depth_modes(library)
        wanted = DEPTH_MM if self._given_rig.second else DEPTH_REGISTERED
        self._format = wanted if wanted in modes else DEPTH_11BIT
        self._calibrate(Rig(_COLOR) if self._format == DEPTH_REGISTERED else _UNREGISTERED)
        if self._format == DEPTH_11BIT:
            if self._units_per_meter:
                raise InputError(
                    "This libfreenect's raw depth has no unit. Leave out `depth_units_per_meter`."
                )
            logger.warning(
                "This libfreenect gives only raw depth. Meters come from a typical camera's curve."
            )
        library.freenect_select_subdevices(self._context, CAMERA_SUBDEVICE)
        self._check(library.freenect_open_device(self._context, ctypes.byref(device), index))
        video = library.freenect_find_video_mode(VGA, VIDEO_RGB)
        self._check(library.freenect_set_video_mode(device, video))
        self._check(library.freenect_set_depth_mode(device, modes[self._format]))
        self._on_color = Callback(partial(self._receive, "color", video.bytes))
        self._on_depth = Callback(partial(self._receive, "depth", modes[self._format].bytes))
        library.freenect_set_video_callback(device, self._on_color)
        library.freenect_set_depth_callback(device, self._on_depth)
        self._check(library.freenect_start_video(device))
        self._check(library.freenect_start_depth(device))

    def _check(self, status: int) -> None:
        if status < 0:
            raise self._not_starting(f"libfreenect gives error {status}, as it does without the power supply")

    def _receive(self, sensor: str, size_bytes: int, device: int, pixels: int, ticks: int) -> None:
        self._newest.append((sensor, self._clock.seconds(ticks), ctypes.string_at(pixels, size_bytes)))
        self._arrived.set()

    def _collect(self) -> None:
        while not self._closed and not self._failed:
            timeout = ctypes.byref(Timeval(0, 1000 * POLL_MS))
            status = self._library.freenect_process_events_timeout(self._context, timeout)
            self._failed = status < 0 and status != INTERRUPTED

    def _poll(self) -> list[Image]:
        lost = self._failed
        self._arrived.wait(POLL_MS / 1000)
        self._arrived.clear()
        received = [self._newest.popleft() for _ in range(len(self._newest))]
        if lost and not received:
            raise self._disconnected()
        return [(sensor, time_s, self._decode(sensor, data)) for sensor, time_s, data in received]

    def _decode(self, sensor: str, data: bytes) -> np.ndarray | StoredDepth:
        if sensor == "color":
            return np.frombuffer(data, np.uint8).reshape(MODE.height_px, MODE.width_px, 3).copy()
        stored = np.frombuffer(data, np.uint16).reshape(MODE.height_px, MODE.width_px)
        if self._format == DEPTH_11BIT:
            return raw_to_meters(stored)
        return StoredDepth(stored, self._units_per_meter or 1000)

    def _stop(self) -> None:
        self._collector.join()
        self._release()

    def _release(self) -> None:
        if self._device:
            # Closing stops only one stream, and would free the device under the other's transfers.
            self._library.freenect_stop_depth(self._device)
            self._library.freenect_stop_video(self._device)
            self._library.freenect_close_device(self._device)
        self._library.freenect_shutdown(self._context)


def _load() -> ctypes.CDLL:
    for name in LIBRARY_NAMES:
        with suppress(OSError):
            library = ctypes.CDLL(name)
            library.freenect_find_video_mode.restype = FrameMode
            library.freenect_get_depth_mode.restype = FrameMode
            return library
    raise BackendError("The Kinect v1 needs libfreenect. Run: sudo apt install libfreenect-dev")


def depth_modes(library: ctypes.CDLL) -> dict[int, FrameMode]:
    """By format. Older releases of fakenect abort when asked for a mode that is not in their list."""
    modes = map(library.freenect_get_depth_mode, range(library.freenect_get_depth_mode_count()))
    return {mode.format: mode for mode in modes if mode.resolution == VGA}
