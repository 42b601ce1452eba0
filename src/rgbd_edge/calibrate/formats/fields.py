"""From the values in a calibration file to lenses and rigs that make sense."""

from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

import cv2
import numpy as np

from rgbd_edge.calibrate.rig import Lens, Rig
from rgbd_edge.core.errors import InputError
from rgbd_edge.core.frame import Intrinsics

Fields = Mapping[str, Any]  # a file's top level, with lowercase keys

MAX_BASELINE_M = 2.0
_MIN_FOCAL_PX = 20.0
_MAX_SIDE = 16  # of any matrix that is read
_PINHOLE = ("pinhole", "plumb_bob", "rational_polynomial", "radtan", "none", "")
_FISHEYE = ("fisheye", "equidistant", "equi")


def numbers(path: Path, name: str, value: Any, *counts: int) -> np.ndarray:
    """A number, a list, a list of rows or a matrix node with `data`, as a flat array of one of `counts`."""
    if value is None:
        raise InputError(f"{path} lacks {name}. Add it, or give the whole calibration file.")
    if isinstance(value, Mapping):
        value = value.get("data")
    if isinstance(value, str):
        value = value.split()
    with suppress(TypeError, ValueError, OverflowError):
        if _is_small(value):
            flat = np.array(value, np.float64).ravel()
            if len(flat) in counts and np.isfinite(flat).all():
                return flat
    raise InputError(f"{path}: {name} must be {' or '.join(map(str, counts))} finite numbers. Correct it.")


def _is_small(value: Any, levels: int = 3) -> bool:
    # YAML aliases can make a short file expand without end.
    if not isinstance(value, list):
        return True
    return levels > 0 and len(value) <= _MAX_SIDE and all(_is_small(one, levels - 1) for one in value)


def first_of(fields: Fields, *keys: str) -> Any:
    return next((fields[key] for key in keys if key in fields), None)


def stated_size(path: Path, fields: Fields) -> np.ndarray | None:
    both = first_of(fields, "resolution", "image_size", "imagesize", "img_size", "size")
    sides = {side: first_of(fields, f"image_{side}", f"image{side}", side) for side in ("width", "height")}
    if any(value is not None for value in sides.values()):
        return np.concatenate([numbers(path, f"the image {side}", one, 1) for side, one in sides.items()])
    return None if both is None else numbers(path, "the image size", both, 2)


def checked_lens(path: Path, matrix: Any, size_px: Any, distortion: Any, model: Any) -> Lens:
    name = model.lower() if isinstance(model, str) else "(not a name)"
    if name not in _PINHOLE + _FISHEYE:
        raise InputError(
            f"{path} uses the lens model {name}, which is not supported. Calibrate as a pinhole "
            "(plumb_bob, rational_polynomial, radtan) or a fisheye (equidistant)."
        )
    values = numbers(path, "the camera matrix", matrix, 9).tolist()
    fx, skew, cx, _, fy, cy = values[:6]
    if min(fx, fy) <= 0:
        raise InputError(f"{path} has a focal length of {min(fx, fy):g}: it is uncalibrated. Calibrate it.")
    if not np.allclose([values[3], *values[6:]], [0, 0, 0, 1]) or abs(skew) > fx / 100:
        raise InputError(f"{path}: the camera matrix must be [fx 0 cx; 0 fy cy; 0 0 1], row by row.")
    if min(fx, fy) < _MIN_FOCAL_PX:
        raise InputError(f"{path} has a focal length of {fx:g}. Are the units right? Give it in pixels.")
    size = None
    if size_px is not None:
        size = int(size_px[0]), int(size_px[1])
        if not (0 < cx < size[0] < 2**15 and 0 < cy < size[1] < 2**15):
            raise InputError(
                f"{path} puts the center ({cx:g}, {cy:g}) in an image of {size[0]}x{size[1]}. "
                "Check the size: width comes first."
            )
    counts = (4,) if name in _FISHEYE else (0, 4, 5, 8, 12, 14)
    coefficients = numbers(path, "the distortion", distortion, *counts)
    return Lens(Intrinsics(fx, fy, cx, cy).distorted(coefficients, name in _FISHEYE), size)


def checked_rotation(path: Path, value: Any) -> np.ndarray:
    """From a matrix or a Rodrigues vector."""
    flat = numbers(path, "the rotation", value, 9, 3)
    rotation = flat.reshape(3, 3) if len(flat) == 9 else cv2.Rodrigues(flat)[0]
    if not np.allclose(rotation @ rotation.T, np.eye(3), atol=0.01) or np.linalg.det(rotation) < 0:
        raise InputError(f"{path}: the rotation is not a rotation matrix. Check its nine values.")
    return rotation


def checked_pair(path: Path, first: Lens, second: Lens, rotation: Any, translation_m: Any) -> Rig:
    translation = numbers(path, "the translation", translation_m, 3)
    if (baseline_m := np.linalg.norm(translation)) > MAX_BASELINE_M:
        raise InputError(
            f"{path} puts the cameras {baseline_m:.4g} m apart (the limit is {MAX_BASELINE_M:g}). Are the "
            "units millimeters, centimeters or chessboard squares? Give the translation in meters."
        )
    return Rig(first, second, checked_rotation(path, rotation), translation)
