"""The labelling tools' own formats: LabelMe's JSON files, Label Studio's JSON export and CVAT's XML."""

import math
import re
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple
from urllib.parse import unquote
from xml.etree.ElementTree import Element

import msgspec

from rgbd_edge.capture.folder import COLOR_FOLDERS
from rgbd_edge.capture.frame_files import IMAGE_SUFFIXES, child, entries
from rgbd_edge.capture.options import SourceOptions
from rgbd_edge.core.errors import InputError, brief
from rgbd_edge.core.files import MAX_TEXT_BYTES, read_json
from rgbd_edge.datasets.dataset import note, reported
from rgbd_edge.datasets.formats.coco import ImageFinder, LabelFile
from rgbd_edge.datasets.formats.label_files import (
    Box,
    Labels,
    Split,
    around,
    class_name,
    labelled_frames,
    read_xml,
    require_one_spelling,
    rotated,
    starts_like,
)
from rgbd_edge.datasets.splitting import USUAL_SPLITS, block_of, blocks, named_splits, split_folders

_Size = tuple[int, int]
_IGNORE = "__ignore__"  # LabelMe's label for a region that counts for no class


class _Shape(NamedTuple):
    """`corners` is called with the image's size, and gives None for a point or a line."""

    label: object
    corners: Callable[[_Size], Sequence[float] | None]


class _Drawing(NamedTuple):
    """The shapes on one image."""

    source: LabelFile
    image: str
    size_px: tuple[int | None, int | None]
    shapes: list[_Shape]


def splits(location: Path) -> list[str]:
    stated = _drawings(location)
    return list(blocks(len(*stated.values())) if _is_undivided(stated) else stated)


def read_split(location: Path, split: str, options: SourceOptions) -> Split:
    stated = _drawings(location)
    every = [drawing for drawings in stated.values() for drawing in drawings]
    written = {shape.label for one in every for shape in one.shapes if isinstance(shape.label, str)}
    labels = tuple(sorted({class_name(name, location) for name in written if name.strip()} - {_IGNORE}))
    if not labels:
        raise InputError(f"{location} labels no objects. Export the labels again.")
    require_one_spelling(labels, location)
    if _is_undivided(stated):
        drawings = block_of(every, split, location, lambda one: Path(one.image.replace("\\", "/")).stem)
    else:
        drawings = stated[split]

    def boxes(drawing: _Drawing, size_px: _Size) -> Iterator[Box]:
        for number, shape in enumerate(drawing.shapes, 1):
            where = f"{drawing.source.path}: shape {number} of {drawing.image}"
            with reported():
                if not (corners := _corners(shape, size_px, where)):
                    note("Points and lines, which have no box and were dropped", where)
                elif (name := class_name(shape.label or "", where)) == _IGNORE:
                    yield from (Box(corners, class_id, True, where) for class_id in range(len(labels)))
                else:
                    yield Box(corners, labels.index(name), False, where)

    root = drawings[0].source.root
    found, has_color = ImageFinder(drawings[0].source).locate([one.image for one in drawings])
    labelled = {
        file: Labels(one.source.path, partial(boxes, one), one.size_px)
        for one, file in zip(drawings, found, strict=True)
        if file
    }
    frames = labelled_frames(labelled, root, options, depth_only=not has_color)
    return Split(root, labels, frames, list({one.source.path for one in every}))


def _corners(shape: _Shape, size_px: _Size, where: str) -> Sequence[float] | None:
    try:
        return shape.corners(size_px)
    except (LookupError, TypeError, ValueError) as error:
        raise InputError(f"{where} cannot be read: {brief(error)}. Correct or remove it.") from error


def _is_undivided(stated: dict[str, list[_Drawing]]) -> bool:
    return len(stated) == 1 and stated.keys().isdisjoint(USUAL_SPLITS)


def _drawings(location: Path) -> dict[str, list[_Drawing]]:
    """By split. A dataset that states none has one, under any other name."""
    stated = defaultdict(list)
    for read in _cvat, _label_studio, _labelme:
        for drawing in read(location):
            stated[drawing.source.stated].append(drawing)
        if stated:
            break
    return named_splits(stated)


def _files(location: Path, suffix: str, start: bytes) -> list[Path]:
    paths = (
        entries(location, suffix) if location.is_dir() else [location][: location.suffix.lower() == suffix]
    )
    return sorted(path for path in paths if starts_like(path, start))


def _ellipse(x: float, y: float, across: float, down: float, degrees: float) -> tuple[float, ...]:
    cos, sin = math.cos(math.radians(degrees)), math.sin(math.radians(degrees))
    half_width, half_height = math.hypot(across * cos, down * sin), math.hypot(across * sin, down * cos)
    return x - half_width, y - half_height, x + half_width, y + half_height


class _LabelMeShape(msgspec.Struct):
    label: str
    points: list[tuple[float, float]]
    shape_type: str | None = None
    group_id: int | str | None = None


class _LabelMe(msgspec.Struct, rename="camel"):
    shapes: list[_LabelMeShape]
    image_path: str = ""
    image_width: int | None = None
    image_height: int | None = None


