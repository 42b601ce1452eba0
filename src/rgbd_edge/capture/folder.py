"""The one listing of a folder's frames: which depth file goes with which color file, in what order.

Files pair by name, else by the time in their names. TUM folders and BOP scenes list their own frames.
"""

import os
import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import cache
from pathlib import Path

from rgbd_edge.capture.folder_layouts import is_bop_scene, is_tum, list_bop_scene, list_tum
from rgbd_edge.capture.frame_files import (
    COLOR_FOLDER,
    FrameFiles,
    by_stem,
    child,
    color_images,
    images_in,
    stated_rigs,
    subfolders,
)
from rgbd_edge.capture.frame_names import (
    COLOR_WORD,
    DEPTH_WORD,
    UPLOAD_PREFIX,
    folded,
    natural_key,
    original_stem,
    recorded_stems,
    times_in,
    without,
)
from rgbd_edge.capture.options import DEFAULT_MAX_SKEW_MS
from rgbd_edge.capture.pairing import pair_lists

COLOR_FOLDERS = (COLOR_FOLDER, "rgb", "images", "jpegimages")
DEPTH_FOLDER_NAME = re.compile(r"(aligned[-_ ]?)?depths?([-_ ]?(images?|maps?|aligned))?", re.IGNORECASE)


def list_frames(folder: Path, max_skew_ms: float = DEFAULT_MAX_SKEW_MS) -> list[FrameFiles]:
    """Every image file once, in playing order. One without a partner is a frame of its own."""
    if is_bop_scene(folder):
        return list(list_bop_scene(folder).values())
    if is_tum(folder):
        return list_tum(folder, max_skew_ms)
    color_folder, rigs = color_folder_of(folder) or folder / COLOR_FOLDER, stated_rigs(folder)
    colors = color_images(color_folder)
    depths, _ = DepthFinder(folder, max_skew_ms).find(color_folder, colors)
    return [replace(files, rigs=rigs) for files in pair_files(by_stem(colors), by_stem(depths), max_skew_ms)]


def color_folder_of(folder: Path, names: Sequence[str] = COLOR_FOLDERS) -> Path | None:
    """The first subfolder of one of the `names` that holds images."""
    return next((found for name in names if (found := child(folder, name)) and images_in(found)), None)


def pair_files(color: Mapping[str, Path], depth: Mapping[str, Path], max_skew_ms: float) -> list[FrameFiles]:
    """Every file once, in playing order. The keys are the stems to pair by."""
    found = _Depths(depth.items()).match(list(color), max_skew_ms)
    partners = {paths[0]: stem for stem, paths in zip(color, found, strict=True) if paths}
    depth_of = {stem: path for path, stem in partners.items()}
    lone = {stem: path for stem, path in depth.items() if path not in partners}
    pairs = [(path, depth_of.get(stem)) for stem, path in color.items()]
    frames = named_frames([*pairs, *((None, path) for path in lone.values())], [*color, *lone])
    return sorted(frames, key=lambda files: (files.time_s or 0, natural_key(files.name)))


def named_frames(
    pairs: Sequence[tuple[Path | None, Path | None]], stems: list[str], root: Path | None = None
) -> list[FrameFiles]:
    """Frames with the names and times that they were recorded under. Names that repeat keep their path."""
    stems = recorded_stems(stems)
    counts, times_s = Counter(stems), times_in(stems)
    frames = []
    for row, (name, (color, depth)) in enumerate(zip(stems, pairs, strict=True)):
        if counts[name] > 1 and (image := color or depth):
            name = os.path.relpath(image, root or image.parent).replace(os.sep, "_")
        frames.append(FrameFiles(name, color, depth, times_s[row] if times_s else None))
    return frames


class _Depths:
    """The depth files of one folder, indexed once."""

    def __init__(self, by_stem: Iterable[tuple[str, Path]]) -> None:
        named = [(folded(stem), path) for stem, path in by_stem]
        self.paths = [path for _, path in named]
        self._times_s = times_in([stem for stem, _ in named])
        self._exact: dict[str, list[Path]] = defaultdict(list)
        self._loose: dict[str, list[Path]] = defaultdict(list)
        for stem, path in named:
            self._exact[stem].append(path)
            self._loose[without(DEPTH_WORD, stem)].append(path)

    def match(self, stems: list[str], max_skew_ms: float) -> list[list[Path]]:
        """The candidates for each color file's stem."""
        stems = [folded(original_stem(stem)) for stem in stems]
        found = [self._named(stem) or self._named(UPLOAD_PREFIX.sub("", stem)) for stem in stems]
        if self._times_s and not all(found) and (times_s := times_in(recorded_stems(stems))):
            color = zip(times_s, range(len(stems)), strict=True)
            depth = zip(self._times_s, self.paths, strict=True)
            for _, row, path in pair_lists(color, depth, max_skew_ms / 1000):
                if row is not None and path and not found[row]:
                    found[row] = [path]
        return found

    def _named(self, stem: str) -> list[Path]:
        return (
            self._exact.get(stem)
            or self._loose.get(without(DEPTH_WORD, stem))
            or self._loose.get(without(COLOR_WORD, stem), [])
        )


class DepthFinder:
    """Seeks the depth of color images below `root`. No label format says where it is."""

    def __init__(self, root: Path, max_skew_ms: float = DEFAULT_MAX_SKEW_MS) -> None:
        self._root, self._max_skew_ms = root, max_skew_ms
        self._seen = False
        self._depth_folders = cache(
            lambda folder: [path for path in subfolders(folder) if DEPTH_FOLDER_NAME.fullmatch(path.name)]
        )
        self._depths = cache(lambda folder: _Depths((path.stem, path) for path in images_in(folder)))

    def find(self, folder: Path, colors: list[Path]) -> tuple[list[Path], list[list[Path]]]:
        """All depth files of the nearest place that fits, and the candidates among them for each color file.

        They come from one place, as another may reuse the names.
        """
        nearest: list[Path] = []
        for depths in self._places(folder, colors):
            if any(found := depths.match([color.stem for color in colors], self._max_skew_ms)):
                return depths.paths, found
            nearest = nearest or depths.paths
        return nearest, [[] for _ in colors]

    def saw_depth(self) -> bool:
        """Depth in another split counts too."""
        return self._seen or any(map(self._depth_folders, subfolders(self._root)))

    def _places(self, folder: Path, colors: list[Path]) -> Iterator[_Depths]:
        """Nearest first: images/train looks in itself, then in depth/train, then in depth."""
        own = {color.name for color in colors}
        if beside := [p for p in images_in(folder) if p.name not in own and DEPTH_WORD.search(p.stem)]:
            self._seen = True
            yield _Depths((path.stem, path) for path in beside)
        inside = folder.is_relative_to(self._root) and folder != self._root
        levels = len(folder.relative_to(self._root).parts) if inside else 2 * (folder != self._root)
        for above in [folder, *folder.parents][: levels + 1]:
            parts = folder.relative_to(above).parts
            for depth in self._depth_folders(above):
                self._seen = True
                for below in dict.fromkeys((parts[1:], parts, parts[:-1], ())):
                    if (place := depth.joinpath(*below)) != folder:
                        yield self._depths(place)
