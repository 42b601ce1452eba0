"""Finding the depth of each labelled color image. No label format says where it is."""

import logging
import os
import re
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from functools import cache
from pathlib import Path

import numpy as np

from rgbd_edge.capture.frame_files import FrameFiles
from rgbd_edge.capture.pairing import match_times
from rgbd_edge.core.errors import InputError
from rgbd_edge.core.images import COLOR_SUFFIXES, DEPTH_SUFFIXES
from rgbd_edge.datasets.dataset import report

logger = logging.getLogger(__name__)

MAX_SKEW_S = 0.02
DEPTH_FOLDER_NAME = re.compile(r"(aligned[-_ ]?)?depths?([-_ ]?(images?|maps?|aligned))?", re.IGNORECASE)
_ROBOFLOW_SUFFIX = re.compile(r"(_(png|jpe?g|bmp|tiff?|webp)\.rf\.[^\W_]+)+$", re.IGNORECASE)
LABEL_STUDIO_PREFIX = re.compile(r"^[0-9a-f]{8}(-|__)")
_COLOR_WORD = re.compile(r"(?<![a-z])(colou?r|rgb|image|img)(?![a-z])")
_DEPTH_WORD = re.compile(r"(?<![a-z])depth(?![a-z])", re.IGNORECASE)
_SECONDS = re.compile(r"(\d+)\.(\d{3,})|(\d{10})-(\d{3,})")  # Roboflow turns the point into a dash
# Pictures are listed as depth too, so that they are refused by name and not passed over.
_SUFFIXES = {*COLOR_SUFFIXES, *DEPTH_SUFFIXES}


def original_stem(stem: str) -> str:
    """Roboflow renames a.png to a_png.rf.<hash>.jpg."""
    return _ROBOFLOW_SUFFIX.sub("", stem)


def recorded_stem(stem: str) -> str:
    """Also without the random prefix of Label Studio, so that names sort as they were recorded."""
    return re.sub(r"^(?!\d{8})[0-9a-f]{8}(-|__)", "", original_stem(stem))  # 8 digits may be a date


def color_images(folder: Path) -> list[Path]:
    """The images in `folder`, less the depth that is stored among them as 1_depth.png."""
    images = [path for path in _images(folder) if path.suffix.lower() in COLOR_SUFFIXES]
    return [path for path in images if not _DEPTH_WORD.search(path.stem)] or images


def pair_depth(colors: Sequence[Path], root: Path) -> list[FrameFiles | None]:
    """A frame for each color file, or None after its problem was reported. Depth is sought below `root`.

    In a dataset with no depth at all, the frames have only color.
    """
    finder, by_folder = _Finder(root), defaultdict(list)
    for row, color in enumerate(colors):
        by_folder[color.parent].append(row)
    depths: dict[int, list[Path]] = {}
    for folder, rows in by_folder.items():
        depths.update(zip(rows, finder.find(folder, [colors[row] for row in rows]), strict=True))
    color_only = not any(depths.values()) and not finder.saw_depth()
    if color_only and colors:
        logger.warning("There is no depth in %s, so its frames have only color.", root)
    frames: list[FrameFiles | None] = []
    owners: dict[Path, Path] = {}
    for row, (color, name) in enumerate(zip(colors, _names(colors, root), strict=True)):
        problem = None if color_only else _problem(color, depths[row], owners)
        if problem:
            report(InputError(problem))
        frames.append(None if problem else FrameFiles(name, color, next(iter(depths[row]), None)))
    return frames


def _problem(color: Path, found: list[Path], owners: dict[Path, Path]) -> str | None:
    if not found:
        stem = original_stem(color.stem)
        return (
            f"{color} is missing its depth. Add it as depth/{stem}.png beside the folder of color images or "
            f"as {stem}_depth.png, or remove the image. Names that are times pair within {MAX_SKEW_S:g} s."
        )
    if len(found) > 1:
        return f"{found[0]} and {found[1].name} could both be the depth of {color}. Remove one of them."
    if (owner := owners.setdefault(found[0], color)) is not color:
        return (
            f"{owner} and {color} both pair with {found[0]}. Augmented copies no longer match their depth: "
            "export again without augmentation, or give each image its own depth."
        )
    return None


def _names(colors: Sequence[Path], root: Path) -> list[str]:
    """Stems as they were recorded. Those that repeat keep their path."""
    stems = [recorded_stem(color.stem) for color in colors]
    counts = Counter(stems)
    return [
        stem if counts[stem] == 1 else os.path.relpath(color, root).replace(os.sep, "_")
        for stem, color in zip(stems, colors, strict=True)
    ]