def _labelme(root: Path) -> Iterator[_Drawing]:
    for stated, top in (split_folders(root) or {"": root}).items():
        places = (
            top,
            *filter(None, (child(top, name) for name in ("annotations", "labels", *COLOR_FOLDERS))),
        )
        start = rb'(?s)\s*\{.*"(shapes|imagePath)"\s*:'
        paths = next(filter(None, (_files(place, ".json", start) for place in places if place.is_dir())), [])
        finder = ImageFinder(LabelFile(paths[0], root, top.name)) if paths else None
        for path in paths:
            file = read_json(path, _LabelMe, "a LabelMe file")
            parts = defaultdict(list)  # a group holds the visible parts of one object
            for row, shape in enumerate(file.shapes):
                parts[shape.label, (row,) if shape.group_id is None else shape.group_id].append(shape)
            shapes = [_Shape(label, partial(_labelme_corners, own)) for (label, _), own in parts.items()]
            # The file's own stem wins, since imagePath outlives a renaming.
            twin = finder and finder.color(f"{path.stem}.png")
            source = LabelFile(path, root, stated and top.name)
            yield _Drawing(
                source, twin.name if twin else file.image_path, (file.image_width, file.image_height), shapes
            )


def _labelme_corners(parts: list[_LabelMeShape], size_px: _Size) -> Sequence[float] | None:
    points = []
    for part in parts:
        if part.shape_type == "circle":
            (x, y), radius = part.points[0], math.dist(*part.points)
            points += [(max(x - radius, 0), max(y - radius, 0))]
            points += [(min(x + radius, size_px[0]), min(y + radius, size_px[1]))]
        elif part.shape_type not in ("point", "points", "line", "linestrip"):
            points += part.points
    return around(points) if points else None


class _Region(msgspec.Struct):
    type: str = ""
    id: str | int | None = None
    value: dict[str, Any] = {}
    original_width: int | None = None
    original_height: int | None = None


class _Completion(msgspec.Struct):
    result: list[_Region] = []
    was_cancelled: bool = False
    created_at: str | float | None = None


class _Task(msgspec.Struct):
    data: dict[str, Any]
    annotations: list[_Completion] = []


def _label_studio(location: Path) -> Iterator[_Drawing]:
    for path in _files(location, ".json", rb'(?s)\s*\[\s*\{.*"result"\s*:'):
        source = LabelFile(path, path.parent, path.stem)
        for number, task in enumerate(read_json(path, list[_Task], "a Label Studio export"), 1):
            done = sorted(
                (one for one in task.annotations if not one.was_cancelled),
                key=lambda one: str(one.created_at),
            )
            if not done:
                note("Tasks without an annotation, which were left out", f"{path}: task {number}")
                continue
            regions = [one for one in done[-1].result if one.value.keys() & {"x", "points", "rle"}]
            sizes_px = ((one.original_width, one.original_height) for one in regions)
            yield _Drawing(source, _task_image(task), next(sizes_px, (None, None)), _task_shapes(regions))


def _task_image(task: _Task) -> str:
    """Of addresses such as /data/upload/1/a.png, /data/local-files/?d=set/a.png and s3://bucket/a.png."""
    addresses = (one for one in (task.data.get("image"), *task.data.values()) if isinstance(one, str))
    names = [unquote(re.sub(r"^.*\?d=", "", one).partition("?")[0]) for one in addresses] or [""]
    return next((name for name in names if name.lower().endswith(IMAGE_SUFFIXES)), names[0])


def _task_shapes(regions: list[_Region]) -> list[_Shape]:
    """A shape and its label may be two results with one id."""
    shapes: dict[object, _Shape] = {}
    for row, region in enumerate(regions):
        names = region.value.get(region.type) if region.type.endswith("labels") else None
        key = (row,) if region.id is None else region.id
        if key not in shapes or names:
            label = names[0] if isinstance(names, list) and names else None
            shapes[key] = _Shape(label, partial(_region_corners, region.value))
    return list(shapes.values())


def _region_corners(value: dict[str, Any], size_px: _Size) -> Sequence[float] | None:
    """Values are percent of the image."""
    across, down, degrees = size_px[0] / 100, size_px[1] / 100, value.get("rotation") or 0
    if "rle" in value:
        raise ValueError("it is a brush mask, which is read only from a COCO export")
    if "points" in value:
        return around([(x * across, y * down) for x, y in value["points"]])
    x, y = value["x"] * across, value["y"] * down
    if "radiusX" in value:
        return _ellipse(x, y, value["radiusX"] * across, value["radiusY"] * down, degrees)
    if "height" not in value:
        return None
    return rotated((x, y, x + value["width"] * across, y + value["height"] * down), degrees, size_px, (x, y))


def _cvat(location: Path) -> Iterator[_Drawing]:
    for path in _files(location, ".xml", rb"(?s).*<annotations>"):
        document = read_xml(path, MAX_TEXT_BYTES)
        if document.find("track") is not None:
            raise InputError(f"{path} is CVAT's format for video. Export it as 'CVAT for images' or as COCO.")
        for image in document.findall("image"):
            shapes = [
                _Shape(one.get("label"), partial(_cvat_corners, one)) for one in image if one.tag != "tag"
            ]
            width, height = (
                int(text) if text.isdecimal() else None
                for text in (image.get("width", ""), image.get("height", ""))
            )
            source = LabelFile(path, path.parent, image.get("subset") or path.stem)
            yield _Drawing(source, image.get("name", ""), (width, height), shapes)


def _cvat_corners(shape: Element, size_px: _Size) -> Sequence[float] | None:
    def numbers(*keys: str) -> list[float]:
        return [float(shape.attrib[key]) for key in keys]

    degrees = float(shape.get("rotation", 0))
    if shape.tag == "box":
        return rotated(numbers("xtl", "ytl", "xbr", "ybr"), degrees, size_px)
    if shape.tag == "ellipse":
        x, y, across, down = numbers("cx", "cy", "rx", "ry")
        return _ellipse(x, y, across, down, degrees)
    if shape.tag == "mask":
        x, y, width, height = numbers("left", "top", "width", "height")
        return x, y, x + width, y + height
    if shape.tag == "polygon":
        return around([tuple(map(float, point.split(","))) for point in shape.attrib["points"].split(";")])
    return None
