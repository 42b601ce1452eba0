"""Frames stored as image files: finding them, and reading a pair."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from rgbd_edge.calibrate.camera_json import CAMERA_FILE, Camera, read_camera
from rgbd_edge.capture.depth_units import check_units_per_meter, confirm_units, read_depth_m
from rgbd_edge.capture.images import COLOR_SUFFIXES, DEPTH_SUFFIXES, read_color
from rgbd_edge.core.errors import InputError
from rgbd_edge.core.frame import Frame

COLOR_FOLDER = "color"
DEPTH_FOLDER = "depth"
# Pictures in the depth folder are listed too, so that they are refused by name and not passed over.
_SUFFIXES = {*COLOR_SUFFIXES, *DEPTH_SUFFIXES}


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

    @classmethod
    def for_folder(
        cls,
        folder: Path,
        frames: Sequence[FrameFiles],
        depth_units_per_meter: float | None = None,
        calibration: Path | None = None,
    ) -> "FrameReader":
        """Settle the camera and the depth unit. What the caller gives wins over the folder's camera.json."""
        check_units_per_meter(depth_units_per_meter)
        own = folder / CAMERA_FILE
        cameras = [read_camera(calibration)] if calibration else []
        cameras.append(read_camera(own) if own.exists() else Camera(own))
        camera = next((one for one in cameras if one.intrinsics or one.frames), cameras[0])
        stated = [(depth_units_per_meter, "as given")]
        stated += [(one.depth_units_per_meter, f"from {one.path.name}") for one in cameras]
        units, origin = next((pair for pair in stated if pair[0]), stated[0])
        confirm_units([files.depth for files in frames if files.depth], units, origin)
        return cls(camera, units)

    def read(self, files: FrameFiles, timestamp_s: float = 0.0) -> Frame:
        color = read_color(files.color) if files.color else None
        depth = read_depth_m(files.depth, self.depth_units_per_meter) if files.depth else None
        try:
            size_px = Frame(color, depth).size_px
        except InputError as error:
            raise InputError(f"{files.color} and {files.depth}: {error}") from error
        intrinsics = self.camera.intrinsics_for(size_px, files.color or files.depth or Path(files.name))
        return Frame(color, depth, intrinsics, timestamp_s, files.name)
