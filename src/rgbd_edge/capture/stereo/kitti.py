"""The stereo pairs of KITTI's object and raw layouts."""

from pathlib import Path

import numpy as np

from rgbd_edge.capture.frame_files import images_by_stem, natural_key
from rgbd_edge.capture.stereo.layouts import kitti_folder
from rgbd_edge.capture.stereo.pair_files import PairFiles
from rgbd_edge.core.errors import InputError
from rgbd_edge.core.files import read_text

_RATE_HZ = 10.0
_RAW_CALIBRATION = "calib_cam_to_cam.txt"
_MAX_TIMESTAMP_BYTES = 2**25  # a million frames


def kitti_pairs(folder: Path) -> list[PairFiles]:
    """Every frame in order, with the path at which its calibration belongs."""
    root = kitti_folder(folder)
    if root is None:
        raise InputError(f"{folder} has neither image_2/ nor image_02/data/. Give a KITTI folder.")
    raw = not (root / "image_2").is_dir()
    sides = ("image_02/data", "image_03/data") if raw else ("image_2", "image_3")
    left, right = (images_by_stem(root / side) for side in sides)
    if not right:
        raise InputError(f"{root / sides[1]} has no images. Stereo needs KITTI's right color images too.")
    stems = sorted(left.keys() | right.keys(), key=natural_key)
    if raw:
        # The download keeps one calibration beside all the drives of a day.
        own = root / _RAW_CALIBRATION
        calibrations = [own if own.exists() else root.resolve().parent / _RAW_CALIBRATION] * len(stems)
        times_s = _raw_times_s(root / "image_02" / "timestamps.txt", stems)
    else:
        calibrations = [root / "calib" / f"{stem}.txt" for stem in stems]
        times_s = [index / _RATE_HZ for index in range(len(stems))]
    return [
        PairFiles(time_s, stem, left.get(stem), right.get(stem), calibration)
        for time_s, stem, calibration in zip(times_s, stems, calibrations, strict=True)
    ]


def _raw_times_s(path: Path, stems: list[str]) -> list[float]:
    """Seconds from the drive's start. An image's number is its line in the file."""
    numbers = [int(stem) for stem in stems] if all(map(str.isdecimal, stems)) else list(range(len(stems)))
    if not path.exists():
        return [number / _RATE_HZ for number in numbers]
    lines = [line.strip() for line in read_text(path, _MAX_TIMESTAMP_BYTES).splitlines() if line.strip()]
    remedy = "Restore it, or remove it to play at 10 Hz."
    try:
        times = np.array(lines, "datetime64[ns]")
        times_s = (times[numbers] - times[0]) / np.timedelta64(1, "s")
    except (ValueError, IndexError) as error:
        raise InputError(f"{path} lacks a time for each image ({error}). {remedy}") from error
    if not (np.diff(times_s, prepend=-1) > 0).all():
        raise InputError(f"The times in {path} do not rise. {remedy}")
    return times_s.tolist()
