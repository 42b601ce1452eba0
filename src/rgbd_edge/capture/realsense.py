"""RealSense cameras and their recordings, through pyrealsense2."""

import logging
import math
from pathlib import Path
from typing import Any

import numpy as np

from rgbd_edge.calibrate.rig import Rig
from rgbd_edge.capture.attached import USB3_ADVICE, absent
from rgbd_edge.capture.depth_units import StoredDepth
from rgbd_edge.capture.options import Mode, SourceOptions, choose_mode
from rgbd_edge.capture.streams import POLL_MS, Image, SdkSource, to_rgb
from rgbd_edge.core.errors import InputError, brief, printable
from rgbd_edge.core.frame import Intrinsics
from rgbd_edge.core.system import import_sdk

logger = logging.getLogger(__name__)

DEFAULT_MODE = Mode(640, 480, 30)
FILTERS = ("decimation", "spatial", "temporal", "hole-filling")  # in the order in which they run
_FORMATS = {"color": ("rgb8", "bgr8", "rgba8", "bgra8", "yuyv", "uyvy"), "depth": ("z16",)}  # the best first


class _PipelineSource(SdkSource):
    """What a camera and its recordings share: from the SDK's framesets to our images."""

    def __init__(self, description: str, options: SourceOptions) -> None:
        super().__init__(description, options)
        asked = (options.get("depth_filters") or "").lower().replace("_", "-")
        names = set(asked.replace(",", " ").split())
        if unknown := sorted(names.difference(FILTERS)):
            raise InputError(f"{unknown[0]!r} is not a depth filter. Choose from: {', '.join(FILTERS)}.")
        self._rs = _library()
        self._filters = [
            getattr(self._rs, f"{one.replace('-', '_')}_filter")() for one in FILTERS if one in names
        ]
        self._depth_seen = False
        self._depth_time_ms = None

    def _use(self, streams: dict[str, Any]) -> None:
        """`streams` holds the profile of "color", of "depth" or of both."""
        self._sensors = self._streams = streams
        self._calibrate(self._rig(streams.get("depth")))

    def _rig(self, depth: Any) -> Rig:
        color = self._streams.get("color")
        if color is None or depth is None:
            return Rig(_intrinsics(depth if color is None else color))
        pose = color.get_extrinsics_to(self._streams["depth"])
        rotation = np.reshape(pose.rotation, (3, 3), order="F")
        return Rig(_intrinsics(color), _intrinsics(depth), rotation, np.array(pose.translation))

    def _read(self, pipeline: Any) -> list[Image]:
        arrived, frames = pipeline.try_wait_for_frames(POLL_MS)
        if not arrived:
            return []
        # Everything is copied: the SDK stops delivering once about 16 of its buffers are held.
        images: list[Image] = []
        if color := frames.get_color_frame():
            pixels = np.asarray(color.get_data()).view(np.uint8).reshape(color.height, color.width, -1)
            images.append(
                ("color", color.timestamp / 1000, to_rgb(pixels, color.profile.format().name.rstrip("8")))
            )
        depth = frames.get_depth_frame()
        if depth and depth.timestamp != self._depth_time_ms:  # the temporal filter must see each once
            self._depth_time_ms = depth.timestamp
            images.append(("depth", depth.timestamp / 1000, self._stored(depth)))
        return images

    def _stored(self, depth: Any) -> StoredDepth:
        own = float(f"{1 / depth.get_units():.6g}") if depth.get_units() > 0 else None  # a 32-bit float
        units_per_meter = self._units_per_meter or own
        if not units_per_meter:
            raise InputError(f"{self.description} states no depth unit. Give `depth_units_per_meter`.")
        if own not in (None, units_per_meter) and "depth_units_per_meter" not in self._options:
            # A recording's camera.json states the unit of its own files, which need not be the device's.
            raise InputError(
                f"{self.description} gives {own:g} depth units per meter, but `calibration` states "
                f"{units_per_meter:g}. Say which holds with `depth_units_per_meter`."
            )
        for step in self._filters:
            depth = step.process(depth)
        stored = np.asarray(depth.get_data())
        if not self._depth_seen:
            self._depth_seen = True
            logger.info("Depth: %g units per meter", units_per_meter)
            if stored.shape[1] != self._streams["depth"].width():  # decimated, and padded
                self._calibrate(self._rig(depth.profile.as_video_stream_profile()))
        return StoredDepth(stored.copy(), units_per_meter)


