"""What the formats with one label file an image share: finding files, and naming splits and classes."""

import os
import re
from collections.abc import Iterable, Iterator
from pathlib import Path, PureWindowsPath

from rgbd_edge.core.errors import InputError
from rgbd_edge.core.files import read_text
from rgbd_edge.core.images import COLOR_SUFFIXES
from rgbd_edge.datasets.depth_pairing import DEPTH_FOLDER_NAME, color_images, folded, subfolders
from rgbd_edge.datasets.splitting import USUAL_SPLITS, in_order, split_name

MAX_LABEL_BYTES = 2**24  # of one image's labels, or of a list of classes


def by_split(found: Iterable[tuple[str, Path]]) -> dict[str, Path]:
    """By normalized name, with train, val and test first."""
    paths: dict[str, Path] = {}
    for name, path in found:
        if (other := paths.setdefault(split_name(name), path)) != path:
            raise InputError(f"{other} and {path} are both the split {split_name(name)}. Rename one of them.")
    return {name: paths[name] for name in in_order(paths)}


def split_folders(folder: Path) -> dict[str, Path]:
    return by_split((path.name, path) for path in subfolders(folder) if split_name(path.name) in USUAL_SPLITS)


def child(folder: Path, *names: str) -> Path | None:
    """The first of the lower-case `names` that `folder` holds, in any case."""
    found = {path.name.lower(): path for path in entries(folder) if path.name.lower() in names}
    return next((found[name] for name in names if name in found), None)


def entries(folder: Path, *suffixes: str) -> Iterator[Path]:
    """In no order. Hidden files, such as macOS's ._ copies, are left out."""
    for path in folder.iterdir() if os.access(folder, os.R_OK) and folder.is_dir() else ():
        if not path.name.startswith(".") and (not suffixes or path.suffix.lower() in suffixes):
            yield path


def by_stem(paths: Iterable[Path]) -> dict[str, Path]:
    found: dict[str, Path] = {}
    for path in paths:
        if (other := found.setdefault(folded(path.stem), path)) != path:
            raise InputError(f"{other} and {path.name} are the same frame. Remove one of them.")
    return found


def folders_below(folder: Path) -> Iterator[Path]:
    """`folder` and all below it, less those of depth. A link that leads back is followed once."""
    seen, waiting = set(), [folder]
    while waiting:
        if (real := (current := waiting.pop()).resolve()) not in seen:
            seen.add(real)
            yield current
            below = (path for path in reversed(subfolders(current)) if not path.name.startswith("."))
            waiting += [path for path in below if not DEPTH_FOLDER_NAME.fullmatch(path.name)]


def images_below(folder: Path) -> list[Path]:
    return [image for below in folders_below(folder) for image in color_images(below)]


def image_stem(written: str) -> str:
    """Of a name in a list, which may have folders, an extension or points of its own."""
    path = PureWindowsPath(written)
    return folded(path.stem if path.suffix.lower() in (*COLOR_SUFFIXES, ".xml") else path.name)


def read_lines(path: Path, max_bytes: int = MAX_LABEL_BYTES) -> list[tuple[int, str]]:
    """Each line that is not blank or a comment, with its number."""
    lines = (line.strip() for line in read_text(path, max_bytes).split("\n"))
    return [(number, line) for number, line in enumerate(lines, 1) if line and line[0] != "#"]


def class_name(written: object, where: Path | str) -> str:
    if not isinstance(written, str):
        raise InputError(f"{where} has a list or a mapping in place of a class name. Put the name in quotes.")
    name = written.strip()
    if not name or re.search(r"[\x00-\x1f\x7f-\x9f]", name):
        raise InputError(
            f"{where}: the class name {name[:80]!r} is empty or has control characters. Rename it."
        )
    return name
