"""The one listing of a folder's frames: which depth file goes with which color file, in what order.

Files pair by name, else by the time in their names. TUM folders and BOP scenes list their own frames.
"""

import logging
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
    DEPTH_FOLDER,
    FrameFiles,
    by_stem,
    child,
    color_images,
    entries,
    images_in,
    require_no_foreign_images,
    stated_rigs,
    subfolders,
)
from rgbd_edge.capture.frame_names import (
    COLOR_WORD,
    DEPTH_WORD,
    UPLOAD_PREFIX,
    as_text,
    folded,
    original_stem,
    playing_key,
    recorded_stems,
    times_in,
    without,
)
from rgbd_edge.capture.options import DEFAULT_MAX_SKEW_MS
from rgbd_edge.capture.pairing import pair_lists
from rgbd_edge.core.images import COLOR_SUFFIXES, DEPTH_SUFFIXES

logger = logging.getLogger(__name__)

COLOR_FOLDERS = (
    COLOR_FOLDER,
    "colour",
    "rgb",
    "images",
    "jpegimages",
    "image",
    "imgs",
    "color_images",
    "rgb_images",
)
_ABOUT_DEPTH = (
    "aligned|registered|raw|rect|images?|imgs?|maps?|frames?|data|png|npy|npz|exr|tiff?|mm|z?16(bit)?"
)
# Not depth_vis or depth_color, which hold pictures of depth.
DEPTH_FOLDER_NAME = re.compile(
    rf"(({_ABOUT_DEPTH})[-_ ]?)*depths?([-_ ]?({_ABOUT_DEPTH}|(to|2)[-_ ]?(colou?r|rgb)))*", re.IGNORECASE
)


def list_frames(folder: Path, max_skew_ms: float = DEFAULT_MAX_SKEW_MS) -> list[FrameFiles]:
    """Every image file once, in playing order. One without a partner is a frame of its own."""
    if is_bop_scene(folder):
        return list(list_bop_scene(folder).values())
    if is_tum(folder):
        return list_tum(folder, max_skew_ms)
    root = recording_of(folder)
    folder = folder if root == folder else folder.absolute()  # so that it lies below `root`
    color_folder = color_folder_of(folder) or folder
    colors = [path for path in color_images(color_folder) if color_folder != folder or not _is_depth(path)]
    finder = DepthFinder(root if colors else folder, max_skew_ms)
    depths, found = finder.find(color_folder, colors)
    if color_folder == folder and not any(found) and 2 * len(colors) < len(depths):
        colors = []  # a preview or a plot beside depth/
    if not depths and DEPTH_FOLDER_NAME.fullmatch(folder.name):
        depths = [path for path in images_in(folder) if _is_depth(path)]
    if not colors and (unread := child(folder, *COLOR_FOLDERS)):
        require_no_foreign_images(unread, "color")
    if not depths:
        finder.explain_absence()
    rigs = stated_rigs(folder) or stated_rigs(root)
    return [replace(files, rigs=rigs) for files in pair_files(by_stem(colors), by_stem(depths), max_skew_ms)]


def _is_of_one_sensor(folder: Path) -> bool:
    return folder.name.lower() in COLOR_FOLDERS or bool(DEPTH_FOLDER_NAME.fullmatch(folder.name))


def recording_of(folder: Path) -> Path:
    """The folder itself, or the one above for color/ and its like, whose depth and camera lie there."""
    return folder.absolute().parent if _is_of_one_sensor(folder) and not color_folder_of(folder) else folder


def list_picture(picture: Path, max_skew_ms: float) -> FrameFiles:
    """One image as a frame, with the depth and the camera that its folder has for it."""
    picture = picture.absolute()
    root = next(filter(_is_of_one_sensor, picture.parents[:2]), picture).parent
    if _is_depth(picture):
        pair: tuple[Path | None, Path | None] = None, picture
    else:
        found = DepthFinder(root, max_skew_ms).find(picture.parent, [picture])[1][0]
        pair = picture, next(iter(by_stem(found).values()), None)
    return replace(named_frames([pair], [picture.stem])[0], rigs=stated_rigs(root))


