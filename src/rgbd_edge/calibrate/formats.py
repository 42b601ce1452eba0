"""The calibration formats of other tools."""

from typing import Any

import numpy as np

from rgbd_edge.calibrate.fields import (
    Fields,
    checked_camera,
    checked_pair,
    checked_rotation,
    first_of,
    naming,
    numbers,
    stated_size,
)
from rgbd_edge.calibrate.rig import Rig
from rgbd_edge.core.errors import InputError
from rgbd_edge.core.frame import Intrinsics

# The key names of OpenCV's samples and tutorials, without their underscores.
_MATRIX = ("m", "k", "cameramatrix", "mtx", "cm", "intrinsic", "intrinsics", "intrinsicmatrix")
_DISTORTION = ("d", "distcoeffs", "distcoeff", "distcoefs", "dist", "distortion", "distortioncoefficients")
_LEFT, _RIGHT, _ONLY = ("1", "l", "left"), ("2", "r", "right"), ("",)
_ROTATION = ("r", "rot", "rotation", "rotation_matrix")
_TRANSLATION = ("t", "trans", "translation", "translation_vector")


def foreign_rig(fields: Fields) -> Rig | None:
    """The rig in one file, or None if its format is not known."""
    if isinstance(fields.get("cam0"), dict):
        return _kalibr(fields)
    if {"p2", "p3"} <= fields.keys() or "p_rect_02" in fields:
        return _kitti(fields)
    if is_camera_info(fields):  # before OpenCV, whose key names it shares
        return Rig(_camera_info(fields, rectified=False))
    if _find(fields, _MATRIX, _LEFT + _ONLY) is not None or first_of(fields, *_TRANSLATION) is not None:
        return _opencv(fields)
    return None


def _kalibr(fields: Fields) -> Rig:
    """A camchain, of which cam0 and cam1 are read."""
    first = _kalibr_camera(fields["cam0"])
    if not isinstance(second := fields.get("cam1"), dict):
        return Rig(first)
    pose = numbers("T_cn_cnm1", second.get("T_cn_cnm1"), 16).reshape(4, 4)
    return checked_pair(first, _kalibr_camera(second), pose[:3, :3], pose[:3, 3])


def _kalibr_camera(camera: Fields) -> Intrinsics:
    if (model := camera.get("camera_model", "pinhole")) != "pinhole":
        raise InputError(
            f"The camera model {model if isinstance(model, str) else '(not a name)'} is not supported. "
            "Calibrate with pinhole-radtan or pinhole-equi."
        )
    if (lens_model := camera.get("distortion_model")) is None:
        raise InputError("It lacks distortion_model. Add radtan, equidistant or none.")
    fx, fy, cx, cy = numbers("intrinsics", camera.get("intrinsics"), 4)
    distortion = [] if lens_model == "none" else camera.get("distortion_coeffs")
    return checked_camera([fx, 0, cx, 0, fy, cy, 0, 0, 1], stated_size(camera), distortion, lens_model)


def _kitti(fields: Fields) -> Rig:
    """The rectified color cameras, 2 and 3, of the object, tracking and raw sets."""
    cameras, shifts_m = [], []
    for number in "23":
        projection = numbers(f"P{number}", first_of(fields, f"p_rect_0{number}", f"p{number}"), 12)
        size = fields.get(f"s_rect_0{number}")
        size_px = None if size is None else numbers(f"S_rect_0{number}", size, 2)
        cameras.append(checked_camera(projection.reshape(3, 4)[:, :3], size_px, [], "pinhole"))
        shifts_m.append(projection[3] / projection[0])
    # The rows are rectified already, so the millimeters of shift in y and z must not turn the images.
    return checked_pair(cameras[0], cameras[1], [0, 0, 0], [shifts_m[1] - shifts_m[0], 0, 0])


def is_camera_info(fields: Fields) -> bool:
    """Whether this is from ROS: the calibrator's file, or a topic dump of ROS 1 or 2."""
    return {"camera_matrix", "projection_matrix"} <= fields.keys() or {"k", "p"} <= fields.keys()


def camera_info(fields: Fields, origin: str, rectified: bool = False) -> Intrinsics:
    """The camera of a CameraInfo's raw or rectified images, after its region of interest and binning."""
    with naming(origin):
        return _camera_info(fields, rectified)