class RealSenseSource(_PipelineSource):
    def __init__(self, name: str, options: SourceOptions) -> None:
        super().__init__(name, options)
        try:
            self._open(name)
        except RuntimeError as error:
            raise self._not_starting(error) from error

    def _open(self, name: str) -> None:
        # Looked up first, because start() waits 15 s for a camera that is not there.
        context = new_context()
        devices = _devices(context)
        serial = name.partition(":")[2].strip() or min(devices, default="")
        if serial not in devices:
            found = [f"realsense:{other} ({_describe(device)})" for other, device in devices.items()]
            raise absent(f"RealSense camera {serial}".strip(), found)
        device = devices[serial]
        camera, advice = f"{_describe(device)} ({serial})", _usb_advice(device)
        offered = _modes(device)
        mode = choose_mode(self._options.get("mode"), offered, DEFAULT_MODE, camera, advice)
        self.description = f"{camera} at {mode}"
        if advice or (not self._options.get("mode") and mode != DEFAULT_MODE):
            logger.warning("Using %s. %s", self.description, advice or f"It does not offer {DEFAULT_MODE}.")
        config = self._rs.config()
        config.enable_device(serial)
        self._use(offered[mode])
        for profile in offered[mode].values():
            _enable(config, profile)
        self._pipeline = self._rs.pipeline(context)
        self._pipeline.start(config)

    def _stop(self) -> None:
        self._pipeline.stop()

    def _poll(self) -> list[Image] | None:
        try:
            return self._read(self._pipeline)
        except RuntimeError as error:
            raise self._disconnected(error) from error


class RealSenseRecording(_PipelineSource):
    live = False

    def __init__(self, name: str, options: SourceOptions) -> None:
        path = Path(name).expanduser()
        super().__init__(f"RealSense recording {path}", options)
        self._path = path
        self._players: dict[str, tuple[Any, Any]] = {}
        self._next: dict[str, Image] = {}
        try:
            self._device = new_context().load_device(str(path))
            streams = {sensor: found[0] for sensor, found in _video_profiles(self._device).items() if found}
            if not streams:
                raise InputError(f"{path} holds neither Z16 depth nor 8-bit color. Record those two streams.")
            self._use(streams)
            for sensor, profile in self._streams.items():
                self._players[sensor] = self._play(profile)
        except RuntimeError as error:
            self.close()
            raise self._unreadable(error) from error
        self._playing = set(self._players)

    def _play(self, profile: Any) -> tuple[Any, Any]:
        """One player for each stream: a shared one starts reading before its second sensor listens."""
        pipeline, config = self._rs.pipeline(new_context()), self._rs.config()
        config.enable_device_from_file(str(self._path), repeat_playback=False)
        _enable(config, profile)
        playback = config.resolve(pipeline).get_device().as_playback()
        playback.set_real_time(False)  # after the start, this races with the first frames
        pipeline.start(config)
        return pipeline, playback

    def _poll(self) -> list[Image] | None:
        for sensor in self._playing - self._next.keys():
            pipeline, playback = self._players[sensor]
            try:
                # Asked before the wait, because the last frames are still queued when the status changes.
                ended = playback.current_status() == self._rs.playback_status.stopped
                images = self._read(pipeline)
            except RuntimeError as error:
                raise self._unreadable(error) from error
            if images:
                self._next[sensor] = images[0]
            elif ended:
                self._playing.remove(sensor)
            else:
                return []
        if not self._next:
            return None
        return [self._next.pop(min(self._next, key=lambda sensor: self._next[sensor][1]))]

    def _stop(self) -> None:
        for pipeline, _ in self._players.values():
            pipeline.stop()

    def _unreadable(self, error: RuntimeError) -> InputError:
        return InputError(
            f"The SDK cannot read {self.description}: {brief(error)}. If it was cut short, "
            "copy or record it again. A .db3 file needs a recent SDK: pip install -U pyrealsense2"
        )


