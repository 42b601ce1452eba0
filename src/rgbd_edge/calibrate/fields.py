"""From a calibration file to plain fields, and from their values to cameras that make sense."""

import math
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
_MAX_ARRAY_BYTES = 2**12  # larger arrays in an .npz are rectification maps
_MAX_SIDE = 16  # of any matrix that is read
_METERS_PER_UNIT = {"mm": 0.001, "cm": 0.01, "m": 1.0, "in": 0.0254}
# The names of lens models, by their letters and digits alone.
_PINHOLE = re.compile(
    r"|none|pinhole|perspective|plumbbob|rational(polynomial)?|(pinhole)?rad(ial)?tan(gential)?[458]?"
    r"|(inverse|modified)?brown(conrady)?|(full)?opencv"
)
_FISHEYE = re.compile(r"(opencv)?fisheye|(pinhole)?equi(distant)?4?|kannalabrandt[48]?|kb4")
_NUMBER_ROW = re.compile(r"[-+\d.][-+\d.eE,;\s]*")


@contextmanager
def naming(origin: object) -> Iterator[None]:
    """Put the name of a file or topic before any refusal of its values."""
    try:
        yield
    except InputError as error:
        raise InputError(f"{origin}: {error}") from error


def read_fields(path: Path) -> Fields:
    """The top level of a YAML, XML, JSON, text or NumPy file."""
    suffix = path.suffix.lower()
    try:
        if suffix == ".npz" and path.is_file():
            found = _from_npz(path)
        elif suffix == ".npy" and path.is_file():
            matrix = np.load(path, mmap_mode="r")
            found = {"k": matrix.tolist()} if matrix.size <= _MAX_SIDE else {}
        elif suffix in (".pkl", ".pickle", ".p", ".mat"):
            raise InputError(
                f"{path} is {'a MATLAB file' if suffix == '.mat' else 'a pickle, which can run code'}, and "
                "is not read. Write its values into a camera.json."
            )
        elif suffix == ".json":
            found = read_json(path, dict, "a camera file", MAX_JSON_BYTES)
        else:
            found = _from_text(read_text(path, MAX_TEXT_BYTES))
    except InputError:
        raise
    except (
        yaml.YAMLError,
        SyntaxError,
        RecursionError,
        ValueError,
        EOFError,
        zipfile.BadZipFile,
        zlib.error,
    ) as error:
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
    if 'Intrinsic of "' in text:  # from rs-enumerate-devices
        return {"realsense_listing": text}
    if re.search(
        r"(?m)\A\s*[-+]?\d[-+\d.eE]*[ ,\t]|^(\[[\w /]+\]\s*$|\w+ *=|.?Fx.?[,;\t]|# Camera list)", text
    ):
        return _from_lines(text)
    # OpenCV's "%YAML:1.0" is not YAML. The base loader passes over its tags, and builds only text and lists.
    documents = yaml.load_all(re.sub(r"(?m)^%YAML.*", "", text), yaml.BaseLoader)
    return next(filter(None, documents), None)


def _from_lines(text: str) -> dict[str, Any]:
    """Lines of key=value or key,value, and titles over rows of numbers. Each [section] is a mapping."""
    found: dict[str, Any] = {}
    section, title = found, "k"
    if text.startswith("# Camera list"):
        return {"colmap": text}
    for line in text.lower().replace('"', "").splitlines():
        line = re.sub(r"#.*|(^| ); *[a-z].*", "", line).strip(" \t,;")
        if line.startswith("["):
            section, title = {}, "k"
            found[line.strip("[]")] = section
        elif _NUMBER_ROW.fullmatch(line):
            section[title] = [*section.get(title, ()), *re.split(r"[,;\s]+", line)][: _MAX_SIDE + 1]
        elif pair := re.fullmatch(r"(\w[\w .]*?) *[=,;\t] *(.*)", line):
            # ZED's tools write decimal commas in some languages.
            section[pair[1]] = re.sub(r"^(-?\d+),(\d+)$", r"\1.\2", re.sub(r"[\[\];]", " ", pair[2]))
        elif line:
            section[title := line.replace(" ", "_")] = []
    return found


