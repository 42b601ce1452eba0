"""OpenCV's FileStorage and .npz files, under the key names that its samples and tutorials use."""

from pathlib import Path
from typing import Any

from rgbd_edge.calibrate.formats.fields import (
    Fields,
    checked_lens,
    checked_pair,
    first_of,
    numbers,
    stated_size,
)
from rgbd_edge.calibrate.rig import Lens, Rig
from rgbd_edge.core.errors import InputError

_MATRIX = ("m", "k", "cameramatrix", "mtx", "cm", "intrinsic", "intrinsics", "intrinsicmatrix")
_DISTORTION = ("d", "distcoeffs", "distcoeff", "distcoefs", "dist", "distortion", "distortioncoefficients")
_LEFT, _RIGHT, _ONLY = ("1", "l", "left"), ("2", "r", "right"), ("",)
_ROTATION = ("r", "rot", "rotation", "rotation_matrix")
_TRANSLATION = ("t", "trans", "translation", "translation_vector")


def matches(fields: Fields) -> bool:
    return has_lenses(fields) or has_pose(fields)


def has_lenses(fields: Fields) -> bool:
    return _find(fields, _MATRIX, _LEFT + _ONLY) is not None


def has_pose(fields: Fields) -> bool:
    return first_of(fields, *_TRANSLATION) is not None


def read(path: Path, fields: Fields) -> Rig:
    if _find(fields, _MATRIX, _RIGHT) is None:
        if _find(fields, _MATRIX, _ONLY) is None:
            raise InputError(
                f"{path} lacks the matrices M1 and M2. Add them, or keep the intrinsics file beside it."
            )
        return Rig(_lens(path, fields, _ONLY))
    if not has_pose(fields):
        raise InputError(
            f"{path} has two cameras but no R and T. Add them, or keep the extrinsics file beside it."
        )
    first, second = (_lens(path, fields, side) for side in (_LEFT, _RIGHT))
    return checked_pair(path, first, second, first_of(fields, *_ROTATION), first_of(fields, *_TRANSLATION))


def _find(fields: Fields, stems: tuple[str, ...], sides: tuple[str, ...]) -> Any:
    plain = {key.replace("_", ""): value for key, value in fields.items()}
    return first_of(plain, *(key for stem in stems for side in sides for key in (stem + side, side + stem)))


def _lens(path: Path, fields: Fields, side: tuple[str, ...]) -> Lens:
    model = first_of(fields, "distortion_model", "lens_model")
    if _find(fields, ("xi",), side) is not None:
        model = "omnidir"
    elif "fisheye_model" in fields:
        model = "fisheye" if numbers(path, "fisheye_model", fields["fisheye_model"], 1)[0] else "pinhole"
    matrix, distortion = _find(fields, _MATRIX, side), _find(fields, _DISTORTION, side)
    lens = checked_lens(path, matrix, stated_size(path, fields), distortion, model or "pinhole")
    if model is None and len(lens.intrinsics.distortion) == 4:
        raise InputError(
            f"{path} has four distortion values, which fit two lens models. Add distortion_model: "
            "fisheye if cv2.fisheye made them, or else distortion_model: pinhole."
        )
    return lens
