"""The files of calibration tools: Kalibr, ROS, OpenCV, and the many that name one camera's values."""

import re
from typing import Any

import numpy as np

from rgbd_edge.calibrate.fields import (
    Fields,
    checked_camera,
    checked_pair,
    checked_rotation,
    first_of,
    is_fisheye,
    naming,
    numbers,
    plain_name,
    stated_size,
)
from rgbd_edge.calibrate.rig import Rig
from rgbd_edge.core.errors import InputError
from rgbd_edge.core.frame import Intrinsics

# Key names, by their letters and digits alone.
_MATRIX = ("m", "k", "camk", "cameramatrix", "mtx", "cm", "intrinsic", "intrinsics", "intrinsicmatrix")
_DISTORTION = (
    "d", "dist", "distcoeffs", "distcoeff", "distcoefs", "distortion", "distortioncoefficients",
    "distortioncoeffs", "distortioncoeff", "coeffs",
)  # fmt: skip
_MODEL = ("distortionmodel", "lensmodel", "distorsion", "modeltype", "cameramodel", "cameratype")
_PINHOLE = (
    ("fx", "fu", "flx", "focalx", "focallengthx"),
    ("fy", "fv", "fly", "focaly", "focallengthy"),
    ("cx", "ppx", "cu", "pu", "u0", "px", "centerx", "principalpointx"),
    ("cy", "ppy", "cv", "pv", "v0", "py", "centery", "principalpointy"),
)
_LEFT, _RIGHT, _ONLY = ("1", "l", "left"), ("2", "r", "right"), ("",)
_ROTATION = ("r", "rot", "rotation", "rotation_matrix")
_TRANSLATION = ("t", "trans", "translation", "translation_vector")
_ABOUT_THE_LENS = re.compile(r"^(dist(?!ance)|.*distor|.*coef|radial|tangential|fisheye$|[kps]\d$|xi$)")
_MAX_NESTED = 10_000  # keys that are looked through; YAML aliases can make a short file expand without end


def is_kalibr(fields: Fields) -> bool:
    return isinstance(fields.get("cam0"), dict)


def kalibr(fields: Fields) -> Rig:
    """A camchain, of which cam0 and cam1 are read."""
    first = _kalibr_camera(fields["cam0"])
    if not isinstance(second := fields.get("cam1"), dict):
        return Rig(first)
    if "T_cn_cnm1" not in second and {"T_cam_imu", "T_imu_cam"} & second.keys():
        pose = _inverse(_imu_from(second)) @ _imu_from(fields["cam0"])
    else:
        pose = numbers("T_cn_cnm1", second.get("T_cn_cnm1"), 16).reshape(4, 4)
    return checked_pair(first, _kalibr_camera(second), pose[:3, :3], pose[:3, 3])


def _imu_from(camera: Fields) -> np.ndarray:
    key = "T_imu_cam" if "T_imu_cam" in camera else "T_cam_imu"
    pose = numbers(key, camera.get(key), 16).reshape(4, 4)
    return pose if key == "T_imu_cam" else _inverse(pose)


def _inverse(pose: np.ndarray) -> np.ndarray:
    turn = checked_rotation(pose[:3, :3]).T
    return np.block([[turn, -turn @ pose[:3, 3:]], [np.eye(4)[3]]])


def _kalibr_camera(camera: Fields) -> Intrinsics:
    if not isinstance(model := camera.get("camera_model", "pinhole"), str) or plain_name(model) != "pinhole":
        raise InputError(
            f"The camera model {model if isinstance(model, str) else '(not a name)'} is not supported. "
            "Calibrate with pinhole-radtan or pinhole-equi."
        )
    if (lens_model := camera.get("distortion_model")) is None:
        raise InputError("It lacks distortion_model. Add radtan, equidistant or none.")
    pinhole = numbers("intrinsics", camera.get("intrinsics"), 4)
    distortion = (
        [] if lens_model == "none" else first_of(camera, "distortion_coeffs", "distortion_coefficients")
    )
    return checked_camera(pinhole, stated_size(camera), distortion, lens_model)


def is_camera_info(fields: Fields) -> bool:
    """Whether this is from ROS: the calibrator's file, or a topic dump of ROS 1 or 2."""
    return {"camera_matrix", "projection_matrix"} <= fields.keys() or {"k", "p"} <= fields.keys()


def ros(fields: Fields) -> Rig:
    return Rig(_camera_info(fields, rectified=False))


def is_ost(fields: Fields) -> bool:
    return isinstance(fields.get("image"), dict) and bool(_ost_cameras(fields))


def ost(fields: Fields) -> Rig:
    """The ost.txt of ROS's calibrator, with one camera or a pair."""
    cameras = [
        {**fields["image"], "k": one["camera_matrix"], "d": one.get("distortion", [])}
        | {"r": one.get("rectification"), "p": one.get("projection")}
        for one in _ost_cameras(fields)
    ]
    return camera_info_pair(*cameras[:2]) if len(cameras) > 1 else ros(cameras[0])


