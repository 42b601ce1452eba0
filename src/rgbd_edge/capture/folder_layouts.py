"""Folders that list their own frames: those of the TUM RGB-D benchmark, and BOP's scenes."""

import logging
import math
import re
from collections.abc import Iterator
from itertools import pairwise
from pathlib import Path
from typing import Annotated

import msgspec

from rgbd_edge.calibrate.rig import Rig
from rgbd_edge.capture.frame_files import FrameFiles, images_by_stem, stated_rigs
from rgbd_edge.capture.frame_names import as_text, times_in
from rgbd_edge.capture.pairing import Pair, pair_lists
from rgbd_edge.core.errors import InputError
from rgbd_edge.core.files import read_json, read_text
from rgbd_edge.core.frame import Intrinsics

logger = logging.getLogger(__name__)

_Row = tuple[float, Path]
_TUM_LISTS = ("rgb.txt", "depth.txt")
_MAX_LIST_BYTES = 2**27  # over a million frames
# As published with the benchmark.
_FREIBURG = {
    "1": Intrinsics(
        517.3, 516.5, 318.6, 255.3, (0.2624, -0.9531, -0.0054, 0.0026, 1.1633), size_px=(640, 480)
    ),
    "2": Intrinsics(
        520.9, 521.0, 325.1, 249.7, (0.2312, -0.7849, -0.0033, -0.0001, 0.9172), size_px=(640, 480)
    ),
    "3": Intrinsics(535.4, 539.2, 320.1, 247.6, size_px=(640, 480)),
}
_BOP_CAMERAS = "scene_camera"


def is_tum(folder: Path) -> bool:
    return any(path.is_file() for path in (*(folder / name for name in _TUM_LISTS), *_associations(folder)))


def list_tum(folder: Path, max_skew_ms: float) -> list[FrameFiles]:
    """Both lists win over an association file, which leaves out what its maker did not pair."""
    lists = [folder / name for name in _TUM_LISTS]
    if all(path.is_file() for path in lists) or not _associations(folder):
        color, depth = (dict.fromkeys(row[0] for row in _rows(p, 1)) if p.is_file() else () for p in lists)
        pairs = _pair_in_listed_order(list(color), list(depth), max_skew_ms / 1000)
    else:
        pairs = list(dict.fromkeys(_associated(_associations(folder)[0])))
    times_s = [time_s for time_s, color, _ in pairs if color] or [time_s for time_s, *_ in pairs]
    if count := sum(later <= earlier for earlier, later in pairwise(times_s)):
        logger.warning(
            "In %s, %d times repeat or step back. The frames play in the listed order.", folder, count
        )
    rigs = stated_rigs(folder, _freiburg_rig(folder))
    return [
        FrameFiles(as_text((color or depth).stem), color, depth, time_s, rigs)
        for time_s, color, depth in pairs
    ]


def _pair_in_listed_order(color: list[_Row], depth: list[_Row], max_skew_s: float) -> list[Pair]:
    """A clock that steps back repeats its times, so each run of it is paired on its own."""
    color_runs, depth_runs = _runs(color), _runs(depth)
    if not color:
        return [(time_s, None, path) for time_s, path in depth]
    whole = pair_lists(color, depth, max_skew_s)
    if len(color_runs) == len(depth_runs):
        runs = zip(color_runs, depth_runs, strict=True)
        by_run = [pair for own, other in runs for pair in pair_lists(own, other, max_skew_s)]
        if len(by_run) <= len(whole):  # no more lone images
            return by_run
    # Single lines are out of place. A lone depth image stays after the color image before it.
    rows, row, order = {one: row for row, one in enumerate(color)}, -1, []
    for pair in whole:
        row = rows.get((pair[0], pair[1]), row)
        order.append((row, pair))
    return [pair for _, pair in sorted(order, key=lambda one: one[0])]


def _runs(rows: list[_Row]) -> list[list[_Row]]:
    starts = [row for row in range(len(rows)) if not row or rows[row][0] < rows[row - 1][0]]
    return [rows[start:stop] for start, stop in pairwise([*starts, len(rows)])]


def _associations(folder: Path) -> list[Path]:
    return sorted(folder.glob("assoc*.txt"))


