"""What the label formats share. Each lists its images with their boxes, and this makes frames of them."""

import cmath
import codecs
import logging
import math
import os
import re
import unicodedata
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path, PureWindowsPath
from typing import NamedTuple
from xml.etree.ElementTree import Element, ParseError, fromstring

import numpy as np

from rgbd_edge.calibrate.rig import Rig
from rgbd_edge.capture.folder import DepthFinder, named_frames
from rgbd_edge.capture.frame_files import (
    FrameFiles,
    FrameReader,
    by_stem,
    orientation_of,
    rig_of,
    skew_limit_ms,
    stated_rigs,
)
from rgbd_edge.capture.frame_names import folded, original_stem
from rgbd_edge.capture.options import SourceOptions
from rgbd_edge.core.detections import Truth, plain_label
from rgbd_edge.core.errors import InputError
from rgbd_edge.core.files import read_text
from rgbd_edge.core.images import COLOR_SUFFIXES, image_size_px, size_and_orientation
from rgbd_edge.datasets.dataset import note, report, reported

logger = logging.getLogger(__name__)

MAX_LABEL_BYTES = 2**24  # of one image's labels, or of a list of classes
# Rounding and a loose hand put boxes past the edge. Further out, the format was likelier misread.
MAX_OVERSHOOT_PX, MAX_OVERSHOOT_SHARE = 2.0, 0.05


class Box(NamedTuple):
    """`corners` are x1, y1, x2, y2 in pixels. `where` names the box in messages."""

    corners: Sequence[float]
    class_id: int
    ignored: bool
    where: str


class Labels(NamedTuple):
    """Of one image. `boxes` is called with its size, and `size_px` is the one that `file` states."""

    file: Path | None
    boxes: Callable[[tuple[int, int]], Iterable[Box]]
    size_px: tuple[int | None, int | None] = (None, None)


@dataclass(frozen=True)
class Split:
    """What a format reads for one split. `paths` holds what it read apart from the frames' own files."""

    root: Path
    labels: tuple[str, ...]
    frames: list[tuple[FrameFiles, Truth]]
    paths: Sequence[Path]
    reader: Callable[[Sequence[FrameFiles], SourceOptions], FrameReader] = FrameReader


def labelled_frames(
    images: dict[Path, Labels],
    root: Path,
    options: SourceOptions,
    layout: Rig | None = None,
    depth_only: bool = False,
) -> list[tuple[FrameFiles, Truth]]:
    """Each image with its depth and its boxes. One with a problem is reported and left out."""
    if depth_only:
        logger.warning("There is no color in %s, so its frames have only depth.", root)
    pairs = [(None, path) for path in images] if depth_only else pair_depth(list(images), root, options)
    rigs, frames = stated_rigs(root, layout), []
    for files in named_frames(pairs, [(color or depth).stem for color, depth in pairs], root):
        labels = images[files.image]
        stated_width, stated_height = labels.size_px
        stated_px = (stated_width, stated_height) if stated_width and stated_height else None
        files = replace(files, rigs=rigs, labelled_px=stated_px)
        with reported():
            (width, height) = size_px = frame_size_px(files, options)
            if (stated_width or width, stated_height or height) != size_px:
                raise InputError(
                    f"{files.image} is {width}x{height} but {labels.file} labelled it at {stated_width}x"
                    f"{stated_height}, so its boxes would be misplaced. Export the labels without "
                    "resizing or rotating."
                )
            frames.append((files, checked_truth(labels.boxes(size_px), size_px)))
    return frames


def pair_depth(colors: list[Path], root: Path, options: SourceOptions) -> list[tuple]:
    """Each color file with its depth file, which is None only if there is no depth at all below `root`."""
    max_skew_ms = skew_limit_ms(options)
    finder, by_folder = DepthFinder(root, max_skew_ms), defaultdict(list)
    for color in colors:
        by_folder[color.parent].append(color)
    depths: dict[Path, list[Path]] = {}
    for folder, own in by_folder.items():
        depths.update(zip(own, finder.find(folder, own)[1], strict=True))
    if not any(depths.values()):
        finder.explain_absence()
    if colors and not any(depths.values()) and not finder.saw_depth():
        logger.warning("There is no depth in %s, so its frames have only color.", root)
        return [(color, None) for color in colors]
    owners: dict[Path, Path] = {}
    for color in colors:
        found, stem = depths[color], original_stem(color.stem)
        if not found:
            report(
                f"{color} is missing its depth. Add it as depth/{stem}.png beside the folder of color images "
                f"or as {stem}_depth.png, or remove the image. Names that are times pair within "
                f"{max_skew_ms:g} ms."
            )
        elif len(found) > 1:
            report(f"{found[0]} and {found[1].name} could both be the depth of {color}. Remove one of them.")
        elif (owner := owners.setdefault(found[0], color)) is not color:
            report(
                f"{owner} and {color} both pair with {found[0]}. Augmented copies no longer match their "
                "depth: export again without augmentation, or give each image its own depth."
            )
    return [(color, depth) for depth, color in owners.items()]


def frame_size_px(files: FrameFiles, options: SourceOptions) -> tuple[int, int]:
    """The size of the frame's images, which must agree unless a calibration may register them."""
    (width, height), orientation = size_and_orientation(files.image)
    if orientation > 1 and not files.labelled_px:
        raise InputError(
            f"{files.image} has a rotation tag, so its boxes may be for the turned picture or the stored "
            "one. Save it as it was shown when labelled, without the tag."
        )
    if orientation > 1:
        (width, height), _ = orientation_of(files, rig_of(files))
    if files.color and files.depth and not (options.get("calibration") or any(r.second for r in files.rigs)):
        depth_px = image_size_px(files.depth)
        if depth_px != (width, height):
            raise InputError(
                f"{files.color} is {width}x{height} but {files.depth} is {depth_px[0]}x{depth_px[1]}. "
                "Depth must be aligned to the color camera; resizing alone would misplace it. "
                "If a labelling tool resized the color images, export them again without resizing."
            )
    return width, height


