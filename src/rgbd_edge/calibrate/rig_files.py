"""Reading a rig from any calibration file, and our own format, camera.json."""

import logging
import re
from collections.abc import Callable
from dataclasses import replace
from difflib import get_close_matches
from pathlib import Path
from typing import Annotated, Any

import msgspec
import numpy as np

from rgbd_edge.calibrate import devices, formats
from rgbd_edge.calibrate.fields import (
    Fields,
    checked_camera,
    checked_pair,
    naming,
    parse_length_m,
    read_fields,
)
from rgbd_edge.calibrate.rig import Rig
from rgbd_edge.core.errors import InputError
from rgbd_edge.core.files import StrPath, write_atomic
from rgbd_edge.core.frame import Intrinsics

logger = logging.getLogger(__name__)

CAMERA_FILE = "camera.json"
MAX_BASELINE_M = 2.0
_MAX_UNITLESS_BASELINE = 0.6  # where a format has no unit, more is likelier squares than meters
_MAX_STATED_BASELINE_M = 20.0
_OWN_KEYS = {"fx", "depth_units_per_meter", "frames", "second"}
# Keys of camera.json that would change a result if they were read, so they cannot be passed over.
_TELLING_KEYS = re.compile(r"scale|unit|factor|skew|baseline|rotation|translation")
_CONVERTED = {"distortion", "lens_model"}
_SUFFIXES = (".yaml", ".yml", ".xml", ".json", ".npz", ".txt", ".conf")
_NAMES_IN_A_FOLDER = re.compile(r"left|intrinsic|camchain|calib(?!_(velo|imu))|camera|stereo", re.IGNORECASE)
# How each format is told and read, and the meters in a unit of its translation. The first match wins.
_FORMATS: tuple[tuple[Callable[[Fields], object], Callable[[Fields], Rig], float | None], ...] = (
    (formats.is_kalibr, formats.kalibr, 1),
    (lambda fields: {"p2", "p3"} <= fields.keys() or "p_rect_02" in fields, devices.kitti, 1),
    (lambda fields: {"cam0", "baseline"} <= fields.keys(), devices.middlebury, 0.001),
    (lambda fields: "cameradata" in fields, devices.depthai, 0.01),
    (lambda fields: "realsense_listing" in fields, devices.realsense_listing, 1),
    (devices.zed_modes, devices.zed, 0.001),
    (formats.is_ost, formats.ost, 1),
    (formats.is_camera_info, formats.ros, 1),
    (formats.is_opencv_pair, formats.opencv_pair, None),
)


class _Camera(msgspec.Struct, omit_defaults=True):
    width: Annotated[int, msgspec.Meta(gt=0, lt=2**16)] | None = None
    height: Annotated[int, msgspec.Meta(gt=0, lt=2**16)] | None = None
    fx: float | None = None
    fy: float | None = None
    cx: float | None = None
    cy: float | None = None
    distortion: tuple[float, ...] = ()
    lens_model: str = "pinhole"
    off_center: bool = False
    modes: "tuple[_Camera, ...]" = ()


class _Second(_Camera, kw_only=True, forbid_unknown_fields=True):
    rotation: list[list[float]] | None = None
    translation_m: list[float]


class _File(_Camera):
    second: _Second | None = None
    depth_units_per_meter: Annotated[float, msgspec.Meta(gt=0, le=1e9)] | None = None
    frames: dict[str, _Camera] = {}


