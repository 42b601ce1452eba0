"""A RealSense camera."""

import logging
from typing import Any

from rgbd_edge.capture.attached import USB3_ADVICE
from rgbd_edge.capture.modes import Mode, choose_mode
from rgbd_edge.capture.realsense import sdk
from rgbd_edge.capture.realsense.pipeline import PipelineSource, enable, video_profiles
from rgbd_edge.capture.source import SourceOptions
from rgbd_edge.capture.streams import Image, absent
from rgbd_edge.core.errors import CameraError

logger = logging.getLogger(__name__)

DEFAULT_MODE = Mode(640, 480, 30)


class RealSenseSource(PipelineSource):
    def __init__(self, text: str, options: SourceOptions) -> None:
        super().__init__(text, options)
        try:
            self._open(text)
        except RuntimeError as error:
            raise CameraError(
                f"{self.description} does not start: {error}. Close other programs that use it, "
                "and run rgbd-run --doctor."
            ) from error

    def _open(self, text: str) -> None:
        # Looked up first, because start() waits 15 s for a camera that is not there.
        context = sdk.context()
        devices = sdk.devices(context)
        serial = text.partition(":")[2].strip() or min(devices, default="")
        if serial not in devices:
            found = [f"realsense:{other} ({sdk.describe(device)})" for other, device in devices.items()]
            raise absent(f"RealSense camera {serial}".strip(), found)
        device = devices[serial]
        name, advice = f"{sdk.describe(device)} ({serial})", USB3_ADVICE if sdk.on_usb2(device) else ""
        offered = _modes(device)
        mode = choose_mode(self._options.mode, offered, DEFAULT_MODE, name, advice)
        self.description = f"{name} at {mode}"
        if advice or (not self._options.mode and mode != DEFAULT_MODE):
            logger.warning("Using %s. %s", self.description, advice or f"It does not offer {DEFAULT_MODE}.")
        config = self._rs.config()
        config.enable_device(serial)
        self._use(offered[mode])
        for profile in offered[mode].values():
            enable(config, profile)
        self._pipeline = self._rs.pipeline(context)
        self._pipeline.start(config)

    def _stop(self) -> None:
        self._pipeline.stop()

    def _poll(self) -> list[Image] | None:
        try:
            return self._read(self._pipeline)
        except RuntimeError as error:
            raise CameraError(f"{self.description} was lost: {error}. Check its cable and power.") from error


def _modes(device: Any) -> dict[Mode, dict[str, Any]]:
    """Each color mode, with the depth stream of the same rate that is nearest in size."""
    profiles = video_profiles(device)
    modes: dict[Mode, dict[str, Any]] = {}
    for color in profiles["color"]:
        mismatch_px = {
            index: abs(depth.width() - color.width()) + abs(depth.height() - color.height())
            for index, depth in enumerate(profiles["depth"])
            if depth.fps() == color.fps()
        }
        if mismatch_px:
            depth = profiles["depth"][min(mismatch_px, key=mismatch_px.__getitem__)]
            modes.setdefault(
                Mode(color.width(), color.height(), color.fps()), {"color": color, "depth": depth}
            )
    return modes