def _camera_info(fields: Fields, rectified: bool) -> Intrinsics:
    matrix, model = first_of(fields, "camera_matrix", "k"), fields.get("distortion_model", "plumb_bob")
    distortion = first_of(fields, "distortion_coefficients", "d")
    if rectified and (projection := _projection(fields))[0, 0]:
        matrix = projection[:, :3]
    if rectified or not numbers("the distortion", distortion, *range(15)).any():
        distortion, model = [], "pinhole"  # drivers name any model beside their zeros
    camera = checked_camera(matrix, stated_size(fields), distortion, model)
    roi = fields["roi"] if isinstance(fields.get("roi"), dict) else {}
    values = [roi.get(key, 0) for key in ("x_offset", "y_offset", "width", "height")]
    values += [fields.get(key, 0) for key in ("binning_x", "binning_y")]
    left, top, width, height, *binning = map(int, numbers("roi and binning", values, 6))
    across, down = (max(1, step) for step in binning)
    size_px = (width, height) if min(width, height) > 0 else camera.size_px
    camera = camera.cropped(left, top, size_px and (size_px[0] // across * across, size_px[1] // down * down))
    return camera if across == down == 1 else camera.scaled(1 / across, 1 / down)


def camera_info_pair(left: Fields, right: Fields) -> Rig:
    """Each file gives its camera's turn into the rectified frame, and its shift within that."""
    first, second = (_camera_info(side, rectified=False) for side in (left, right))
    (left_turn, left_shift_m), (right_turn, right_shift_m) = _rectified_pose(left), _rectified_pose(right)
    if not (shift_m := right_shift_m - left_shift_m).any():
        raise InputError(
            "Their projection matrices state no baseline. Calibrate the cameras as a stereo pair or, to use "
            "one camera alone, move its file to another folder."
        )
    return checked_pair(first, second, right_turn.T @ left_turn, right_turn.T @ shift_m)


def _projection(fields: Fields) -> np.ndarray:
    return numbers("the projection matrix", first_of(fields, "projection_matrix", "p"), 12).reshape(3, 4)


def _rectified_pose(fields: Fields) -> tuple[np.ndarray, np.ndarray]:
    projection = _projection(fields)
    if (focal_px := projection.diagonal()[:2]).min() <= 0:
        raise InputError("A projection matrix is empty. Calibrate the cameras as a stereo pair.")
    turn = checked_rotation(first_of(fields, "rectification_matrix", "r"))
    return turn, np.append(projection[:2, 3] / focal_px, 0)


def _opencv(fields: Fields) -> Rig:
    """FileStorage and .npz files."""
    if _find(fields, _MATRIX, _RIGHT) is None:
        if _find(fields, _MATRIX, _ONLY) is None:
            raise InputError(
                "It lacks the matrices M1 and M2. Add them, or keep the intrinsics file beside it."
            )
        return Rig(_opencv_camera(fields, _ONLY))
    if (translation := first_of(fields, *_TRANSLATION)) is None:
        raise InputError(
            "It has two cameras but no R and T. Add them, or keep the extrinsics file beside it."
        )
    first, second = (_opencv_camera(fields, side) for side in (_LEFT, _RIGHT))
    return checked_pair(first, second, first_of(fields, *_ROTATION), translation)


def _find(fields: Fields, stems: tuple[str, ...], sides: tuple[str, ...]) -> Any:
    plain = {key.replace("_", ""): value for key, value in fields.items()}
    return first_of(plain, *(key for stem in stems for side in sides for key in (stem + side, side + stem)))


def _opencv_camera(fields: Fields, side: tuple[str, ...]) -> Intrinsics:
    model = first_of(fields, "distortion_model", "lens_model")
    if _find(fields, ("xi",), side) is not None:
        model = "omnidir"
    elif "fisheye_model" in fields:
        model = "fisheye" if numbers("fisheye_model", fields["fisheye_model"], 1)[0] else "pinhole"
    matrix, distortion = _find(fields, _MATRIX, side), _find(fields, _DISTORTION, side)
    camera = checked_camera(matrix, stated_size(fields), distortion, model or "pinhole")
    if model is None and len(camera.distortion) == 4:
        raise InputError(
            "Four distortion values fit two lens models. Add distortion_model: fisheye if cv2.fisheye made "
            "them, or else distortion_model: pinhole."
        )
    return camera
