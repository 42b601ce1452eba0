"""camera.json: the cameras of a recording or a rig, and the unit of its depth files."""

from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Annotated

import msgspec

from rgbd_edge.calibrate.formats.fields import checked_lens, checked_pair
from rgbd_edge.calibrate.rig import Lens, Rig
from rgbd_edge.core.errors import InputError
from rgbd_edge.core.files import read_json, write_atomic
from rgbd_edge.core.frame import Intrinsics

CAMERA_FILE = "camera.json"
MAX_BYTES = 2**28  # room for a camera for each of a million frames


@dataclass(frozen=True)
class Camera:
    """What the file at `path` states. `frames` holds, by stem, the cameras that differ from it.

    `rig` is there only if the file has a second camera.
    """

    path: Path
    size_px: tuple[int, int] | None = None
    intrinsics: Intrinsics | None = None
    depth_units_per_meter: float | None = None
    frames: dict[str, "Camera"] = field(default_factory=dict)
    rig: Rig | None = None

    def intrinsics_for(self, size_px: tuple[int, int], image: Path) -> Intrinsics | None:
        """The intrinsics of `image`, which may be a scaled version of the calibrated size."""
        if image.stem in self.frames:
            return self.frames[image.stem].intrinsics_for(size_px, image)
        if self.intrinsics is None or self.size_px in (None, size_px):
            return self.intrinsics
        try:
            return Lens(self.intrinsics, self.size_px).fitted(size_px).intrinsics
        except InputError as error:
            raise InputError(f"{image} and {self.path}: {error}") from error


class _Lens(msgspec.Struct, omit_defaults=True):
    width: Annotated[int, msgspec.Meta(gt=0, lt=2**16)] | None = None
    height: Annotated[int, msgspec.Meta(gt=0, lt=2**16)] | None = None
    fx: float | None = None
    fy: float | None = None
    cx: float | None = None
    cy: float | None = None
    distortion: tuple[float, ...] = ()
    lens_model: str = "pinhole"


class _Second(_Lens, kw_only=True, forbid_unknown_fields=True):
    rotation: list[list[float]] | None = None
    translation_m: list[float]


class _File(_Lens):
    second: _Second | None = None
    depth_units_per_meter: Annotated[float, msgspec.Meta(gt=0, le=1e9)] | None = None
    frames: dict[str, _Lens] = {}


def read_camera(path: Path) -> Camera:
    fields = read_json(path, _File, "a camera file", MAX_BYTES)
    if fields == _File():
        raise InputError(f"{path} states nothing. Give fx, fy, cx and cy, or depth_units_per_meter.")
    return replace(
        _from_fields(path, fields),
        depth_units_per_meter=fields.depth_units_per_meter,
        frames={stem: _from_fields(path, own) for stem, own in fields.frames.items()},
        rig=_to_rig(path, fields),
    )


def write_camera(camera: Camera) -> None:
    fields = _File(
        **_to_fields(camera.size_px, camera.intrinsics),
        second=_second_fields(camera.rig),
        depth_units_per_meter=camera.depth_units_per_meter,
        frames={
            stem: _Lens(**_to_fields(own.size_px, own.intrinsics)) for stem, own in camera.frames.items()
        },
    )
    write_atomic(camera.path, msgspec.json.format(msgspec.json.encode(fields)) + b"\n")


def _to_rig(path: Path, fields: _File) -> Rig | None:
    if fields.second is None:
        return None
    first, second = (_checked_lens(path, own) for own in (fields, fields.second))
    return checked_pair(path, first, second, fields.second.rotation or [0, 0, 0], fields.second.translation_m)


def _checked_lens(path: Path, fields: _Lens) -> Lens:
    plain = _from_fields(path, msgspec.structs.replace(fields, distortion=(), lens_model="pinhole"))
    if plain.intrinsics is None:
        raise InputError(f"{path} lacks fx, fy, cx and cy. Give them for each camera.")
    return checked_lens(path, plain.intrinsics.matrix, plain.size_px, fields.distortion, fields.lens_model)


def _second_fields(rig: Rig | None) -> _Second | None:
    if rig is None or rig.second is None:
        return None
    pose = {"rotation": rig.rotation.tolist(), "translation_m": rig.translation_m.ravel().tolist()}
    return _Second(**_to_fields(rig.second.size_px, rig.second.intrinsics), **pose)


def _from_fields(path: Path, fields: _Lens) -> Camera:
    if any(fields.distortion) or fields.lens_model != "pinhole":
        lens = _checked_lens(path, fields)
        return Camera(path, lens.size_px, lens.intrinsics)
    size = _all_or_none(path, fields, "width", "height")
    pinhole = _all_or_none(path, fields, "fx", "fy", "cx", "cy")
    try:
        return Camera(path, (size[0], size[1]) if size else None, Intrinsics(*pinhole) if pinhole else None)
    except InputError as error:
        raise InputError(f"{path}: {error}") from error


def _to_fields(size_px: tuple[int, int] | None, camera: Intrinsics | None) -> dict:
    fields: dict = dict(zip(("width", "height"), size_px or (), strict=False))
    if camera:
        fields |= {key: float(getattr(camera, key)) for key in ("fx", "fy", "cx", "cy")}
        fields |= {"distortion": camera.distortion, "lens_model": camera.model}
    return fields


def _all_or_none(path: Path, fields: _Lens, *keys: str) -> list:
    absent = [key for key in keys if getattr(fields, key) is None]
    if 0 < len(absent) < len(keys):
        raise InputError(f"{path} lacks {', '.join(absent)}. Give all of {', '.join(keys)}, or none.")
    return [] if absent else [getattr(fields, key) for key in keys]
