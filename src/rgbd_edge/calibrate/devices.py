"""The calibration files that come with stereo cameras and data sets, and those that are only named."""

import re
from dataclasses import replace
from typing import Any

import numpy as np

from rgbd_edge.calibrate.fields import Fields, checked_camera, checked_pair, first_of, numbers, stated_size
from rgbd_edge.calibrate.rectification import rectified_camera
from rgbd_edge.calibrate.rig import Rig
from rgbd_edge.core.errors import InputError
from rgbd_edge.core.frame import Intrinsics

_ZED_SIZES_PX = {
    "hd": (1280, 720),
    "fhd": (1920, 1080),
    "2k": (2208, 1242),
    "vga": (672, 376),
    "fhd1200": (1920, 1200),
    "svga": (960, 600),
}
_OAK_SOCKETS = {"CAM_A": "0", "CAM_B": "1", "CAM_C": "2"}  # color, left and right
_OWN_FILE = "Write its values into a camera.json"
# By a key that only that kind of file has: what it is, and what to give instead.
_UNREAD = {
    "calibrationinformation": "an Azure Kinect's raw calibration, which depends on the camera's mode. Its "
    ".mkv recordings carry their own. For exported images, give the SDK's intrinsics in a camera.json",
    "intrinsic_left.x.x": "the RealSense Viewer's table for the infrared cameras, without the color camera. "
    "Give the text that rs-enumerate-devices -c prints",
    "colmap": f"COLMAP's list of cameras. {_OWN_FILE}",
    "value0": f"a Basalt calibration. {_OWN_FILE}, if its lens is a pinhole or kb4",
    "left camera intrinsic": "a stereo camera's own .ini file, which states neither the image size nor the "
    f"direction and unit of its pose. {_OWN_FILE}",
}


def refuse_unread(fields: Fields) -> None:
    if what := first_of(_UNREAD, *fields):
        raise InputError(f"It is {what}.")


def kitti(fields: Fields) -> Rig:
    """The rectified color cameras, 2 and 3, of the object, tracking and raw sets."""
    cameras, shifts_m = [], []
    for number in "23":
        projection = numbers(f"P{number}", first_of(fields, f"p_rect_0{number}", f"p{number}"), 12)
        size = fields.get(f"s_rect_0{number}")
        size_px = None if size is None else numbers(f"S_rect_0{number}", size, 2)
        cameras.append(checked_camera(projection.reshape(3, 4)[:, :3], size_px))
        shifts_m.append(projection[3] / projection[0])
    # The rows are rectified already, so the millimeters of shift in y and z must not turn the images.
    return _rectified(cameras, shifts_m[0] - shifts_m[1])


def middlebury(fields: Fields) -> Rig:
    cameras = [checked_camera(fields.get(key), stated_size(fields)) for key in ("cam0", "cam1")]
    return _rectified(cameras, numbers("baseline", fields["baseline"], 1)[0])


def _rectified(cameras: list[Intrinsics], baseline: float) -> Rig:
    return Rig(cameras[0], cameras[1], translation_m=np.array([-baseline, 0, 0]), aligned_to=cameras[0])


def zed_modes(fields: Fields) -> list[str]:
    return [mode for mode in _ZED_SIZES_PX if isinstance(fields.get(f"left_cam_{mode}"), dict)]


def zed(fields: Fields) -> Rig:
    """SN<serial>.conf. Its modes are crops of the sensor, so each has its own values."""
    modes, pose = zed_modes(fields), _section(fields, "stereo")
    left, right = ([_zed_camera(fields, side, mode) for mode in modes] for side in ("left", "right"))
    turn = [pose.get(f"{axis}_{modes[0]}", 0) for axis in ("rx", "cv", "rz")]
    shift = [
        pose.get("baseline"),
        *(first_of(pose, axis, f"{axis}_{modes[0]}") or 0 for axis in ("ty", "tz")),
    ]
    rig = checked_pair(left[0], right[0], turn, -numbers("Baseline, TY and TZ", shift, 3))
    aligned = [rectified_camera(replace(rig, first=a, second=b)) for a, b in zip(left, right, strict=True)]
    return replace(rig, first=_with_modes(left), second=_with_modes(right), aligned_to=_with_modes(aligned))


def _zed_camera(fields: Fields, side: str, mode: str) -> Intrinsics:
    values, size_px = _section(fields, f"{side}_cam_{mode}"), _ZED_SIZES_PX[mode]
    pinhole = numbers("fx, fy, cx and cy", [values.get(key) for key in ("fx", "fy", "cx", "cy")], 4)
    distortion = [values.get(key, 0) for key in ("k1", "k2", "p1", "p2", "k3")]
    whole = np.allclose(2 * pinhole[2:], size_px, rtol=0.3)  # else it was edited for resized images
    return checked_camera(pinhole, size_px if whole else None, distortion)


def _with_modes(cameras: list[Intrinsics]) -> Intrinsics:
    return replace(cameras[0], modes=tuple(cameras[1:]))


def _section(fields: Fields, name: str) -> Fields:
    if not isinstance(section := fields.get(name), dict):
        raise InputError(f"It lacks {name}. Give the whole calibration file.")
    return section


def depthai(fields: Fields) -> Rig:
    """An OAK's EEPROM as JSON: the stereo pair, and the color camera that its depth is aligned to."""
    try:
        sockets = {_socket(socket): dict(entry) for socket, entry in fields["cameradata"]}
    except (TypeError, ValueError) as error:
        raise InputError("Its cameraData is not a list of cameras. Save it again with DepthAI.") from error
    cameras = {
        socket: checked_camera(
            entry.get("intrinsicMatrix"),
            stated_size(entry),
            entry.get("distortionCoeff", []),
            {"0": "pinhole", "1": "fisheye"}.get(kind := str(entry.get("cameraType", 0)), kind),
        )
        for socket, entry in sockets.items()
        if socket in _OAK_SOCKETS.values()
    }
    link = sockets.get("1", {}).get("extrinsics")
    if "2" in cameras and isinstance(link, dict) and _socket(link.get("toCameraSocket")) == "2":
        shift = [_section(link, "translation").get(axis) for axis in "xyz"]
        rig = checked_pair(cameras["1"], cameras["2"], link.get("rotationMatrix"), shift)
        return replace(rig, aligned_to=cameras.get("0") or rectified_camera(rig))
    if "0" not in cameras:
        raise InputError(
            f"It has no color camera, and no pose from its left camera to its right. {_OWN_FILE}."
        )
    return Rig(cameras["0"])


def _socket(name: Any) -> str:
    return _OAK_SOCKETS.get(str(name), str(name))


def realsense_listing(fields: Fields) -> Rig:
    """Every mode of the color camera, from the text that rs-enumerate-devices -c prints."""
    cameras = []
    for block in re.split(r"(?:In|Ex)trinsic ", str(fields["realsense_listing"])):
        if block.startswith('of "Color"'):
            values = {key.lower(): text.strip() for key, text in re.findall(r"(\w+):(.*)", block)[::-1]}
            pinhole = [values.get(key) for key in ("fx", "fy", "ppx", "ppy")]
            lens = values.get("coeffs", []), values.get("distortion", "none")
            cameras.append(checked_camera(pinhole, stated_size(values), *lens))
    if not cameras:
        raise InputError(
            "It is a listing of rs-enumerate-devices without a color camera. Give a camera.json."
        )
    return Rig(_with_modes(cameras))
