"""Which color file of a recording goes with which depth file, and when each was taken."""

import re
from collections.abc import Mapping
from pathlib import Path

import numpy as np

from rgbd_edge.capture.frame_files import FrameFiles, natural_key
from rgbd_edge.capture.source import NOMINAL_RATE_HZ

TimedFiles = tuple[float, FrameFiles]  # seconds, and the files taken then

_SECONDS = re.compile(r"\d+\.\d{3,}")
_ROUNDING_S = 1e-6  # a float holds today's Unix time to a quarter of this


def pair_files(color: Mapping[str, Path], depth: Mapping[str, Path], max_skew_ms: float) -> list[TimedFiles]:
    """Every file once, in playing order. Stems must be equal, unless all are times such as 1305031102.175."""
    stems = color.keys() | depth.keys()
    if all(map(_SECONDS.fullmatch, stems)):
        return _pair_by_time(color, depth, max_skew_ms / 1000)
    return [
        (index / NOMINAL_RATE_HZ, FrameFiles(stem, color.get(stem), depth.get(stem)))
        for index, stem in enumerate(sorted(stems, key=natural_key))
    ]


def match_times(first_s: np.ndarray, second_s: np.ndarray, max_skew_s: float) -> dict[int, int]:
    """Match rows of two ascending arrays one to one, the closest first."""
    candidates = [
        (abs(first_s[row] - second_s[other]), row, other)
        for row, after in enumerate(np.searchsorted(second_s, first_s).tolist())
        for other in (after - 1, after)
        if 0 <= other < len(second_s)
    ]
    matches: dict[int, int] = {}
    taken = set()
    for skew_s, row, other in sorted(candidates):
        if skew_s <= max_skew_s + _ROUNDING_S and row not in matches and other not in taken:
            matches[row] = other
            taken.add(other)
    return matches


def _pair_by_time(
    color: Mapping[str, Path], depth: Mapping[str, Path], max_skew_s: float
) -> list[TimedFiles]:
    color_stems, depth_stems = sorted(color, key=float), sorted(depth, key=float)
    matches = match_times(np.array(color_stems, float), np.array(depth_stems, float), max_skew_s)
    partners = {color_stems[row]: depth[depth_stems[other]] for row, other in matches.items()}
    taken = set(partners.values())
    frames = [FrameFiles(stem, path, partners.get(stem)) for stem, path in color.items()]
    frames += [FrameFiles(stem, None, path) for stem, path in depth.items() if path not in taken]
    return sorted(((float(files.name), files) for files in frames), key=lambda timed: timed[0])
