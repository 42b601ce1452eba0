"""Reading a rig from any calibration file, and our own format, camera.json."""

import logging
import re
from dataclasses import replace
from pathlib import Path
from typing import Annotated, Any

import msgspec

from rgbd_edge.calibrate.fields import Fields, checked_camera, checked_pair, naming, read_fields
from rgbd_edge.calibrate.formats import camera_info_pair, foreign_rig, is_camera_info
from rgbd_edge.calibrate.rig import Rig
from rgbd_edge.core.errors import InputError
from rgbd_edge.core.files import StrPath, write_atomic
from rgbd_edge.core.frame import Intrinsics

logger = logging.getLogger(__name__)

CAMERA_FILE = "camera.json"
_OWN_KEYS = {"fx", "depth_units_per_meter", "frames"}
_SUFFIXES = (".yaml", ".yml", ".xml", ".json", ".npz", ".txt")
_NAMES_IN_A_FOLDER = re.compile(r"left|intrinsic|camchain|calib(?!_(velo|imu))|camera|stereo", re.IGNORECASE)


class _Camera(msgspec.Struct, omit_defaults=True):
    width: Annotated[int, msgspec.Meta(gt=0, lt=2**16)] | None = None
    height: Annotated[int, msgspec.Meta(gt=0, lt=2**16)] | None = None
    fx: float | None = None
    fy: float | None = None
    cx: float | None = None
    cy: float | None = None
    distortion: tuple[float, ...] = ()
    lens_model: str = "pinhole"


class _Second(_Camera, kw_only=True, forbid_unknown_fields=True):
    rotation: list[list[float]] | None = None
    translation_m: list[float]


class _File(_Camera):
    second: _Second | None = None
    depth_units_per_meter: Annotated[float, msgspec.Meta(gt=0, le=1e9)] | None = None
    frames: dict[str, _Camera] = {}


def read_rig(path: StrPath, *, partial: bool = False) -> Rig:
    """Read a calibration in any of the known formats.

    Args:
        path: A file, or a folder that holds one calibration. Where a rig is two files, either will do.
        partial: Accept a camera.json that states no camera, but only a unit or single frames.
    """
    path = _calibration_file(path)
    fields, partner = read_fields(path), _partner(path, "intrinsic", "extrinsic")
    if is_camera_info(fields) and (side := _partner(path, "left", "right")):
        logger.info("Calibration: %s, with %s", path, side.name)
        sides = fields, read_fields(side)
        with naming(f"{path} and {side.name}"):
            return replace(camera_info_pair(*sides[:: 1 if "left" in path.name.lower() else -1]), path=path)
    is_json = path.suffix.lower() == ".json"
    is_own = is_json and bool(_OWN_KEYS & fields.keys())
    if partner and not is_own:
        logger.info("Calibration: %s, with %s", path, partner.name)
        fields = {**read_fields(partner), **fields}
    with naming(path):
        rig = (None if is_own else foreign_rig(fields)) or (_own_rig(fields) if is_json else None)
        if rig is None:
            raise InputError(
                f"It holds no camera matrix under a known name. Give a {CAMERA_FILE}, or an OpenCV (M1, D1, "
                "M2, D2, R, T or camera_matrix), ROS camera_info, Kalibr or KITTI calibration."
            )
        if rig.first is None and not partial:
            raise InputError("It lacks fx, fy, cx and cy. Add them.")
    return replace(rig, path=path)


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


def _own_rig(fields: Fields) -> Rig:
    try:
        file = msgspec.convert(fields, _File, strict=False)
    except msgspec.ValidationError as error:
        raise InputError(f"It is not a camera file: {error}. Correct it or write it again.") from error
    if file == _File():
        raise InputError("It states nothing. Give fx, fy, cx and cy, or depth_units_per_meter.")
    rig = Rig(_from_fields(file))
    if file.second:
        if not rig.first or not (second := _from_fields(file.second)):
            raise InputError("It lacks fx, fy, cx and cy. Give them for each camera.")
        rig = checked_pair(rig.first, second, file.second.rotation or [0, 0, 0], file.second.translation_m)
    frames = {stem: Rig(_from_fields(own)) for stem, own in file.frames.items()}
    return replace(rig, depth_units_per_meter=file.depth_units_per_meter, frames=frames)


def _from_fields(camera: _Camera) -> Intrinsics | None:
    size, pinhole = _all_or_none(camera, "width", "height"), _all_or_none(camera, "fx", "fy", "cx", "cy")
    plain = Intrinsics(*pinhole, size_px=size or None) if pinhole else None  # type: ignore[misc]
    if not any(camera.distortion) and camera.lens_model == "pinhole":
        return plain
    if plain is None:
        raise InputError("It lacks fx, fy, cx and cy. Give them for each camera.")
    return checked_camera(plain.matrix, plain.size_px, camera.distortion, camera.lens_model)


def _to_fields(camera: Intrinsics | None) -> dict[str, Any]:
    if camera is None:
        return {}
    fields: dict[str, Any] = dict(zip(("width", "height"), camera.size_px or (), strict=False))
    fields |= {key: float(getattr(camera, key)) for key in ("fx", "fy", "cx", "cy")}
    return fields | {"distortion": camera.distortion, "lens_model": camera.model}


def _all_or_none(camera: _Camera, *keys: str) -> Any:
    absent = [key for key in keys if getattr(camera, key) is None]
    if 0 < len(absent) < len(keys):
        raise InputError(f"It lacks {', '.join(absent)}. Give all of {', '.join(keys)}, or none.")
    return () if absent else tuple(getattr(camera, key) for key in keys)
