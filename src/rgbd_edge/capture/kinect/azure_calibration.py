"""The Azure Kinect's factory calibration, as a rig for one depth mode and one color mode."""

import msgspec
import numpy as np

from rgbd_edge.calibrate.rig import Lens, Rig
from rgbd_edge.core.errors import InputError
from rgbd_edge.core.frame import Intrinsics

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


def azure_rig(calibration_json: bytes, depth_mode: str, color_mode: str) -> Rig:
    """The modes are the SDK's names, such as "NFOV_UNBINNED" and "720P", "RES_720P" or "MJPG_720P".

    With `color_mode` "OFF", the rig is the depth camera alone.
    """
    try:
        listed = msgspec.json.decode(calibration_json.rstrip(b"\0"))["CalibrationInformation"]["Cameras"]
        cameras = {camera["Location"].removeprefix("CALIBRATION_CameraLocation"): camera for camera in listed}
        resolution = color_mode.upper().rpartition("_")[2]
        if resolution == "OFF":
            return Rig(_lens(cameras["D0"], _DEPTH_MODES, depth_mode.upper()))
        color = _lens(cameras["PV0"], _COLOR_MODES, resolution)
        if depth_mode.upper() in ("OFF", "PASSIVE_IR"):
            return Rig(color)
        # The file's pose takes points from depth to color; a rig's goes the other way.
        rotation = np.array(cameras["PV0"]["Rt"]["Rotation"], np.float64).reshape(3, 3).T
        translation_m = -rotation @ np.array(cameras["PV0"]["Rt"]["Translation"], np.float64)
        return Rig(color, _lens(cameras["D0"], _DEPTH_MODES, depth_mode.upper()), rotation, translation_m)
    except InputError:
        raise
    except (msgspec.DecodeError, LookupError, TypeError, ValueError, AttributeError) as error:
        raise InputError(
            f"The Azure Kinect calibration is damaged ({error!r}). Give --calibration."
        ) from error


def _lens(camera: dict, modes: dict[str, _Mode], mode: str) -> Lens:
    if mode not in modes:
        raise InputError(f"The Azure Kinect mode '{mode}' is not supported. Choose from: {', '.join(modes)}.")
    if (model := camera["Intrinsics"]["ModelType"]) != _BROWN_CONRADY:
        raise InputError(f"The lens model {model} is not supported. Give --calibration.")
    (width, height), (left, top), size_px = modes[mode]
    cx, cy, fx, fy, k1, k2, k3, k4, k5, k6, _, _, p2, p1 = camera["Intrinsics"]["ModelParameters"][:14]
    intrinsics = Intrinsics(fx * width, fy * height, cx * width - left - 0.5, cy * height - top - 0.5)
    return Lens(intrinsics.distorted((k1, k2, p1, p2, k3, k4, k5, k6)), size_px)
