"""Frames stored as image files: finding the files, and reading a frame from them."""

import math
import os
import re
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import reduce
from pathlib import Path
from typing import TypeVar

import numpy as np

from rgbd_edge.calibrate.rig import Rig
from rgbd_edge.calibrate.rig_files import CAMERA_FILE, read_rig
from rgbd_edge.capture.depth_units import (
    confirm_distances,
    floats_are_meters,
    median_depth,
    refuse_centimeters,
    to_meters,
)
from rgbd_edge.capture.frame_names import DEPTH_WORD, frame_numbers
from rgbd_edge.capture.options import DEFAULT_MAX_SKEW_MS, SourceOptions
from rgbd_edge.capture.source import Aligner
from rgbd_edge.core.errors import InputError
from rgbd_edge.core.frame import Frame
from rgbd_edge.core.images import (
    COLOR_SUFFIXES,
    DEPTH_SUFFIXES,
    color_bits,
    image_size_px,
    read_color,
    read_stored_depth,
    size_and_orientation,
    upright,
)

COLOR_FOLDER = "color"
DEPTH_FOLDER = "depth"
# Pictures are listed as depth too, so that they are refused by name and not passed over.
IMAGE_SUFFIXES = tuple(dict.fromkeys((*COLOR_SUFFIXES, *DEPTH_SUFFIXES)))
_SAMPLED_FILES = 3
_Item = TypeVar("_Item")
_METERS = "floating-point meters"
_RECORDED_FLOATS = re.compile(r"\d{10}\.\d{6}\.tiff")


@dataclass(frozen=True, slots=True)
class FrameFiles:
    """One frame of a folder.

    Attributes:
        time_s: When it was taken, where its name or a list says.
        rigs: What the folder states of its camera. Later ones win.
        labelled_px: The size that its labels state, which shows which way up it was labelled.
    """

    name: str
    color: Path | None
    depth: Path | None
    time_s: float | None = None
    rigs: tuple[Rig, ...] = ()
    labelled_px: tuple[int, int] | None = None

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
    """By name. RealSense Viewer saves a picture and a .raw of each stream, and one of the two is left out."""
    paths = sorted(entries(folder, *IMAGE_SUFFIXES), key=lambda path: path.name)
    raw = {path.stem for path in paths if path.suffix.lower() == ".raw"}
    is_depth = bool(DEPTH_WORD.search(folder.name))
    return [
        path
        for path in paths
        if path.stem not in raw
        or (path.suffix.lower() == ".raw") == bool(is_depth or DEPTH_WORD.search(path.stem))
    ]


def require_no_foreign_images(folder: Path, sensor: str) -> None:
    """A sensor's folder may hold its images in a format that is not read. That is no absent sensor."""
    notes = re.compile(
        r"thumbs\.db|desktop\.ini|readme.*|.*(time|stamp|info|camera|calib|intrinsic).*", re.IGNORECASE
    )
    for path in sorted(path for path in entries(folder) if path.is_file() and not notes.fullmatch(path.name)):
        suffixes = DEPTH_SUFFIXES if sensor == "depth" else COLOR_SUFFIXES
        if path.suffix.lower() not in suffixes:
            raise InputError(
                f"{path} is in a format that is not read as {sensor}. Save it as {', '.join(suffixes)}."
            )


def color_images(folder: Path) -> list[Path]:
    """The images in `folder`, less the depth that is stored among them as 1_depth.png."""
    images = [path for path in images_in(folder) if path.suffix.lower() in COLOR_SUFFIXES]
    others = [path for path in images if not DEPTH_WORD.search(path.stem)]
    # Among 1.color.png and 1.depth.png, a 1.label.png is no frame.
    colors = [path for path in others if re.search(r"(?<![a-z])(colou?r|rgb)(?![a-z])", path.stem.lower())]
    return (colors if len(others) < len(images) else []) or others or images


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


def times_s(frames: Sequence[FrameFiles], rate_hz: float | None) -> list[float | None]:
    """The time of each frame of a listing. A rate that the user states wins over the names."""
    if rate_hz is None:
        return [files.time_s for files in frames]
    timed = any(files.time_s is not None for files in frames)
    numbers = range(len(frames)) if timed else frame_numbers([files.name for files in frames])
    return [number / rate_hz for number in numbers]


