"""An Azure Kinect, through pyk4a."""

import cv2

from rgbd_edge.capture.depth_units import integer_meters
from rgbd_edge.capture.kinect.azure_calibration import azure_rig
from rgbd_edge.capture.modes import Mode, choose_mode
from rgbd_edge.capture.source import SourceOptions
from rgbd_edge.capture.streams import POLL_MS, Image, StreamSource, camera_index
from rgbd_edge.core.errors import CameraError
from rgbd_edge.core.system import import_sdk

DEFAULT_MODE = Mode(1280, 720, 30)
DEPTH_MODE = "NFOV_UNBINNED"
_SIZES_PX = ((1280, 720), (1920, 1080), (2560, 1440), (2048, 1536), (3840, 2160), (4096, 3072))
_MODES = [Mode(*size, rate) for size in _SIZES_PX for rate in (5, 15, 30) if (size[1], rate) != (3072, 30)]
_INSTALL = "Install the Azure Kinect Sensor SDK (libk4a1.4-dev), then run: pip install pyk4a"


class AzureKinectSource(StreamSource):
    def __init__(self, text: str, options: SourceOptions) -> None:
        mode = choose_mode(options.mode, _MODES, DEFAULT_MODE, "The Azure Kinect")
        super().__init__(f"Azure Kinect ({text}) at {mode}", options)
        self._sdk = sdk = import_sdk("pyk4a", "The Azure Kinect", _INSTALL)
        color_mode = f"{mode.height_px}P"
        config = sdk.Config(
            color_resolution=sdk.ColorResolution[f"RES_{color_mode}"],
            color_format=sdk.ImageFormat.COLOR_BGRA32,
            depth_mode=sdk.DepthMode[DEPTH_MODE],
            camera_fps=sdk.FPS[f"FPS_{mode.rate_hz}"],
            synchronized_images_only=False,  # so that one sensor goes on when the other fails
        )
        self._device = sdk.PyK4A(config, device_id=camera_index(text, sdk.connected_device_count))
        try:
            self._device.open()
            self._calibrate(azure_rig(self._device.calibration_raw.encode(), DEPTH_MODE, color_mode))
            self._device.start()
        except sdk.K4AException as error:  # it carries no message
            raise CameraError(
                f"{self.description} does not start. It needs USB 3, its own power, and OpenGL 4.4 for its "
                "depth engine. Close other programs that use it, and run rgbd-run --doctor."
            ) from error
        finally:
            if self._device.opened and not self._device.is_running:
                self._device.close()

    def _poll(self) -> list[Image]:
        try:
            capture = self._device.get_capture(timeout=POLL_MS)
        except self._sdk.K4ATimeoutException:
            return []
        except self._sdk.K4AException as error:
            raise CameraError(f"{self.description} was lost. Check its cable and power.") from error
        images: list[Image] = []
        if capture.color is not None:
            rgb = cv2.cvtColor(capture.color, cv2.COLOR_BGRA2RGB)
            images.append(("color", capture.color_timestamp_usec / 1e6, rgb))
        if capture.depth is not None:
            depth_m = integer_meters(capture.depth, self._options.depth_units_per_meter or 1000)
            images.append(("depth", capture.depth_timestamp_usec / 1e6, depth_m))
        return images

    def _stop(self) -> None:
        self._device.stop()