def checked_truth(boxes: Iterable[Box], size_px: tuple[int, int]) -> Truth:
    """One frame's boxes, clipped. One that is inside out or well outside is reported and left out."""
    kept, (width, height) = [], size_px
    margin_x, margin_y = (max(MAX_OVERSHOOT_PX, MAX_OVERSHOOT_SHARE * side) for side in size_px)
    for box in boxes:
        x1, y1, x2, y2 = box.corners
        near = -margin_x <= x1 and x2 <= width + margin_x and -margin_y <= y1 and y2 <= height + margin_y
        clipped = max(x1, 0), max(y1, 0), min(x2, width), min(y2, height)
        if 0 <= x1 < x2 <= x1 + 1 < 2 and 0 <= y1 < y2 < y1 + 1 < 2:
            report(f"{box.where} seems to be in shares of the image, since it is under a pixel. Give pixels.")
        elif near and clipped[0] < clipped[2] and clipped[1] < clipped[3]:
            kept.append(box._replace(corners=clipped))
            if max(-x1, -y1, x2 - width, y2 - height) > 0.5:
                note("Boxes that were clipped to their image", box.where)
        elif near and x1 <= x2 and y1 <= y2 and (x1 == x2 or y1 == y2):
            note("Boxes with no area, which were dropped", box.where)
        else:
            cause = "has no area" if x2 <= x1 or y2 <= y1 else f"lies outside its {width}x{height} image"
            corners = f"{x1:g}, {y1:g}, {x2:g}, {y2:g}"
            report(f"{box.where} {cause}: its corners are {corners}. Correct or remove the box.")
    return as_truth(kept)


def around(points: Iterable[Sequence[float]]) -> tuple[float, float, float, float]:
    across, down = zip(*points, strict=True)
    return min(across), min(down), max(across), max(down)


def rotated(
    corners: Sequence[float],
    degrees: float,
    size_px: tuple[int, int],
    pivot: tuple[float, float] | None = None,
) -> Sequence[float]:
    """The upright box around one turned clockwise, by default about its center, cut to the image."""
    if not (degrees and math.isfinite(degrees)):
        return corners
    x1, y1, x2, y2 = corners
    center = complex(*pivot) if pivot else complex(x1 + x2, y1 + y2) / 2
    turn = cmath.rect(1, math.radians(degrees))
    points = (center + (complex(x, y) - center) * turn for x in (x1, x2) for y in (y1, y2))
    x1, y1, x2, y2 = around((round(point.real, 6), round(point.imag, 6)) for point in points)
    return max(x1, 0), max(y1, 0), min(x2, size_px[0]), min(y2, size_px[1])


def as_truth(boxes: Sequence[Box]) -> Truth:
    return Truth(
        np.array([box.corners for box in boxes], np.float32).reshape(-1, 4),
        np.array([box.class_id for box in boxes], np.int64),
        np.array([box.ignored for box in boxes], bool),
    )


def warn_of_unlabelled(images: list[Path]) -> None:
    if images:
        logger.warning("%d images have no label file and are left out, such as %s.", len(images), images[0])


def by_folded_stem(paths: Iterable[Path]) -> dict[str, Path]:
    return {folded(stem): path for stem, path in by_stem(paths).items()}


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
    name = unicodedata.normalize("NFC", written.strip())
    if not name or re.search(r"[\x00-\x1f\x7f-\x9f]", name):
        raise InputError(
            f"{where}: the class name {name[:80]!r} is empty or has control characters. Rename it."
        )
    return name


def require_one_spelling(labels: Iterable[str], where: Path, lists: Iterable[Collection[str]] = ()) -> None:
    """Two spellings would be trained and scored as two classes. One of `lists` may hold both on purpose."""
    spellings, lists = dict[str, str](), list(lists)
    for name in labels:
        other = spellings.setdefault(plain_label(name), name)
        if other != name and len(name) > 1 and not any(name in one and other in one for one in lists):
            report(f"{where} spells one class as both {other!r} and {name!r}. Use one spelling everywhere.")


def starts_like(path: Path, pattern: bytes) -> bool:
    """Tells a file's format by its start alone, so that a damaged one is still told of."""
    if not (path.is_file() and os.access(path, os.R_OK)):
        return False
    with path.open("rb") as file:
        # Without its zeros, UTF-16 matches too.
        return bool(re.match(pattern, file.read(2**16).replace(b"\0", b"").lstrip(b"\xef\xbb\xbf\xff\xfe")))


def read_xml(path: Path, max_bytes: int = MAX_LABEL_BYTES) -> Element:
    try:
        if path.stat().st_size > max_bytes:
            raise ValueError(f"it is over the limit of {max_bytes >> 20} MiB")
        data = path.read_bytes().removeprefix(codecs.BOM_UTF8).lstrip()
        if b"<!ENTITY" in data.replace(b"\0", b""):  # also in UTF-16
            raise ValueError("it declares entities, which are not read")
        return fromstring(data)
    except (ParseError, OSError, LookupError, ValueError) as error:
        raise InputError(
            f"{path} cannot be read as XML: {error}. Correct it, and save it as UTF-8."
        ) from error