def _is_depth(path: Path) -> bool:
    named = DEPTH_WORD.search(path.stem) or DEPTH_FOLDER_NAME.fullmatch(path.parent.name)
    return path.suffix.lower() in DEPTH_SUFFIXES and (
        bool(named) or path.suffix.lower() not in COLOR_SUFFIXES
    )


def color_folder_of(folder: Path, names: Sequence[str] = COLOR_FOLDERS) -> Path | None:
    """The first subfolder of one of the `names` that holds images."""
    return next((found for name in names if (found := child(folder, name)) and color_images(found)), None)


def pair_files(color: Mapping[str, Path], depth: Mapping[str, Path], max_skew_ms: float) -> list[FrameFiles]:
    """Every file once, in playing order. The keys are the stems to pair by."""
    found = _Depths(depth.items()).match(list(color), max_skew_ms)
    partners = {paths[0]: stem for stem, paths in zip(color, found, strict=True) if paths}
    depth_of = {stem: path for path, stem in partners.items()}
    lone = {stem: path for stem, path in depth.items() if path not in partners}
    pairs = [(path, depth_of.get(stem)) for stem, path in color.items()]
    frames = named_frames([*pairs, *((None, path) for path in lone.values())], [*color, *lone])
    return sorted(frames, key=lambda files: playing_key(files.name, files.time_s))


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
        frames.append(FrameFiles(as_text(name), color, depth, times_s[row] if times_s else None))
    return frames


class _Depths:
    """The depth files of one folder, indexed once."""

    def __init__(self, by_stem: Iterable[tuple[str, Path]]) -> None:
        named = [(folded(stem), path) for stem, path in by_stem]
        self.paths = [path for _, path in named]
        timed = [(stem, path) for stem, path in named if re.search(r"\d", stem)]  # not a stray preview.png
        times_s = times_in([stem for stem, _ in timed], any_pace=True) or ()
        self._timed = [(time_s, path) for time_s, (_, path) in zip(times_s, timed, strict=False)]
        self._exact: dict[str, list[Path]] = defaultdict(list)
        self._loose: dict[str, list[Path]] = defaultdict(list)
        for stem, path in named:
            self._exact[stem].append(path)
            self._loose[without(DEPTH_WORD, stem)].append(path)

    def match(self, stems: list[str], max_skew_ms: float) -> list[list[Path]]:
        """The candidates for each color file's stem."""
        stems = [folded(original_stem(stem)) for stem in stems]
        found = [self._named(stem) or self._named(UPLOAD_PREFIX.sub("", stem)) for stem in stems]
        if self._timed and not all(found) and (times_s := times_in(recorded_stems(stems), any_pace=True)):
            rows = ((time_s, row) for row, time_s in enumerate(times_s))
            for _, row, path in pair_lists(rows, self._timed, max_skew_ms / 1000):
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
        self._empty: dict[Path, None] = {}  # the places that held no image
        self._depth_folders = cache(_depth_folders)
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

    def explain_absence(self) -> None:
        """Where no depth was found, refuse files that are not read, and name a folder passed over."""
        for place in self._empty:
            require_no_foreign_images(place, "depth")
        for folder in subfolders(self._root):
            if re.search(r"depth|^(dep|d|z|range|disp.*)$", folder.name.lower()) and any(entries(folder)):
                logger.warning(
                    "%s is not read. If it holds depth, put its images directly in depth/.", folder
                )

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
                        if not self._depths(place).paths:
                            self._empty[place] = None
                        yield self._depths(place)


def _depth_folders(folder: Path) -> list[Path]:
    """Plain depth/ first, since that is the one which camera.json describes."""
    found = [path for path in subfolders(folder) if DEPTH_FOLDER_NAME.fullmatch(path.name)]
    return sorted(found, key=lambda path: (path.name.lower() != DEPTH_FOLDER, "raw" in path.name.lower()))