def _images(folder: Path) -> list[Path]:
    paths = sorted(folder.iterdir(), key=lambda path: path.name) if folder.is_dir() else []
    return [path for path in paths if path.name[0] != "." and path.suffix.lower() in _SUFFIXES]


def folded(stem: str) -> str:
    """macOS stores accents apart from their letters, and Windows ignores case."""
    return unicodedata.normalize("NFC", stem).casefold()


def _loose(stem: str, word: re.Pattern[str]) -> str:
    """Equal for a.color and a-depth, or rgb_1 and depth_1."""
    return re.sub(r"[-_. ]+", "-", word.sub("", stem)).strip("-")


def _seconds(stem: str) -> float | None:
    found = _SECONDS.search(stem)
    bare = found and not _loose(_COLOR_WORD.sub("", stem.replace(found[0], "")), _DEPTH_WORD)
    return float(".".join(filter(None, found.groups()))) if found and bare else None


class _Depths:
    """The depth files of one folder, indexed once."""

    def __init__(self, paths: list[Path]) -> None:
        self._exact: dict[str, list[Path]] = {}
        self._loose: dict[str, list[Path]] = {}
        timed = []
        for path in paths:
            stem = folded(path.stem)
            self._exact.setdefault(stem, []).append(path)
            self._loose.setdefault(_loose(stem, _DEPTH_WORD), []).append(path)
            if (time_s := _seconds(stem)) is not None:
                timed.append((time_s, path))
        self._timed = sorted(timed)
        self._times_s = np.array([time_s for time_s, _ in self._timed])

    def match(self, stems: list[str]) -> list[list[Path]]:
        found = [self._named(stem) or self._named(LABEL_STUDIO_PREFIX.sub("", stem)) for stem in stems]
        if self._timed and not all(found):
            times = ((_seconds(LABEL_STUDIO_PREFIX.sub("", stem)), row) for row, stem in enumerate(stems))
            timed = sorted((time_s, row) for time_s, row in times if time_s is not None)
            matches = match_times(np.array([time_s for time_s, _ in timed]), self._times_s, MAX_SKEW_S)
            for own, other in matches.items():
                found[timed[own][1]] = found[timed[own][1]] or [self._timed[other][1]]
        return found

    def _named(self, stem: str) -> list[Path]:
        return (
            self._exact.get(stem)
            or self._loose.get(_loose(stem, _DEPTH_WORD))
            or self._loose.get(_loose(stem, _COLOR_WORD), [])
        )


class _Finder:
    def __init__(self, root: Path) -> None:
        self._root = root
        self._seen = False
        self._subfolders = cache(subfolders)
        self._depth_folders = cache(self._list_depth_folders)
        self._depths = cache(lambda folder: _Depths(_images(folder)))

    def find(self, folder: Path, colors: list[Path]) -> list[list[Path]]:
        """The candidates for each image. All come from one folder, as another may reuse the names."""
        stems = [folded(original_stem(color.stem)) for color in colors]
        for depths in self._places(folder, colors):
            if any(found := depths.match(stems)):
                return found
        return [[] for _ in colors]

    def saw_depth(self) -> bool:
        """Depth in another split counts too."""
        return self._seen or any(map(self._depth_folders, self._subfolders(self._root)))

    def _list_depth_folders(self, folder: Path) -> list[Path]:
        return [path for path in self._subfolders(folder) if DEPTH_FOLDER_NAME.fullmatch(path.name)]

    def _places(self, folder: Path, colors: list[Path]) -> Iterator[_Depths]:
        """Nearest first: images/train looks in itself, then in depth/train, then in depth."""
        own = {color.name for color in colors}
        if beside := [p for p in _images(folder) if p.name not in own and _DEPTH_WORD.search(p.stem)]:
            self._seen = True
            yield _Depths(beside)
        inside = folder.is_relative_to(self._root) and folder != self._root
        levels = len(folder.relative_to(self._root).parts) if inside else 2 * (folder != self._root)
        for above in [folder, *folder.parents][: levels + 1]:
            parts = folder.relative_to(above).parts
            for depth in self._depth_folders(above):
                self._seen = True
                for below in dict.fromkeys((parts[1:], parts, parts[:-1], ())):
                    if (place := depth.joinpath(*below)) != folder:
                        yield self._depths(place)


def subfolders(folder: Path) -> list[Path]:
    if not os.access(folder, os.R_OK) or not folder.is_dir():
        return []
    with os.scandir(folder) as entries:
        return sorted(Path(entry) for entry in entries if entry.is_dir())