def _associated(listing: Path) -> Iterator[tuple[float, Path, Path]]:
    for row in _rows(listing, 2):
        named_depth = ["depth" in str(path).removeprefix(str(listing.parent)).lower() for _, path in row]
        if sum(named_depth) != 1:
            raise InputError(
                f"{listing} does not show which of {row[0][1]} and {row[1][1]} is depth. "
                "Keep the depth images, and only those, in depth/."
            )
        (time_s, color), (_, depth) = row[::-1] if named_depth[0] else row
        yield time_s, color, depth


def _rows(listing: Path, files: int) -> Iterator[list[_Row]]:
    for number, line in enumerate(read_text(listing, _MAX_LIST_BYTES).splitlines(), 1):
        if not line.strip() or line.lstrip().startswith("#"):
            continue
        fields = re.split(r"\s+#", line.strip())[0].replace("\\", "/").split(maxsplit=2 * files - 1)
        try:
            times_s = [float(text) for text in fields[::2]]
        except ValueError:
            times_s = [math.nan]
        if len(fields) != 2 * files or not all(map(math.isfinite, times_s)):
            form = " ".join(["SECONDS FILE"] * files)
            raise InputError(f"{listing}, line {number}: {line[:80]!r} is not '{form}'. Correct it.")
        paths = [listing.parent / name for name in fields[1::2]]
        # Unix times also come in milliseconds to nanoseconds, as in EuRoC's lists.
        times_s = [
            next(iter(times_in([text]) or ()), at) for text, at in zip(fields[::2], times_s, strict=True)
        ]
        yield list(zip(times_s, paths, strict=True))


def _freiburg_rig(folder: Path) -> Rig | None:
    """The camera and unit of the benchmark's own sequences. Other folders in this layout often use mm."""
    listing = folder / _TUM_LISTS[0]
    header = read_text(listing, _MAX_LIST_BYTES)[:500] if listing.is_file() else ""
    if found := re.search(r"rgbd_dataset_freiburg([123])", header + folder.resolve().name):
        return Rig(_FREIBURG[found[1]], depth_units_per_meter=5000, path=folder / f"TUM's freiburg{found[1]}")
    return None


class _BopCamera(msgspec.Struct):
    matrix: Annotated[list[float], msgspec.Meta(min_length=9, max_length=9)] = msgspec.field(name="cam_K")
    mm_per_unit: Annotated[float, msgspec.Meta(gt=0)] | None = msgspec.field(name="depth_scale", default=None)


def is_bop_scene(folder: Path) -> bool:
    return any(folder.glob(f"{_BOP_CAMERAS}*.json"))


def bop_sensor(folder: Path) -> str:
    """The suffix of the scene's files and folders, which a set with several sensors gives to each."""
    suffixes = sorted(path.stem.removeprefix(_BOP_CAMERAS) for path in folder.glob(f"{_BOP_CAMERAS}*.json"))
    suffixes = [suffix for suffix in suffixes if (folder / f"depth{suffix}").is_dir()] or suffixes
    if len(suffixes) > 1 and suffixes[0]:
        raise InputError(
            f"{folder} holds several sensors ({', '.join(suffixes)}). Link one sensor's images and its "
            f"{_BOP_CAMERAS} file into a folder of their own."
        )
    return suffixes[0] if suffixes else ""


def list_bop_scene(folder: Path) -> dict[int, FrameFiles]:
    """In order, by the ids of the scene's JSON files. Each image has its own camera and unit."""
    sensor = bop_sensor(folder)
    path = folder / f"{_BOP_CAMERAS}{sensor}.json"
    cameras, own = read_json(path, dict[int, _BopCamera], "a BOP camera file"), stated_rigs(folder)
    color = images_by_stem(folder / f"rgb{sensor}") or images_by_stem(folder / f"gray{sensor}")
    depth = images_by_stem(folder / f"depth{sensor}")
    frames = {}
    for stem, image in (depth | color).items():
        if not stem.isdecimal() or (camera := cameras.get(int(stem))) is None:
            raise InputError(f"{path} has no entry for {image}. Add one, or remove it.")
        fx, _, cx, _, fy, cy, *_ = camera.matrix
        units = 1000 / camera.mm_per_unit if camera.mm_per_unit else None
        try:
            rig = Rig(Intrinsics(fx, fy, cx, cy), depth_units_per_meter=units, path=path)
        except InputError as error:
            raise InputError(f"{path}, image {stem}: {error}") from error
        frames[int(stem)] = FrameFiles(stem, color.get(stem), depth.get(stem), None, (rig, *own))
    return dict(sorted(frames.items()))