def orientation_of(files: FrameFiles, rig: Rig) -> tuple[tuple[int, int], int]:
    """The size of the frame, and the EXIF orientation to apply to its color for that.

    Viewers and labelling tools apply the tag, and cameras do not. Only a size tells which was done here.
    """
    (width, height), orientation = size_and_orientation(files.image)
    if orientation == 1 or not files.color:
        return (width, height), 1
    aligned_depth = None if rig.second else files.depth
    other_px = files.labelled_px or (
        image_size_px(aligned_depth) if aligned_depth else rig.first and rig.first.size_px
    )
    if not (other_px or files.depth or rig.first):
        return (height, width) if orientation >= 5 else (width, height), orientation
    if orientation < 5 or width == height or not other_px:
        raise InputError(
            f"{files.color} has an EXIF rotation tag, so its depth, intrinsics and boxes may be those of "
            "the turned picture or of the stored one. Save it the way up that they are, without the tag."
        )
    as_stored = (width > height) == (other_px[0] > other_px[1])
    return ((width, height), 1) if as_stored else ((height, width), orientation)


def rig_of(files: FrameFiles, *given: Rig) -> Rig:
    return reduce(Rig.updated, (rig.for_frame(files.image.stem) for rig in (*files.rigs, *given)), Rig())


class FrameReader:
    """Reads frames, with what the options state over what their folder does. It can be pickled.

    The unit of depth and the bits of color are settled on a few of `frames` at once.
    """

    def __init__(self, frames: Sequence[FrameFiles], options: SourceOptions) -> None:
        path = options.get("calibration")
        self._options, self._units_per_meter = options, options.get("depth_units_per_meter")
        self._given = [read_rig(path, unit=options.get("calibration_unit"), partial=True)] if path else []
        self._aligners: dict[tuple[Rig, ...], Aligner] = {}
        self._floats_are_meters: dict[tuple[Path, float], bool] = {}  # by folder and stated unit
        self._color_bits = 8
        for color in _sample([files.color for files in frames if files.color]):
            with suppress(InputError):  # a damaged file is told of at its turn
                self._color_bits = max(self._color_bits, color_bits(color))
        if sample := _sample([(files.depth, files) for files in frames if files.depth]):
            depths_m, scales = zip(*(self._depth_m(*one) for one in sample), strict=True)
            scale = " and ".join(sorted(set(scales)))
            first = sample[0][0]
            confirm_distances(depths_m, first.parent, scale, scale == _METERS)
            if scale == _METERS and not _RECORDED_FLOATS.fullmatch(first.name):
                refuse_centimeters(depths_m, first.parent)

    def read(self, files: FrameFiles) -> Frame:
        rig, color = rig_of(files, *self._given), None
        if files.color:
            color = upright(read_color(files.color, self._color_bits), orientation_of(files, rig)[1])
        depth_m = self._depth_m(files.depth, files)[0] if files.depth else None
        try:
            if rig.second:
                aligner = self._aligners.setdefault(files.rigs, Aligner(rig, self._options))
                return aligner.frame(color, depth_m, files.time_s, files.name)
            size_px = Frame(color, depth_m).size_px
        except InputError as error:
            named = (files.color, files.depth, rig.second and rig.path)
            raise InputError(f"{' and '.join(map(str, filter(None, named)))}: {error}") from error
        return Frame(color, depth_m, rig.intrinsics_for(size_px, files.image), files.time_s, files.name)

    def _depth_m(self, path: Path, files: FrameFiles) -> tuple[np.ndarray, str]:
        """The frame's depth, and its scale in words."""
        stored = read_stored_depth(path)
        if path.suffix.lower() == ".raw" and files.color and not rig_of(files, *self._given).second:
            raise InputError(
                f"{path} is a snapshot of RealSense Viewer, whose depth is not aligned to color. Give a "
                "`calibration` of both cameras, or make a recording with the Viewer and give that file."
            )
        rigs = (rig.for_frame(files.image.stem) for rig in (*files.rigs, *self._given)[::-1])
        rig = next((rig for rig in rigs if rig.depth_units_per_meter), Rig())
        units = self._units_per_meter or rig.depth_units_per_meter
        if stored.dtype.kind == "f" and (not units or self._are_meters(stored, path, units)):
            return to_meters(stored, None, path), _METERS
        origin = f"from {rig.path.name}" if rig.path and not self._units_per_meter else "as given"
        return to_meters(stored, units, path), f"{units:g} units per meter ({origin})"

    def _are_meters(self, floats: np.ndarray, path: Path, units_per_meter: float) -> bool:
        """Decided once for a folder, so that its frames agree."""
        key = path.parent, units_per_meter
        if key not in self._floats_are_meters:
            if (median := median_depth(floats)) is None:
                return False
            # A recording holds the frames that its unit does not fit as TIFF in meters.
            recorded = path.suffix == ".tiff" and any(entries(path.parent, ".png"))
            self._floats_are_meters[key] = recorded or (
                not self._units_per_meter and floats_are_meters(median, units_per_meter, path)
            )
        return self._floats_are_meters[key]


def _sample(items: list[_Item]) -> list[_Item]:
    return items[:: math.ceil(len(items) / _SAMPLED_FILES) or 1]
