"""Kinects with no hardware: libfreenect's own fakenect, and stand-ins for pyk4a 1.5 and pylibfreenect2."""

import ctypes
import json
import shutil
import sys
from enum import IntEnum
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest

from rgbd_edge.capture.kinect import v1


@pytest.fixture
def fakenect(tmp_path, monkeypatch):
    """Write a dump whose clock wraps after the second frame, and play it in place of a camera."""
    library = next(Path("/usr/lib").glob("*/fakenect/libfreenect.so.0.5"), None)
    if library is None:
        pytest.skip("needs Debian's libfreenect-bin")

    def play(stored=700, count=5):
        depth = b"P5 640 480 65535\n" + np.full((480, 640), stored, "<u2").tobytes()
        color = b"P6 640 480 255\n" + np.full((480, 640, 3), (255, 0, 0), np.uint8).tobytes()
        names = []
        for number in range(count):
            stamp = f"{1 + 0.25 * number:f}-{(number * 2_000_000 - 3_000_000) % 2**32}"
            for name, data in ((f"d-{stamp}.pgm", depth), (f"r-{stamp}.ppm", color)):
                (tmp_path / name).write_bytes(data)
                names.append(f"{name}\n")
        (tmp_path / "INDEX.txt").write_text("".join(names))
        monkeypatch.setenv("FAKENECT_PATH", str(tmp_path))
        # A copy, because the library keeps its place in the dump for as long as it is loaded.
        monkeypatch.setattr(v1, "LIBRARY_NAMES", [shutil.copy(library, tmp_path)])
        return "kinect-v1"

    return play


class K4AException(Exception):
    pass


class K4ATimeoutException(K4AException):
    pass


class FakeAzure:
    """`script` gives what capture n holds, or an error to raise. One color buffer serves every capture."""

    opened = is_running = False

    def __init__(self):
        self.script, self.number = lambda number: ("color", "depth"), 0
        self.color = np.full((720, 1280, 4), 255, np.uint8)
        lens = {
            "ModelType": "CALIBRATION_LensDistortionModelBrownConrady",
            "ModelParameters": [0.5] * 4 + [0] * 10,
        }
        pose = {"Rotation": np.eye(3).ravel().tolist(), "Translation": [0, 0, 0]}
        cameras = [
            {"Location": f"CALIBRATION_CameraLocation{name}", "Intrinsics": lens, "Rt": pose}
            for name in ("D0", "PV0")
        ]
        self.calibration_raw = json.dumps({"CalibrationInformation": {"Cameras": cameras}})

    def open(self):
        self.opened = True

    def close(self):
        self.opened = False

    def start(self):
        self.is_running = True

    def stop(self):
        self.opened = self.is_running = False

    def get_capture(self, timeout):
        self.number += 1
        holds = self.script(self.number)
        if isinstance(holds, Exception):
            raise holds
        self.color[..., :3] = (0, 0, self.number % 256)
        for _ in {"color", "depth"} - set(holds):
            ctypes.pythonapi.Py_DecRef(ctypes.py_object(None))  # as pyk4a 1.5 does
        return SimpleNamespace(
            color=self.color if "color" in holds else None,
            depth=np.full((576, 640), 1500, np.uint16) if "depth" in holds else None,
            color_timestamp_usec=self.number * 33333,
            depth_timestamp_usec=self.number * 33333 + 100,
        )


@pytest.fixture
def azure_kinect(monkeypatch):
    device = FakeAzure()
    module = SimpleNamespace(
        Config=dict,
        ColorResolution=IntEnum("ColorResolution", "RES_720P RES_1080P"),
        ImageFormat=IntEnum("ImageFormat", "COLOR_BGRA32"),
        DepthMode=IntEnum("DepthMode", "NFOV_UNBINNED"),
        FPS=IntEnum("FPS", "FPS_5 FPS_15 FPS_30"),
        K4AException=K4AException,
        K4ATimeoutException=K4ATimeoutException,
        PyK4A=lambda config, device_id: device,
        connected_device_count=lambda: 1,
    )
    monkeypatch.setitem(sys.modules, "pyk4a", module)
    return device


class DeviceHandle:
    """Laid out as pylibfreenect2's: one pointer, which is null if the camera did not open."""

    __slots__ = ("device",)

    def __getattr__(self, name):
        return getattr(DeviceHandle.device.__get__(self), name)


class FakeKinectV2:
    """The device, its listener and its registration. It sees red at 1 m in the mirrored image's top left."""

    number = held = 0
    running = silent = in_use = False

    def open(self, index, pipeline=None):
        self.pipeline, handle = pipeline, DeviceHandle()
        if not self.in_use:
            handle.device = self
        return handle

    def start(self):
        self.running = True

    def stop(self):
        self.running = False

    def close(self):
        assert not self.running

    def setColorFrameListener(self, listener):
        assert listener is self

    setIrAndDepthFrameListener = setColorFrameListener

    def getColorCameraParams(self):
        assert self.running
        return SimpleNamespace(fx=1080, fy=1080, cx=950, cy=540)

    getIrCameraParams = getColorCameraParams

    def hasNewFrame(self):
        return not self.silent

    def waitForNewFrame(self, frame_map=None, milliseconds=-1):
        assert not self.silent  # a build without ENABLE_CXX11 would hang, whatever the timeout
        self.number, self.held = self.number + 1, self.held + 1
        pixels = np.zeros((1080, 1920, 4), np.uint8)
        pixels[0, 0] = (0, 0, 255, 0)
        frame = SimpleNamespace(timestamp=self.number * 267, asarray=pixels.view)
        return {"color": frame, "depth": frame}

    def release(self, frame_map):
        self.held -= 1

    def apply(self, rgb, depth, undistorted, registered, enable_filter=True, bigdepth=None):
        depth_mm = bigdepth.asarray(np.float32)
        assert depth_mm.shape == (1082, 1920)
        depth_mm[:] = 2000
        depth_mm[1, :4] = 1000, np.inf, np.nan, -1


@pytest.fixture
def kinect_v2(monkeypatch):
    device = FakeKinectV2()
    module = SimpleNamespace(
        setGlobalLogger=lambda logger: None,
        Freenect2=lambda: SimpleNamespace(enumerateDevices=lambda: 1, openDevice=device.open),
        CpuPacketPipeline=lambda: "cpu",
        FrameType=SimpleNamespace(Color=1, Depth=4),
        SyncMultiFrameListener=lambda frame_types: device,
        Registration=lambda irparams, cparams: device,
        Frame=lambda width, height, size: SimpleNamespace(asarray=np.empty((height, width), np.float32).view),
    )
    monkeypatch.setitem(sys.modules, "pylibfreenect2", module)
    return device
