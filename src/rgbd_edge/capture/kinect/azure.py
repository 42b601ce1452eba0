"""Azure Kinect cameras through pyk4a, their recordings through PyAV, and their factory calibration."""

import ctypes
import logging
from collections.abc import Iterator
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import cv2
import msgspec
import numpy as np

from rgbd_edge.calibrate.rig import Rig
from rgbd_edge.capture.attached import camera_index
from rgbd_edge.capture.depth_units import StoredDepth
from rgbd_edge.capture.options import Mode, SourceOptions, choose_mode
from rgbd_edge.capture.source import ORDINARY_VIDEO, Aligner
from rgbd_edge.capture.streams import POLL_MS, Image, SdkSource, StreamSource
from rgbd_edge.core.errors import InputError
from rgbd_edge.core.frame import Frame, Intrinsics
from rgbd_edge.core.system import import_sdk

logger = logging.getLogger(__name__)

# Each mode is the middle of a binned sensor: that sensor's size, the crop's offset and the image's size.
_Mode = tuple[tuple[int, int], tuple[int, int], tuple[int, int]]
_DEPTH_MODES: dict[str, _Mode] = {
    "NFOV_UNBINNED": ((1024, 1024), (192, 180), (640, 576)),
    "NFOV_2X2BINNED": ((512, 512), (96, 90), (320, 288)),
    "WFOV_UNBINNED": ((1024, 1024), (0, 0), (1024, 1024)),
    "WFOV_2X2BINNED": ((512, 512), (0, 0), (512, 512)),
}
_COLOR_MODES: dict[str, _Mode] = {
    "720P": ((1280, 960), (0, 120), (1280, 720)),
    "1080P": ((1920, 1440), (0, 180), (1920, 1080)),
    "1440P": ((2560, 1920), (0, 240), (2560, 1440)),
    "1536P": ((2048, 1536), (0, 0), (2048, 1536)),
    "2160P": ((3840, 2880), (0, 360), (3840, 2160)),
    "3072P": ((4096, 3072), (0, 0), (4096, 3072)),
}
_BROWN_CONRADY = "CALIBRATION_LensDistortionModelBrownConrady"

DEFAULT_MODE = Mode(1280, 720, 30)
DEPTH_MODE = "NFOV_UNBINNED"
_SIZES_PX = [size_px for _, _, size_px in _COLOR_MODES.values()]
_MODES = [Mode(*size, rate) for size in _SIZES_PX for rate in (5, 15, 30) if (size[1], rate) != (3072, 30)]
_INSTALL = "Install the Azure Kinect Sensor SDK (libk4a1.4-dev), then run: pip install pyk4a"


class AzureKinectSource(SdkSource):
    def __init__(self, name: str, options: SourceOptions) -> None:
        mode = choose_mode(options.get("mode"), _MODES, DEFAULT_MODE, "The Azure Kinect")
        super().__init__(f"Azure Kinect ({name}) at {mode}", options)
        self._sdk = sdk = import_sdk("pyk4a", "The Azure Kinect", _INSTALL)
        color_mode = f"{mode.height_px}P"
        config = sdk.Config(
            color_resolution=sdk.ColorResolution[f"RES_{color_mode}"],
            color_format=sdk.ImageFormat.COLOR_BGRA32,
            depth_mode=sdk.DepthMode[DEPTH_MODE],
            camera_fps=sdk.FPS[f"FPS_{mode.rate_hz}"],
            synchronized_images_only=False,  # so that one sensor goes on when the other fails
        )
        self._device = sdk.PyK4A(config, device_id=camera_index(name, sdk.connected_device_count))
        try:
            self._device.open()
            self._calibrate(azure_rig(self._device.calibration_raw.encode(), DEPTH_MODE, color_mode))
            self._device.start()
        except sdk.K4AException as error:  # it carries no message
            needs = "it needs USB 3, its own power, and OpenGL 4.4 for its depth engine"
            raise self._not_starting(needs) from error
        finally:
            if self._device.opened and not self._device.is_running:
                self._device.close()

    def _poll(self) -> list[Image]:
        try:
            capture = self._device.get_capture(timeout=POLL_MS)
        except self._sdk.K4ATimeoutException:
            return []
        except self._sdk.K4AException as error:
            raise self._disconnected() from error
        images: list[Image] = []
        if (color := _present(capture.color)) is not None:
            rgb = cv2.cvtColor(color, cv2.COLOR_BGRA2RGB)
            images.append(("color", capture.color_timestamp_usec / 1e6, rgb))
        if (depth := _present(capture.depth)) is not None:
            stored = StoredDepth(depth.copy(), self._units_per_meter or 1000)
            images.append(("depth", capture.depth_timestamp_usec / 1e6, stored))
        return images

    def _stop(self) -> None:
        self._device.stop()


