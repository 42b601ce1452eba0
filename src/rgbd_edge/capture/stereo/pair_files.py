"""Stereo pairs stored as image files."""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from rgbd_edge.capture.frame_files import images_by_stem
from rgbd_edge.capture.pairing import pair_files
from rgbd_edge.core.errors import InputError
from rgbd_edge.core.images import read_color

_SIDES = ("left", "right")


@dataclass(frozen=True)
class PairFiles:
    """`left` or `right` is None for an image without a partner. `calibration` is the layout's own."""

    time_s: float
    name: str
    left: Path | None
    right: Path | None
    calibration: Path | None = None

    def read(self) -> tuple[np.ndarray, np.ndarray]:
        if self.left is None or self.right is None:
            raise InputError(f"{self.left or self.right} has no partner. Restore the other camera's image.")
        left, right = read_color(self.left), read_color(self.right)
        if left.shape != right.shape:
            raise InputError(f"{self.left} and {self.right} differ in size. Use one mode for both cameras.")
        return left, right


def folder_pairs(folder: Path, max_skew_ms: float) -> list[PairFiles]:
    """From left/ and right/, or from names such as left01.jpg and right01.jpg."""
    if (folder / "left").is_dir():
        left, right = (images_by_stem(folder / side) for side in _SIDES)
    else:
        images = images_by_stem(folder)
        left, right = ({s: p for s, p in images.items() if side in s.lower()} for side in _SIDES)
    return pair_images(left, right, max_skew_ms)


def pair_images(left: Mapping[str, Path], right: Mapping[str, Path], max_skew_ms: float) -> list[PairFiles]:
    """Stems must be equal but for the words left and right, or else all be times."""
    return [
        PairFiles(time_s, files.color.stem if files.color else files.name, files.color, files.depth)
        for time_s, files in pair_files(_without(left, "left"), _without(right, "right"), max_skew_ms)
    ]


def _without(images: Mapping[str, Path], side: str) -> dict[str, Path]:
    found: dict[str, Path] = {}
    for stem, path in images.items():
        key = re.sub(side, "", stem, flags=re.IGNORECASE).strip("_- ")
        if found.setdefault(key, path) != path:
            raise InputError(f"{found[key]} and {path.name} are the same frame. Remove one of them.")
    return found