def _from_npz(path: Path) -> dict[str, Any]:
    found = {}
    with zipfile.ZipFile(path) as archive:
        for member in archive.infolist():
            if member.file_size <= _MAX_ARRAY_BYTES and member.filename.endswith(".npy"):
                # Pickled members, as lists of corners are, are never loaded.
                with archive.open(member) as stream, suppress(ValueError, MemoryError):
                    found[member.filename[:-4]] = np.lib.format.read_array(stream).tolist()
    return found


def parse_length_m(text: str) -> float:
    """Read a length with its unit. A bare number is refused: it would scale every distance unseen."""
    match = re.fullmatch(r"(\d*[.,]?\d+)\s*(mm|cm|m|in)", text.strip().lower())
    if not match:
        raise InputError(f"{text!r} is not a length with a unit. Write it as 25mm, 2.5cm, 0.025m or 1in.")
    return float(match[1].replace(",", ".")) * _METERS_PER_UNIT[match[2]]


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


def plain_name(name: object) -> str:
    """Tools spell one name as camera_matrix, cameraMatrix and Camera.Matrix."""
    return re.sub(r"[^a-z0-9]", "", str(name).lower())


def stated_size(fields: Fields) -> np.ndarray | None:
    plain = {plain_name(key): value for key, value in fields.items()}
    width = first_of(plain, "imagewidth", "width", "resolutionx", "w")
    height = first_of(plain, "imageheight", "height", "resolutiony", *["h"] * ("w" in plain))
    if width is not None or height is not None:
        return np.append(numbers("the image width", width, 1), numbers("the image height", height, 1))
    both = first_of(plain, "resolution", "imagesize", "imgsize", "size")
    return None if both is None else numbers("the image size", both, 2)


def is_fisheye(model: Any) -> bool | None:
    """None for what is not the name of a supported lens model."""
    name = plain_name(model).removeprefix("rs2").removeprefix("distortion") if isinstance(model, str) else "?"
    return True if _FISHEYE.fullmatch(name) else False if _PINHOLE.fullmatch(name) else None


def checked_camera(matrix: Any, size_px: Any, distortion: Any = (), model: Any = "pinhole") -> Intrinsics:
    """`matrix` is 3x3, the top left of a 4x4, or fx, fy, cx and cy."""
    if (fisheye := is_fisheye(model)) is None:
        raise InputError(
            f"The lens model {model if isinstance(model, str) else '(not a name)'} is not supported. "
            "Calibrate as a pinhole (plumb_bob, rational_polynomial, radtan) or a fisheye (equidistant)."
        )
    values = numbers("the camera matrix", matrix, 4, 16, 9)
    if len(values) == 4:
        fx, fy, cx, cy = values.tolist()
    else:
        (fx, skew, cx), (zero, fy, cy), last = values.reshape(math.isqrt(len(values)), -1)[:3, :3].tolist()
        if fx and (not np.allclose([zero, *last], [0, 0, 0, 1]) or abs(skew) > abs(fx) / 100):
            raise InputError("The camera matrix must be [fx 0 cx; 0 fy cy; 0 0 1], row by row.")
    if not fx:
        raise InputError("A focal length of 0 is not a camera: it is uncalibrated. Calibrate it.")
    coefficients = numbers("the distortion", distortion, 0, 4, 5, 8, 12, 14)
    if fisheye and not coefficients[4:].any():  # some drivers pad to five
        coefficients = np.append(coefficients, np.zeros(4))[:4]
    size = (int(size_px[0]), int(size_px[1])) if size_px is not None and any(size_px) else None
    if size and not (0 < min(size) <= max(size) < 2**15):
        raise InputError(f"{size[0]}x{size[1]} is not the size of an image. Correct it.")
    return Intrinsics(fx, fy, cx, cy, size_px=size).distorted(coefficients, fisheye)


def checked_rotation(value: Any) -> np.ndarray:
    """From a matrix or a Rodrigues vector."""
    flat = numbers("the rotation", value, 9, 3)
    rotation = flat.reshape(3, 3) if len(flat) == 9 else cv2.Rodrigues(flat)[0]
    if not np.allclose(rotation @ rotation.T, np.eye(3), atol=0.01) or np.linalg.det(rotation) < 0:
        raise InputError("The rotation is not a rotation matrix. Check its nine values.")
    return rotation


def checked_pair(first: Intrinsics, second: Intrinsics, rotation: Any, translation: Any) -> Rig:
    """The translation stays in the file's own unit, which `read_rig` settles."""
    return Rig(first, second, checked_rotation(rotation), numbers("the translation", translation, 3))
