"""camera.json: the color camera of a recording, and the unit of its depth files."""

from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from typing import Annotated

import msgspec

from rgbd_edge.core.atomic import write_atomic
from rgbd_edge.core.errors import InputError
from rgbd_edge.core.frame import Intrinsics
from rgbd_edge.core.text_files import read_json

CAMERA_FILE = "camera.json"
_MAX_BYTES = 2**28  # room for a camera for each of a million frames


@dataclass(frozen=True)
class Camera:
    """What the file at `path` states. `frames` holds, by stem, the cameras that differ from it."""

    path: Path
    size_px: tuple[int, int] | None = None
    intrinsics: Intrinsics | None = None
    depth_units_per_meter: float | None = None
    frames: dict[str, "Camera"] = field(default_factory=dict)

    def intrinsics_for(self, size_px: tuple[int, int], image: Path) -> Intrinsics | None:
        """The intrinsics of `image`, which may be a scaled version of the calibrated size."""
        if image.stem in self.frames:
            return self.frames[image.stem].intrinsics_for(size_px, image)
        if self.intrinsics is None or self.size_px in (None, size_px):
            return self.intrinsics
        assert self.size_px is not None
        (width, height), (own_width, own_height) = size_px, self.size_px
        scale_x, scale_y = width / own_width, height / own_height
        # Rounding to whole pixels may move one side by under a pixel.
        if min(abs(own_height * scale_x - height), abs(own_width * scale_y - width)) >= 1:
            raise InputError(
                f"{image} is {width}x{height} but {self.path} describes {own_width}x{own_height}, another "
                "aspect ratio. Give the calibration of the camera mode that took the images."
            )
        return self.intrinsics.scaled(scale_x, scale_y)


class _Pinhole(msgspec.Struct, omit_defaults=True):
    width: Annotated[int, msgspec.Meta(gt=0, lt=2**16)] | None = None
    height: Annotated[int, msgspec.Meta(gt=0, lt=2**16)] | None = None
    fx: float | None = None
    fy: float | None = None
    cx: float | None = None
    cy: float | None = None


class _File(_Pinhole):
    depth_units_per_meter: Annotated[float, msgspec.Meta(gt=0, le=1e9)] | None = None
    frames: dict[str, _Pinhole] = {}


def read_camera(path: Path) -> Camera:
    fields = read_json(path, _File, "a camera file", _MAX_BYTES)
    if fields == _File():
        raise InputError(f"{path} states nothing. Give fx, fy, cx and cy, or depth_units_per_meter.")
    return replace(
        _from_fields(path, fields),
        depth_units_per_meter=fields.depth_units_per_meter,
        frames={stem: _from_fields(path, own) for stem, own in fields.frames.items()},
    )


def write_camera(camera: Camera) -> None:
    fields = _File(
        **_to_fields(camera),
        depth_units_per_meter=camera.depth_units_per_meter,
        frames={stem: _Pinhole(**_to_fields(own)) for stem, own in camera.frames.items()},
    )
    write_atomic(camera.path, msgspec.json.format(msgspec.json.encode(fields)) + b"\n")


def _from_fields(path: Path, fields: _Pinhole) -> Camera:
    size = _all_or_none(path, fields, "width", "height")
    pinhole = _all_or_none(path, fields, "fx", "fy", "cx", "cy")
    try:
        return Camera(path, (size[0], size[1]) if size else None, Intrinsics(*pinhole) if pinhole else None)
    except InputError as error:
        raise InputError(f"{path}: {error}") from error


def _to_fields(camera: Camera) -> dict:
    size = dict(zip(("width", "height"), camera.size_px or (), strict=False))
    pinhole = asdict(camera.intrinsics) if camera.intrinsics else {}
    return size | {key: float(value) for key, value in pinhole.items()}


def _all_or_none(path: Path, fields: _Pinhole, *keys: str) -> list:
    absent = [key for key in keys if getattr(fields, key) is None]
    if 0 < len(absent) < len(keys):
        raise InputError(f"{path} lacks {', '.join(absent)}. Give all of {', '.join(keys)}, or none.")
    return [] if absent else [getattr(fields, key) for key in keys]
