"""From a calibration file to plain fields, and from their values to cameras that make sense."""

import re
import zipfile
import zlib
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any
from xml.etree import ElementTree

import cv2
import numpy as np
import yaml

from rgbd_edge.calibrate.rig import Rig
from rgbd_edge.core.errors import InputError, brief
from rgbd_edge.core.files import read_json, read_text
from rgbd_edge.core.frame import Intrinsics

Fields = Mapping[str, Any]  # a file's top level, with lowercase keys

MAX_JSON_BYTES = 2**28  # room for a camera for each of a million frames
MAX_TEXT_BYTES = 2**21  # OpenCV's sample also stores every corner of every view
MAX_BASELINE_M = 2.0
_MAX_ARRAY_BYTES = 2**12  # larger arrays in an .npz are rectification maps
_MAX_SIDE = 16  # of any matrix that is read
_MIN_FOCAL_PX = 20.0
_PINHOLE = ("pinhole", "plumb_bob", "rational_polynomial", "radtan", "none", "")
_FISHEYE = ("fisheye", "equidistant", "equi")


@contextmanager
def naming(origin: object) -> Iterator[None]:
    """Put the name of a file or topic before any refusal of its values."""
    try:
        yield
    except InputError as error:
        raise InputError(f"{origin}: {error}") from error


def read_fields(path: Path) -> Fields:
    """The top level of a YAML, XML, JSON, text or .npz file."""
    suffix = path.suffix.lower()
    try:
        if suffix == ".npz" and path.is_file():
            found = _from_npz(path)
        elif suffix == ".json":
            found = read_json(path, dict, "a camera file", MAX_JSON_BYTES)
        else:
            found = _from_text(read_text(path, MAX_TEXT_BYTES))
    except InputError:
        raise
    except (yaml.YAMLError, SyntaxError, RecursionError, ValueError, zipfile.BadZipFile, zlib.error) as error:
        raise InputError(
            f"{path} cannot be read as a calibration: {brief(error)}. Write it again."
        ) from error
    return {str(key).lower(): value for key, value in found.items()} if isinstance(found, dict) else {}


def _from_text(text: str) -> Any:
    if text.lstrip().startswith("<"):
        root = ElementTree.fromstring(text.lstrip())
        return {node.tag: (node.findtext("data") or node.text or "").strip().strip('"') for node in root}
    if re.search(r"(?mi)^P(_rect_0)?2:? +[-\d]", text):  # KITTI leaves the colon off some keys
        return {row[0]: row[1:] for line in text.splitlines() if (row := line.replace(":", " ").split())}
    # OpenCV's "%YAML:1.0" is not YAML. The base loader passes over its tags, and builds only text and lists.
    documents = yaml.load_all(re.sub(r"(?m)^%YAML.*", "", text), yaml.BaseLoader)
    return next(filter(None, documents), None)


def _from_npz(path: Path) -> dict[str, Any]:
    found = {}
    with zipfile.ZipFile(path) as archive:
        for member in archive.infolist():
            if member.file_size <= _MAX_ARRAY_BYTES and member.filename.endswith(".npy"):
                # Pickled members, as lists of corners are, are never loaded.
                with archive.open(member) as stream, suppress(ValueError, MemoryError):
                    found[member.filename[:-4]] = np.lib.format.read_array(stream).tolist()
    return found


def first_of(fields: Fields, *keys: str) -> Any:
    return next((fields[key] for key in keys if key in fields), None)


def numbers(name: str, value: Any, *counts: int) -> np.ndarray:
    """A number, a list, a list of rows or a matrix node with `data`, as a flat array of one of `counts`."""
    if value is None:
        raise InputError(f"It lacks {name}. Add that, or give the whole calibration file.")
    if isinstance(value, Mapping):
        value = value.get("data")
    if isinstance(value, str):
        value = value.split()
    with suppress(TypeError, ValueError, OverflowError):
        if _is_small(value):
            flat = np.array(value, np.float64).ravel()
            if len(flat) in counts and np.isfinite(flat).all():
                return flat
    raise InputError(f"Correct {name}, which must be {' or '.join(map(str, counts))} finite numbers.")