def read_rig(path: StrPath, *, unit: str | None = None, partial: bool = False) -> Rig:
    """Read a calibration in any of the known formats.

    Args:
        path: A file, or a folder that holds one calibration. Where a rig is two files, either will do.
        unit: The unit of the file's translation: "mm", "cm", "m", or a board's square, as in "40mm".
            OpenCV writes it in whatever the squares were counted in.
        partial: Accept a camera.json that states no camera, but only a unit or single frames.
    """
    path = _calibration_file(path)
    fields, unit_m = read_fields(path), None
    if formats.is_camera_info(fields) and (side := _partner(path, "left", "right")):
        logger.info("Calibration: %s, with %s", path, side.name)
        sides = fields, read_fields(side)
        with naming(f"{path} and {side.name}"):
            rig = formats.camera_info_pair(*sides[:: 1 if "left" in path.name.lower() else -1])
            return replace(_in_meters(rig, unit, 1), path=path)
    if formats.is_opencv_pair(fields) and (partner := _partner(path, "intrinsic", "extrinsic")):
        logger.info("Calibration: %s, with %s", path, partner.name)
        fields = {**read_fields(partner), **fields}
    with naming(path):
        devices.refuse_unread(fields)
        own = path.suffix.lower() == ".json" and _OWN_KEYS & fields.keys()
        known = None if own else next((row for row in _FORMATS if row[0](fields)), None)
        if known:
            rig, unit_m = known[1](fields), known[2]
        else:
            rig, unit_m = _own_rig(fields) if own else _single_camera(fields), 1
        if rig.first is None and not partial:
            raise InputError("It lacks fx, fy, cx and cy. Add them.")
        for camera in rig.first, rig.second:
            if camera and camera.size_px:
                camera.check(camera.size_px)
        return replace(_in_meters(rig, unit, unit_m), path=path)


def write_rig(rig: Rig, path: StrPath) -> None:
    """Save a rig as a camera.json."""
    pose = {"rotation": rig.rotation.tolist(), "translation_m": rig.translation_m.ravel().tolist()}
    fields = _File(
        **_to_fields(rig.first),
        second=_Second(**_to_fields(rig.second), **pose) if rig.second else None,
        depth_units_per_meter=rig.depth_units_per_meter,
        frames={stem: _Camera(**_to_fields(own.first)) for stem, own in rig.frames.items()},
    )
    write_atomic(Path(path).expanduser(), msgspec.json.format(msgspec.json.encode(fields)) + b"\n")


def rig_paths(path: StrPath) -> list[Path]:
    """The files that `read_rig` may read for `path`."""
    path = _calibration_file(path)
    partners = _partner(path, "left", "right"), _partner(path, "intrinsic", "extrinsic")
    return [path, *filter(None, partners)]


def _calibration_file(path: StrPath) -> Path:
    path = Path(path).expanduser()
    if not path.is_dir():
        return path
    files = sorted(p for p in path.iterdir() if p.suffix.lower() in _SUFFIXES and not p.name.startswith("."))
    named = [p for p in files if _NAMES_IN_A_FOLDER.search(p.stem)] or files
    firsts = [p for p in named if not re.search("right|extrinsic", p.stem.lower())] or named
    if len(firsts) != 1:
        listed = ", ".join(p.name for p in firsts[:5]) or "none"
        raise InputError(f"{path} does not hold exactly one calibration (found: {listed}). Name the file.")
    return firsts[0]


def _partner(path: Path, word: str, other_word: str) -> Path | None:
    """The file beside `path` whose name has one of the words in place of the other."""
    name = path.name.lower()
    wanted = name.replace(word, other_word) if word in name else name.replace(other_word, word)
    if wanted == name or not path.is_file():
        return None
    return next((other for other in sorted(path.parent.iterdir()) if other.name.lower() == wanted), None)


def _in_meters(rig: Rig, stated: str | None, unit_m: float | None) -> Rig:
    """A unit that the user states wins over the format's own."""
    limit_m = MAX_BASELINE_M if unit_m else _MAX_UNITLESS_BASELINE
    if stated is not None:
        unit_m, limit_m = parse_length_m("1" * stated.strip().isalpha() + stated), _MAX_STATED_BASELINE_M
    translation_m = rig.translation_m * (unit_m or 1)
    if (baseline_m := np.linalg.norm(translation_m)) > limit_m or (
        stated and rig.second and baseline_m < 0.001
    ):
        raise InputError(
            f"The cameras would be {baseline_m:.4g} m apart. Are the units of the translation millimeters, "
            "or chessboard squares? State them with `calibration_unit`: mm, cm, m, or a square, as in 40mm."
        )
    return replace(rig, translation_m=translation_m)


