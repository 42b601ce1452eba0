"""Frames stored as image files: finding them, and reading a pair."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from rgbd_edge.calibrate.camera_json import MAX_BYTES, Camera, read_camera, read_fields
from rgbd_edge.calibrate.rig_files import CAMERA_FILE, read_rig
from rgbd_edge.capture.depth_units import check_units_per_meter, confirm_units, read_depth_m
from rgbd_edge.core.errors import InputError
from rgbd_edge.core.frame import Frame
from rgbd_edge.core.images import COLOR_SUFFIXES, DEPTH_SUFFIXES, read_color

COLOR_FOLDER = "color"
DEPTH_FOLDER = "depth"
# Pictures in the depth folder are listed too, so that they are refused by name and not passed over.
_SUFFIXES = {*COLOR_SUFFIXES, *DEPTH_SUFFIXES}
_OWN_KEYS = {"fx", "depth_units_per_meter", "frames"}


@dataclass(frozen=True)
class FrameFiles:
    name: str
    color: Path | None
    depth: Path | None


def natural_key(name: str) -> tuple[list[str | int], str]:
    """Sorts frame2 before frame10."""
    parts = re.split(r"(\d+)", name.casefold())
    return [int(part) if index % 2 else part for index, part in enumerate(parts)], name


def images_by_stem(folder: Path) -> dict[str, Path]:
    """The images in `folder`, if it exists. Hidden files, such as macOS's ._ copies, are left out."""
    found: dict[str, Path] = {}
    for path in sorted(folder.iterdir()) if folder.is_dir() else ():
        if path.name.startswith(".") or path.suffix.lower() not in _SUFFIXES:
            continue
        if path.stem in found:
            raise InputError(f"{found[path.stem]} and {path.name} are the same frame. Remove one of them.")
        found[path.stem] = path
    return found


@dataclass(frozen=True)
class FrameReader:
    """Reads the frames of one camera. It keeps nothing open, so it can be pickled."""

    camera: Camera
    depth_units_per_meter: float | None
    units_by_stem: dict[str, float | None] = field(default_factory=dict)

    @classmethod
    def for_folder(
        cls,
        folder: Path,
        frames: Sequence[FrameFiles],
        depth_units_per_meter: float | None = None,
        calibration: Path | None = None,
        layout_camera: Camera | None = None,
    ) -> "FrameReader":
        """Settle the camera and the unit: the caller's, else camera.json's, else the layout's own."""
        check_units_per_meter(depth_units_per_meter)
        own = folder / CAMERA_FILE
        cameras = [_read_calibration(calibration)] if calibration else []
        cameras.append(read_camera(own) if own.exists() else Camera(own))
        cameras += [layout_camera] if layout_camera else []
        camera = next((one for one in cameras if one.intrinsics or one.frames), cameras[0])
        stated = [(depth_units_per_meter, "as given")]
        stated += [(one.depth_units_per_meter, f"from {one.path.name}") for one in cameras]
        units, origin = next((pair for pair in stated if pair[0]), stated[-1])
        by_stem = {stem: one.depth_units_per_meter for stem, one in cameras[-1].frames.items()}
        depth_files = [files.depth for files in frames if files.depth]
        confirm_units([(path, units or by_stem.get(path.stem)) for path in depth_files], origin)
        return cls(camera, units, by_stem)

    def images(self, files: FrameFiles) -> tuple[np.ndarray | None, np.ndarray | None]:
        """Color, and depth in meters, as the cameras took them."""
        color = read_color(files.color) if files.color else None
        if files.depth is None:
            return color, None
        units = self.depth_units_per_meter or self.units_by_stem.get(files.depth.stem)
        return color, read_depth_m(files.depth, units)

    def read(self, files: FrameFiles, timestamp_s: float = 0.0) -> Frame:
        if self.camera.rig:
            raise InputError(
                f"{self.camera.path} says that depth is not aligned to color. Write an aligned copy first, "
                "with rgbd-run --source FOLDER --record COPY."
            )
        color, depth = self.images(files)
        try:
            size_px = Frame(color, depth).size_px
        except InputError as error:
            raise InputError(f"{files.color} and {files.depth}: {error}") from error
        intrinsics = self.camera.intrinsics_for(size_px, files.color or files.depth or Path(files.name))
        return Frame(color, depth, intrinsics, timestamp_s, files.name)


def _read_calibration(path: Path) -> Camera:
    """Our own format may state less than a rig, or more."""
    if path.suffix.lower() == ".json" and _OWN_KEYS & read_fields(path, MAX_BYTES).keys():
        return read_camera(path)
    rig = read_rig(path)
    return Camera(path, rig.first.size_px, rig.first.intrinsics, rig=rig if rig.second else None)
