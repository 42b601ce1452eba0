"""The few calls of libfreenect that the Kinect v1 needs. It has no maintained Python wheel."""

import ctypes
from contextlib import suppress
from ctypes import c_int8, c_int16, c_int32, c_long, c_uint32, c_void_p

from rgbd_edge.core.errors import BackendError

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


def load() -> ctypes.CDLL:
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