def list_devices() -> list[tuple[str, str]]:
    """The name that opens each camera, and its state. Only the SDK knows the serial that it goes by."""
    return [
        (f"realsense:{serial}", f"{_describe(device)}. {_usb_advice(device)}".removesuffix(". "))
        for serial, device in _devices(new_context()).items()
    ]


def _library() -> Any:
    remedy = 'In the rgbd-edge checkout, run: pip install ".[realsense]"; sudo apt install libusb-1.0-0'
    return import_sdk("pyrealsense2", "RealSense", remedy)


def new_context() -> Any:
    # Stated here, because a realsense-config.json in the home folder can switch network discovery on.
    return _library().context({"dds": {"enabled": False}})


def _devices(context: Any) -> dict[str, Any]:
    """By serial number. On some systems the SDK also lists webcams, which have no depth."""
    found = [device for device in context.query_devices() if _info(device, "name") != "Platform Camera"]
    return {_info(device, "serial_number"): device for device in found}


def _describe(device: Any) -> str:
    link = _info(device, "usb_type_descriptor")
    return (_info(device, "name") or "RealSense") + (f" on USB {link}" if link else "")


def _usb_advice(device: Any) -> str:
    return USB3_ADVICE if _info(device, "usb_type_descriptor").startswith("2") else ""


def _info(device: Any, name: str) -> str:
    field = getattr(_library().camera_info, name)
    return printable(device.get_info(field)) if device.supports(field) else ""


def _modes(device: Any) -> dict[Mode, dict[str, Any]]:
    """Each color mode, with the depth stream of the same rate that is nearest in size."""
    profiles = _video_profiles(device)
    modes: dict[Mode, dict[str, Any]] = {}
    for color in profiles["color"]:
        mode = Mode(color.width(), color.height(), color.fps())
        if depths := [depth for depth in profiles["depth"] if depth.fps() == mode.rate_hz]:
            depth = min(depths, key=lambda one: math.dist((one.width(), one.height()), mode.size_px))
            modes.setdefault(mode, {"color": color, "depth": depth})
    return modes


def _enable(config: Any, profile: Any) -> None:
    layout = profile.width(), profile.height(), profile.format(), profile.fps()
    config.enable_stream(profile.stream_type(), profile.stream_index(), *layout)


def _video_profiles(device: Any) -> dict[str, list[Any]]:
    """The color and the depth streams that can be read, the preferred format first."""
    offered = [profile for sensor in device.query_sensors() for profile in sensor.get_stream_profiles()]
    return {
        sensor: [
            profile.as_video_stream_profile()
            for name in formats
            for profile in offered
            if (profile.stream_type().name, profile.format().name) == (sensor, name)
        ]
        for sensor, formats in _FORMATS.items()
    }


def _intrinsics(profile: Any) -> Intrinsics:
    own = profile.get_intrinsics()
    camera = Intrinsics(own.fx, own.fy, own.ppx, own.ppy, size_px=(own.width, own.height))
    model = own.model.name
    if model == "kannala_brandt4":
        return camera.distorted(own.coeffs[:4], fisheye=True)
    if model == "none" or not any(own.coeffs):
        return camera
    if model.endswith("brown_conrady"):  # the SDK projects all three variants forward
        return camera.distorted(own.coeffs)
    raise InputError(f"The RealSense lens model {model} is not supported. Use a D400 or L500 camera.")