def _ost_cameras(fields: Fields) -> list[Fields]:
    return [one for one in fields.values() if isinstance(one, dict) and "camera_matrix" in one]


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
    size_px = size_px and (size_px[0] // across * across, size_px[1] // down * down)
    if left or top or size_px != camera.size_px:
        camera = camera.cropped(left, top, size_px)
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


def is_opencv_pair(fields: Fields) -> bool:
    plain = _plain(fields)
    if _find(plain, _MATRIX, _ONLY) is not None:
        return False
    if _find(plain, _MATRIX, _LEFT) is not None:
        return _find(plain, _MATRIX, _RIGHT) is not None or first_of(plain, *_PINHOLE[0]) is None
    return first_of(fields, *_TRANSLATION) is not None and first_of(plain, *_PINHOLE[0]) is None


def opencv_pair(fields: Fields) -> Rig:
    """FileStorage and .npz files, under the key names of OpenCV's samples and tutorials."""
    plain = _plain(fields)
    if _find(plain, _MATRIX, _RIGHT) is None:
        raise InputError("It lacks the matrices M1 and M2. Add them, or keep the intrinsics file beside it.")
    if (translation := first_of(fields, *_TRANSLATION)) is None:
        raise InputError(
            "It has two cameras but no R and T. Add them, or keep the extrinsics file beside it."
        )
    first, second = (
        _with_lens(plain, _find(plain, _MATRIX, side), _find(plain, _DISTORTION, side), side)
        for side in (_LEFT, _RIGHT)
    )
    return checked_pair(first, second, first_of(fields, *_ROTATION), translation)


def one_camera(fields: Fields) -> Intrinsics | None:
    """A matrix or named values, at any depth: OpenCV, Open3D, ORB-SLAM, VINS, RealSense's snapshots."""
    plain = _leaves(fields)
    if first_of(plain, *_PINHOLE[0]) is not None:
        matrix = np.concatenate([numbers(names[0], first_of(plain, *names), 1) for names in _PINHOLE])
    elif (stated := _find(plain, _MATRIX, _ONLY)) is not None:
        matrix = numbers("the camera matrix", stated, 4, 16, 9)
        if len(matrix) == 9 and not matrix[[2, 5]].any():  # Open3D and MATLAB write column by column
            matrix = matrix.reshape(3, 3).T
    else:
        return None
    distortion = _find(plain, _DISTORTION, _ONLY)
    if isinstance(distortion, str) and distortion[:1].isalpha():  # the model's name, as RealSense writes it
        plain["distortionmodel"], distortion = distortion, plain.get("coeffs", [])
    terms = [key for key in ("k1", "k2", "p1", "p2", "k3", "k4", "k5", "k6") if key in plain]
    if distortion is None and terms:
        fisheye = is_fisheye(_lens_model(plain, _ONLY))
        if not fisheye and _lens_model(plain, _ONLY) is None and "k4" in plain and "p1" not in plain:
            raise InputError("k1 to k4 fit two lens models. Add distortion_model: fisheye or pinhole.")
        order = "k1 k2 k3 k4" if fisheye else "k1 k2 p1 p2 k3" + " k4 k5 k6" * ("k4" in plain)
        distortion = np.concatenate([numbers(key, plain.get(key, 0), 1) for key in order.split()])
    if distortion is None and (unread := next(filter(_ABOUT_THE_LENS.match, plain.keys() - _MODEL), None)):
        raise InputError(
            f"Its key {unread} is not read. List the values as distortion: [k1, k2, p1, p2, k3]."
        )
    return _with_lens(plain, matrix, [] if distortion is None else distortion, _ONLY)


def _plain(fields: Fields) -> dict[str, Any]:
    return {plain_name(key): value for key, value in fields.items()}


def _leaves(fields: Fields) -> dict[str, Any]:
    """Every value under its own plain key, whatever holds it. The outermost wins."""
    leaves: dict[str, Any] = {}
    queue = list(fields.items())
    for key, value in queue:
        if isinstance(value, dict) and "data" not in value:
            queue += value.items() if len(queue) < _MAX_NESTED else ()
            continue
        name = plain_name(re.sub(r"(?i)^camera\d?\.(?!type)", "", str(key)))  # ORB-SLAM's Camera.fx
        if name in leaves and name in (*_PINHOLE[0], *_MATRIX):
            raise InputError(
                "It holds several cameras, in a layout that is not known. Write the color camera into a "
                'camera.json, with the depth or right camera as its "second" if you need it.'
            )
        leaves.setdefault(name, value)
    return leaves


def _find(plain: Fields, stems: tuple[str, ...], sides: tuple[str, ...]) -> Any:
    return first_of(plain, *(key for stem in stems for side in sides for key in (stem + side, side + stem)))


def _lens_model(plain: Fields, side: tuple[str, ...]) -> Any:
    if _find(plain, ("xi",), side) is not None:
        return "omnidir"
    if (flag := first_of(plain, "fisheyemodel", "isfisheye", "fisheye")) is not None:
        return "pinhole" if str(flag).lower() in ("0", "0.0", "false") else "fisheye"
    # A key named model may hold the lens's or the product's.
    model = plain.get("model")
    return first_of(plain, *_MODEL) or (model if is_fisheye(model) is not None else None)


def _with_lens(plain: Fields, matrix: Any, distortion: Any, side: tuple[str, ...]) -> Intrinsics:
    model = _lens_model(plain, side)
    camera = checked_camera(matrix, stated_size(plain), distortion, model or "pinhole")
    if model is None and len(camera.distortion) == 4:
        raise InputError(
            "Four distortion values fit two lens models. Add distortion_model: fisheye if cv2.fisheye made "
            "them, or else distortion_model: pinhole."
        )
    return camera