def _single_camera(fields: Fields) -> Rig:
    if camera := formats.one_camera(fields):
        return Rig(camera, depth_units_per_meter=_scale_as_units(fields))
    raise InputError(
        f"It states nothing that is read: no camera matrix under a known name. Give a {CAMERA_FILE} with fx, "
        "fy, cx and cy, or a file from OpenCV, ROS, Kalibr, Open3D, DepthAI, ZED, RealSense or KITTI."
    )


def _scale_as_units(fields: Fields) -> float | None:
    """depth_scale is meters a unit for RealSense, units a meter for Open3D, and in between for BOP."""
    scale = fields.get("depth_scale")
    if not isinstance(scale, int | float) or scale <= 0 or 0.01 < scale < 100:
        return None
    return float(f"{max(scale, 1 / scale):.6g}")


def _own_rig(fields: Fields) -> Rig:
    extra = {key: fields[key] for key in fields.keys() - _File.__struct_fields__}
    for key, value in extra.items():
        close = get_close_matches(key, set(_File.__struct_fields__) - {"modes", *fields}, 1, 0.85)
        settled = value == 1 or _scale_as_units(fields) or "depth_units_per_meter" in fields
        harmless = key == "depth_scale" and settled
        if not harmless and (close or _TELLING_KEYS.search(key)):
            meant = close or ["depth_units_per_meter" if "depth" in key or "scale" in key else '"second"']
            raise InputError(f"Its key {key} is not read. Remove it, or state it as {meant[0]}.")
    if extra and "fx" in fields:  # the lens and the size may be there under other tools' names
        lens = {"lens_model": "pinhole"} if "distortion" in fields else {}
        camera = formats.one_camera(lens | {key: fields[key] for key in fields.keys() - {"second", "frames"}})
        fields = {**_to_fields(camera), **{key: fields[key] for key in fields.keys() - _CONVERTED}}
    try:
        file = msgspec.convert(fields, _File, strict=False)
    except msgspec.ValidationError as error:
        raise InputError(f"It is not a camera file: {error}. Correct it or write it again.") from error
    rig = Rig(_from_fields(file))
    if file.second:
        if not rig.first or not (second := _from_fields(file.second)):
            raise InputError("It lacks fx, fy, cx and cy. Give them for each camera.")
        rig = checked_pair(rig.first, second, file.second.rotation or [0, 0, 0], file.second.translation_m)
    frames = {stem: Rig(_from_fields(own)) for stem, own in file.frames.items()}
    units = file.depth_units_per_meter or _scale_as_units(fields)
    return replace(rig, depth_units_per_meter=units, frames=frames)


def _from_fields(camera: _Camera) -> Intrinsics | None:
    size, pinhole = _all_or_none(camera, "width", "height"), _all_or_none(camera, "fx", "fy", "cx", "cy")
    if not pinhole:
        if any(camera.distortion):
            raise InputError("It lacks fx, fy, cx and cy. Give them for each camera.")
        return None
    if camera.distortion or camera.lens_model != "pinhole":
        found = checked_camera(pinhole, size, camera.distortion, camera.lens_model)
    else:  # far quicker, for a file with a camera for each frame
        found = Intrinsics(pinhole[0], pinhole[1], pinhole[2], pinhole[3], size_px=size or None)
    if camera.off_center or camera.modes:
        modes = tuple(filter(None, map(_from_fields, camera.modes)))
        return replace(found, off_center=camera.off_center, modes=modes)
    return found


def _to_fields(camera: Intrinsics | None) -> dict[str, Any]:
    if camera is None:
        return {}
    fields: dict[str, Any] = dict(zip(("width", "height"), camera.size_px or (), strict=False))
    fields |= {key: float(getattr(camera, key)) for key in ("fx", "fy", "cx", "cy")}
    fields |= {"distortion": camera.distortion, "lens_model": camera.model, "off_center": camera.off_center}
    if camera.modes:
        fields["modes"] = [_Camera(**_to_fields(mode)) for mode in camera.modes]
    return fields


def _all_or_none(camera: _Camera, *keys: str) -> Any:
    absent = [key for key in keys if getattr(camera, key) is None]
    if 0 < len(absent) < len(keys):
        raise InputError(f"It lacks {', '.join(absent)}. Give all of {', '.join(keys)}, or none.")
    return () if absent else tuple(getattr(camera, key) for key in keys)