class AzureMkvSource(StreamSource):
    """A recording of k4arecorder. It needs no SDK."""

    def __init__(self, name: str, options: SourceOptions) -> None:
        self._path = path = Path(name).expanduser()
        super().__init__(str(path), options)
        remedy = 'In the rgbd-edge checkout, run: pip install ".[kinect]"'
        self._av = import_sdk("av", "An Azure Kinect recording", remedy)
        with ExitStack() as stack:
            try:
                # An absolute path and a fixed format, so that FFmpeg never takes either for a URL.
                self._file = stack.enter_context(self._av.open(str(path.absolute()), format="matroska"))
            except self._av.FFmpegError as error:
                raise InputError(
                    f"{path} cannot be read as Matroska: {error.strerror}. Copy or record it again."
                ) from error
            titled = {track.metadata.get("title", "").lower(): track for track in self._file.streams.video}
            self._sensors = self._tracks = {one: titled[one] for one in ("color", "depth") if one in titled}
            if not self._tracks:
                raise InputError(f"{path} is {ORDINARY_VIDEO}")
            self._aligner = Aligner(self._rig(), options)
            stack.pop_all()
        tracks = " and ".join(f"{sensor} {one.width}x{one.height}" for sensor, one in self._tracks.items())
        self.description = f"{path}: Azure Kinect recording, {tracks}"

    def close(self) -> None:
        super().close()
        self._file.close()

    def _rig(self) -> Rig:
        given = self._given_rig
        if given.second:
            return given
        attached: dict[Any, Any] = {
            one.metadata.get("filename"): one for one in self._file.streams.attachments
        }
        if "calibration.json" not in attached:
            if given.first and len(self._tracks) == 1:
                return given
            raise InputError(
                f"{self._path} has no calibration.json attached. Give a `calibration` of all its cameras."
            )
        modes = {name: one.metadata.get(f"K4A_{name.upper()}_MODE", "") for name, one in self._tracks.items()}
        try:
            factory = bytes(attached["calibration.json"].data)
            return azure_rig(factory, modes.get("depth", "OFF"), modes.get("color", "OFF")).updated(given)
        except InputError as error:
            raise InputError(f"{self._path}: {error}") from error

    def _frame(self, time_s: float, color: Any, depth: Any) -> Frame:
        if color is not None:
            color = np.ascontiguousarray(color.to_ndarray(format="rgb24"))
        if depth is not None:
            if not depth.format.name.startswith("gray16"):
                raise InputError(
                    f"{self._path} holds depth as {depth.format.name}, not 16-bit values. Give the recording "
                    "as k4arecorder wrote it."
                )
            depth = StoredDepth(depth.to_ndarray(), self._units_per_meter or 1000)
        return super()._frame(time_s, color, depth)

    def _images(self) -> Iterator[Image]:
        sensors = {track.index: sensor for sensor, track in self._tracks.items()}
        try:
            for packet in self._file.demux(*self._tracks.values()):
                sensor = sensors[packet.stream.index]
                try:
                    images: list[Any] = packet.decode()
                except self._av.FFmpegError:  # USB errors leave broken JPEGs in real recordings
                    logger.warning("Skipped a damaged %s image in %s.", sensor, self._path)
                    continue
                yield from ((sensor, image.time, image) for image in images)
        except self._av.FFmpegError as error:
            raise InputError(f"{self._path} is damaged from here on: {error}. Copy it again.") from error


def _present(image: np.ndarray | None) -> np.ndarray | None:
    """Give back the reference to None that pyk4a 1.5 takes for each absent image.

    Python 3.10 and 3.11 abort once None has none left, after some minutes with one sensor out.
    """
    if image is None:
        ctypes.pythonapi.Py_IncRef(ctypes.py_object(None))
    return image


def azure_rig(calibration_json: bytes, depth_mode: str, color_mode: str) -> Rig:
    """The modes are the SDK's names, such as "NFOV_UNBINNED" and "720P", "RES_720P" or "MJPG_720P".

    With `color_mode` "OFF", the rig is the depth camera alone.
    """
    try:
        listed = msgspec.json.decode(calibration_json.rstrip(b"\0"))["CalibrationInformation"]["Cameras"]
        cameras = {camera["Location"].removeprefix("CALIBRATION_CameraLocation"): camera for camera in listed}
        resolution = color_mode.upper().rpartition("_")[2]
        if resolution == "OFF":
            return Rig(_intrinsics(cameras["D0"], _DEPTH_MODES, depth_mode.upper()))
        color = _intrinsics(cameras["PV0"], _COLOR_MODES, resolution)
        if depth_mode.upper() in ("OFF", "PASSIVE_IR"):
            return Rig(color)
        # The file's pose takes points from depth to color; a rig's goes the other way.
        rotation = np.array(cameras["PV0"]["Rt"]["Rotation"], np.float64).reshape(3, 3).T
        translation_m = -rotation @ np.array(cameras["PV0"]["Rt"]["Translation"], np.float64)
        return Rig(
            color, _intrinsics(cameras["D0"], _DEPTH_MODES, depth_mode.upper()), rotation, translation_m
        )
    except InputError:
        raise
    except (msgspec.DecodeError, LookupError, TypeError, ValueError, AttributeError) as error:
        raise InputError(f"The factory calibration is damaged ({error!r}). Give `calibration`.") from error


def _intrinsics(camera: dict, modes: dict[str, _Mode], mode: str) -> Intrinsics:
    if mode not in modes:
        raise InputError(f"The Azure Kinect mode '{mode}' is not supported. Choose from: {', '.join(modes)}.")
    if (model := camera["Intrinsics"]["ModelType"]) != _BROWN_CONRADY:
        raise InputError(f"The lens model {model} is not supported. Give `calibration`.")
    (width, height), (left, top), size_px = modes[mode]
    cx, cy, fx, fy, k1, k2, k3, k4, k5, k6, _, _, p2, p1 = camera["Intrinsics"]["ModelParameters"][:14]
    intrinsics = Intrinsics(
        fx * width, fy * height, cx * width - left - 0.5, cy * height - top - 0.5, size_px=size_px
    )
    return intrinsics.distorted((k1, k2, p1, p2, k3, k4, k5, k6))
