"""Frames stored as image files: finding the files, and reading a frame from them."""

import math
import os
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import reduce
from pathlib import Path

import numpy as np

from rgbd_edge.calibrate.rig import Rig
from rgbd_edge.calibrate.rig_files import CAMERA_FILE, read_rig
from rgbd_edge.capture.depth_units import confirm_distances, to_meters
from rgbd_edge.capture.frame_names import DEPTH_WORD
from rgbd_edge.capture.options import DEFAULT_MAX_SKEW_MS, SourceOptions
from rgbd_edge.capture.source import Aligner
from rgbd_edge.core.errors import InputError
from rgbd_edge.core.frame import Frame
from rgbd_edge.core.images import COLOR_SUFFIXES, DEPTH_SUFFIXES, read_color, read_stored_depth

COLOR_FOLDER = "color"
DEPTH_FOLDER = "depth"
# Pictures are listed as depth too, so that they are refused by name and not passed over.
IMAGE_SUFFIXES = tuple(dict.fromkeys((*COLOR_SUFFIXES, *DEPTH_SUFFIXES)))
_SAMPLED_FILES = 3
_METERS = "floating-point meters"


@dataclass(frozen=True, slots=True)
class FrameFiles:
    """One frame of a folder. `rigs` is what the folder states of its camera; later ones win."""

    name: str
    color: Path | None
    depth: Path | None
    time_s: float | None = None
    rigs: tuple[Rig, ...] = ()

    @property
    def image(self) -> Path:
        """The color file, else the depth file."""
        image = self.color or self.depth
        assert image is not None
        return image


def entries(folder: Path, *suffixes: str) -> Iterator[Path]:
    """In no order, and none if `folder` is absent. Hidden files, such as macOS's ._ copies, are left out."""
    for path in folder.iterdir() if os.access(folder, os.R_OK) and folder.is_dir() else ():
        if not path.name.startswith(".") and (not suffixes or path.suffix.lower() in suffixes):
            yield path


def subfolders(folder: Path) -> list[Path]:
    if not os.access(folder, os.R_OK) or not folder.is_dir():
        return []
    with os.scandir(folder) as found:
        return sorted(Path(entry) for entry in found if entry.is_dir() and not entry.name.startswith("."))


def child(folder: Path, *names: str) -> Path | None:
    """The first of the lower-case `names` that `folder` holds, in any case."""
    found = {path.name.lower(): path for path in entries(folder) if path.name.lower() in names}
    return next((found[name] for name in names if name in found), None)


def images_in(folder: Path) -> list[Path]:
    return sorted(entries(folder, *IMAGE_SUFFIXES), key=lambda path: path.name)


def color_images(folder: Path) -> list[Path]:
    """The images in `folder`, less the depth that is stored among them as 1_depth.png."""
    images = [path for path in images_in(folder) if path.suffix.lower() in COLOR_SUFFIXES]
    return [path for path in images if not DEPTH_WORD.search(path.stem)] or images


def by_stem(paths: Iterable[Path]) -> dict[str, Path]:
    found: dict[str, Path] = {}
    for path in paths:
        if (other := found.setdefault(path.stem, path)) != path:
            raise InputError(f"{other} and {path.name} are the same frame. Remove one of them.")
    return found


def images_by_stem(folder: Path) -> dict[str, Path]:
    return by_stem(images_in(folder))


def stated_rigs(folder: Path, layout: Rig | None = None) -> tuple[Rig, ...]:
    """What the folder's layout implies of its camera, and then what its camera.json states."""
    own = folder / CAMERA_FILE
    return tuple(filter(None, (layout, read_rig(own, partial=True) if own.exists() else None)))


def skew_limit_ms(options: SourceOptions) -> float:
    return DEFAULT_MAX_SKEW_MS if (stated_ms := options.get("max_skew_ms")) is None else stated_ms


class FrameReader:
    """Reads frames, with what the options state over what their folder does. It can be pickled.

    The unit of depth is checked on a few of `frames` at once.
    """

    def __init__(self, frames: Sequence[FrameFiles], options: SourceOptions) -> None:
        calibration, units = options.get("calibration"), options.get("depth_units_per_meter")
        self._options = options
        self._given = [read_rig(calibration, partial=True)] if calibration else []
        self._given += [Rig(depth_units_per_meter=units)] if units else []
        self._aligners: dict[tuple[Rig, ...], Aligner] = {}
        with_depth = [files for files in frames if files.depth]
        if sample := with_depth[:: math.ceil(len(with_depth) / _SAMPLED_FILES) or 1]:
            depths_m, scales = zip(*map(self._depth_m, sample), strict=True)
            scale = " and ".join(sorted(set(scales)))
            confirm_distances(depths_m, sample[0].depth.parent, scale, scale == _METERS)  # type: ignore[union-attr]

    def read(self, files: FrameFiles) -> Frame:
        rig = reduce(Rig.updated, self._rigs(files), Rig())
        color = read_color(files.color) if files.color else None
        depth_m = self._depth_m(files)[0] if files.depth else None
        try:
            if rig.second:
                aligner = self._aligners.setdefault(files.rigs, Aligner(rig, self._options))
                return aligner.frame(color, depth_m, files.time_s or 0.0, files.name)
            size_px = Frame(color, depth_m).size_px
        except InputError as error:
            named = (files.color, files.depth, rig.second and rig.path)
            raise InputError(f"{' and '.join(map(str, filter(None, named)))}: {error}") from error
        return Frame(
            color, depth_m, rig.intrinsics_for(size_px, files.image), files.time_s or 0.0, files.name
        )

    def _rigs(self, files: FrameFiles) -> list[Rig]:
        return [rig.for_frame(files.image.stem) for rig in (*files.rigs, *self._given)]

    def _depth_m(self, files: FrameFiles) -> tuple[np.ndarray, str]:
        """The frame's depth, and its scale in words."""
        assert files.depth is not None
        rig = next((rig for rig in self._rigs(files)[::-1] if rig.depth_units_per_meter), Rig())
        stored, units = read_stored_depth(files.depth), rig.depth_units_per_meter
        depth_m, origin = (
            to_meters(stored, units, files.depth),
            f"from {rig.path.name}" if rig.path else "as given",
        )
        return depth_m, _METERS if stored.dtype.kind == "f" else f"{units:g} units per meter ({origin})"