def _is_small(value: Any, levels: int = 3) -> bool:
    # YAML aliases can make a short file expand without end.
    if not isinstance(value, list):
        return True
    return levels > 0 and len(value) <= _MAX_SIDE and all(_is_small(one, levels - 1) for one in value)


def stated_size(fields: Fields) -> np.ndarray | None:
    both = first_of(fields, "resolution", "image_size", "imagesize", "img_size", "size")
    sides = {side: first_of(fields, f"image_{side}", f"image{side}", side) for side in ("width", "height")}
    if any(value is not None for value in sides.values()):
        return np.concatenate([numbers(f"the image {side}", one, 1) for side, one in sides.items()])
    return None if both is None else numbers("the image size", both, 2)


def checked_camera(matrix: Any, size_px: Any, distortion: Any, model: Any) -> Intrinsics:
    name = model.lower() if isinstance(model, str) else "(not a name)"
    if name not in _PINHOLE + _FISHEYE:
        raise InputError(
            f"The lens model {name} is not supported. Calibrate as a pinhole "
            "(plumb_bob, rational_polynomial, radtan) or a fisheye (equidistant)."
        )
    values = numbers("the camera matrix", matrix, 9).tolist()
    fx, skew, cx, _, fy, cy = values[:6]
    if min(fx, fy) <= 0:
        raise InputError(f"The focal length is {min(fx, fy):g}, so the camera is uncalibrated. Calibrate it.")
    if not np.allclose([values[3], *values[6:]], [0, 0, 0, 1]) or abs(skew) > fx / 100:
        raise InputError("The camera matrix must be [fx 0 cx; 0 fy cy; 0 0 1], row by row.")
    if min(fx, fy) < _MIN_FOCAL_PX:
        raise InputError(f"The focal length is {fx:g}. Are the units right? Give it in pixels.")
    size = None
    if size_px is not None and any(size_px):
        size = int(size_px[0]), int(size_px[1])
        if not (0 < cx < size[0] < 2**15 and 0 < cy < size[1] < 2**15):
            raise InputError(
                f"The center ({cx:g}, {cy:g}) lies outside the image of {size[0]}x{size[1]}. "
                "Check the size: width comes first."
            )
    coefficients = numbers("the distortion", distortion, 0, 4, 5, 8, 12, 14)
    if name in _FISHEYE and not coefficients[4:].any():  # some drivers pad to five
        coefficients = np.append(coefficients, np.zeros(4))[:4]
    return Intrinsics(fx, fy, cx, cy, size_px=size).distorted(coefficients, name in _FISHEYE)


def checked_rotation(value: Any) -> np.ndarray:
    """From a matrix or a Rodrigues vector."""
    flat = numbers("the rotation", value, 9, 3)
    rotation = flat.reshape(3, 3) if len(flat) == 9 else cv2.Rodrigues(flat)[0]
    if not np.allclose(rotation @ rotation.T, np.eye(3), atol=0.01) or np.linalg.det(rotation) < 0:
        raise InputError("The rotation is not a rotation matrix. Check its nine values.")
    return rotation


def checked_pair(first: Intrinsics, second: Intrinsics, rotation: Any, translation_m: Any) -> Rig:
    translation = numbers("the translation", translation_m, 3)
    if (baseline_m := np.linalg.norm(translation)) > MAX_BASELINE_M:
        raise InputError(
            f"The cameras are {baseline_m:.4g} m apart (the limit is {MAX_BASELINE_M:g}). Are the "
            "units millimeters, centimeters or chessboard squares? Give the translation in meters."
        )
    return Rig(first, second, checked_rotation(rotation), translation)
