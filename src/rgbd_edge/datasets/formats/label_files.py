"""What the label formats share. Each lists its images with their boxes, and this makes frames of them."""

import logging
import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path, PureWindowsPath
from typing import NamedTuple

import numpy as np

from rgbd_edge.calibrate.rig import Rig
from rgbd_edge.capture.folder import DepthFinder, named_frames
from rgbd_edge.capture.frame_files import FrameFiles, FrameReader, by_stem, skew_limit_ms, stated_rigs
from rgbd_edge.capture.frame_names import folded, original_stem
from rgbd_edge.capture.options import SourceOptions
from rgbd_edge.core.detections import Truth
from rgbd_edge.core.errors import InputError
from rgbd_edge.core.files import read_text
from rgbd_edge.core.images import COLOR_SUFFIXES, image_size_px
from rgbd_edge.datasets.dataset import report, reported

logger = logging.getLogger(__name__)

MAX_LABEL_BYTES = 2**24  # of one image's labels, or of a list of classes
MAX_OVERSHOOT_PX = 2.0  # rounding and 1-based corners put boxes this far past the edge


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
        files, labels = replace(files, rigs=rigs), images[files.image]
        with reported():
            (width, height) = size_px = frame_size_px(files, options)
            if (labels.size_px[0] or width, labels.size_px[1] or height) != size_px:
                raise InputError(
                    f"{files.image} is {width}x{height} but {labels.file} labelled it at {labels.size_px[0]}x"
                    f"{labels.size_px[1]}, so its boxes would be misplaced. Export the labels without "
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
    width, height = image_size_px(files.image)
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
    """One frame's boxes, clipped. One that is empty or well outside the image is reported and left out."""
    kept = []
    for box in boxes:
        x1, y1, x2, y2 = clipped = [
            min(max(v, 0), side) for v, side in zip(box.corners, size_px * 2, strict=True)
        ]
        near = all(
            abs(v - inside) <= MAX_OVERSHOOT_PX for v, inside in zip(box.corners, clipped, strict=True)
        )
        if near and x1 < x2 and y1 < y2:
            kept.append(box._replace(corners=clipped))
            continue
        x1, y1, x2, y2 = box.corners
        cause = "has no area" if x2 <= x1 or y2 <= y1 else f"lies outside its {size_px[0]}x{size_px[1]} image"
        report(
            f"{box.where} {cause}: its corners are {x1:g}, {y1:g}, {x2:g}, {y2:g}. Correct or remove the box."
        )
    return as_truth(kept)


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
    name = written.strip()
    if not name or re.search(r"[\x00-\x1f\x7f-\x9f]", name):
        raise InputError(
            f"{where}: the class name {name[:80]!r} is empty or has control characters. Rename it."
        )
    return name
