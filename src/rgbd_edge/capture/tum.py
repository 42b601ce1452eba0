"""Folders as the TUM RGB-D benchmark writes them: lists of times and files."""

import math
import re
from collections.abc import Iterator
from pathlib import Path

from rgbd_edge.calibrate.camera_json import Camera
from rgbd_edge.capture.frame_files import FrameFiles
from rgbd_edge.capture.pairing import TimedFiles, pair_by_time
from rgbd_edge.core.errors import InputError
from rgbd_edge.core.files import read_text
from rgbd_edge.core.frame import Intrinsics

_LISTS = ("rgb.txt", "depth.txt")
_MAX_BYTES = 2**27  # over a million frames
# As published with the benchmark.
_FREIBURG = {
    "1": Intrinsics(517.3, 516.5, 318.6, 255.3),
    "2": Intrinsics(520.9, 521.0, 325.1, 249.7),
    "3": Intrinsics(535.4, 539.2, 320.1, 247.6),
}


def is_tum(folder: Path) -> bool:
    return any(path.is_file() for path in (*(folder / name for name in _LISTS), *_associations(folder)))


def list_tum(folder: Path, max_skew_ms: float) -> list[TimedFiles]:
    """Both lists win over an association file, which leaves out what its maker did not pair."""
    lists = [folder / name for name in _LISTS]
    if all(path.is_file() for path in lists) or not _associations(folder):
        color, depth = ({row[0] for row in _rows(path, 1)} if path.is_file() else set() for path in lists)
        return pair_by_time(color, depth, max_skew_ms)
    listing = _associations(folder)[0]
    frames = {}
    for row in _rows(listing, 2):
        named_depth = ["depth" in str(path).removeprefix(str(folder)).lower() for _, path in row]
        if sum(named_depth) != 1:
            raise InputError(
                f"{listing} does not show which of {row[0][1]} and {row[1][1]} is depth. "
                "Keep the depth images, and only those, in depth/."
            )
        (time_s, color_file), (_, depth_file) = row[::-1] if named_depth[0] else row
        frames[time_s] = FrameFiles(color_file.stem, color_file, depth_file)
    return sorted(frames.items())


def benchmark_camera(folder: Path) -> Camera | None:
    """The camera and unit of the benchmark's own sequences. Other folders in this layout often use mm."""
    listing = folder / _LISTS[0]
    header = read_text(listing, _MAX_BYTES)[:500] if listing.is_file() else ""
    if found := re.search(r"rgbd_dataset_freiburg([123])", header + folder.resolve().name):
        return Camera(folder / f"TUM's freiburg{found[1]}", (640, 480), _FREIBURG[found[1]], 5000)
    return None


def _associations(folder: Path) -> list[Path]:
    return sorted(folder.glob("assoc*.txt"))


def _rows(listing: Path, files: int) -> Iterator[list[tuple[float, Path]]]:
    for number, line in enumerate(read_text(listing, _MAX_BYTES).splitlines(), 1):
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
        yield list(zip(times_s, paths, strict=True))
