"""Pascal VOC: an XML file for each image."""

import logging
import math
from collections import Counter
from collections.abc import Iterator
from contextlib import nullcontext
from functools import cache, partial
from pathlib import Path
from typing import NamedTuple
from xml.etree.ElementTree import Element

from rgbd_edge.capture.folder import COLOR_FOLDERS
from rgbd_edge.capture.frame_files import child, color_images, entries, subfolders
from rgbd_edge.capture.frame_names import folded, original_stem
from rgbd_edge.capture.options import SourceOptions
from rgbd_edge.core.errors import InputError
from rgbd_edge.core.files import MAX_TEXT_BYTES
from rgbd_edge.datasets.dataset import collecting, report, reported
from rgbd_edge.datasets.formats.label_files import (
    Box,
    Labels,
    Split,
    by_folded_stem,
    class_name,
    image_stem,
    labelled_frames,
    read_lines,
    read_xml,
    require_one_spelling,
    rotated,
    starts_like,
    warn_of_unlabelled,
)
from rgbd_edge.datasets.splitting import USUAL_SPLITS, block_of, blocks, by_split, split_folders, split_name

logger = logging.getLogger(__name__)

_XML_FOLDERS = ("annotations", "labels", "xml")
_CORNERS = ("xmin", "ymin", "xmax", "ymax")
_FLAGS = {"": False, "0": False, "false": False, "unspecified": False, "1": True, "true": True}


class Object(NamedTuple):
    number: int
    name: str
    corners: tuple[float, ...]
    difficult: bool
    degrees: float


class Annotation(NamedTuple):
    """A side of `size_px` is None where the file does not state it."""

    file_name: str
    size_px: tuple[int | None, int | None]
    objects: list[Object]


class _Place(NamedTuple):
    xml_folder: Path
    color_folder: Path
    listing: Path | None = None
    block: str | None = None  # of a dataset that states no splits


def splits(location: Path) -> list[str]:
    return list(_layout(_root(location)))


def read_split(location: Path, split: str, options: SourceOptions) -> Split:
    root = _root(location)
    layout = _layout(root)
    annotations, names, one_based = _read(layout, split)
    declared = _declared(root)
    indexes = {name: index for index, name in enumerate(dict.fromkeys([*declared, *sorted(names)]))}
    require_one_spelling(indexes, root, [declared])
    if not indexes:
        raise InputError(f"The XML files in {root} hold no objects. Export the labels again.")
    logger.info("Corners in %s count from %d.", root, one_based)

    def boxes(path: Path, size_px: tuple[int, int]) -> Iterator[Box]:
        for number, name, (x1, y1, x2, y2), difficult, degrees in annotations[path].objects:
            corners = x1 - one_based, y1 - one_based, x2, y2  # the last pixel is inside the box
            yield Box(
                rotated(corners, degrees, size_px), indexes[name], difficult, f"{path}: object {number}"
            )

    labelled = {
        color: Labels(path, partial(boxes, path), annotations[path].size_px)
        for color, path in _colors(layout[split], annotations).items()
    }
    return Split(root, tuple(indexes), labelled_frames(labelled, root, options), [root])


def _root(location: Path) -> Path:
    """A VOCdevkit stands for the one year that it holds."""
    root = location.absolute()
    inner = subfolders(child(root, "vocdevkit") or root)
    years = [path for path in inner if path.name.startswith("VOC") and child(path, "annotations")]
    if len(years) > 1:
        raise InputError(f"{years[0]} and {years[1].name} are separate datasets. Give the one to use.")
    return years[0] if years else root


def _layout(root: Path) -> dict[str, _Place]:
    whole = _folders(root)
    if _has_annotations(whole):
        sets = child(root, "imagesets") or root
        texts = list(entries(child(sets, "main") or sets, ".txt"))
        # cat_train.txt is a list for classification. Beside the images, other text files are not lists.
        texts = [path for path in texts if "_" not in path.stem]
        lists = by_split((p.stem, p) for p in texts if sets != root or split_name(p.stem) in USUAL_SPLITS)
        if list(lists) == ["default"]:  # CVAT's name for no split
            lists = {}
        if "trainval" in lists and not lists.keys() & {"train", "val"}:  # beside val, it would leak
            lists = {"train": lists.pop("trainval"), **lists}
        if lists:
            return {name: whole._replace(listing=path) for name, path in lists.items()}
        count = sum(1 for _ in entries(whole.xml_folder, ".xml"))
        return {name: whole._replace(block=name) for name in blocks(count)}
    found = {name: _folders(folder) for name, folder in split_folders(root).items()}
    if whole.xml_folder != root:
        colors = split_folders(whole.color_folder)
        for name, folder in split_folders(whole.xml_folder).items():
            found[name] = _Place(folder, colors.get(name, whole.color_folder))
    return {name: found[name] for name in USUAL_SPLITS if name in found and _has_annotations(found[name])}


def _folders(folder: Path) -> _Place:
    colors = child(folder, *COLOR_FOLDERS[::-1]) or folder
    beside = colors if any(entries(colors, ".xml")) else folder
    return _Place(child(folder, *_XML_FOLDERS) or beside, colors)


def _has_annotations(split: _Place) -> bool:
    """Calibrations are XML too."""
    return any(starts_like(path, rb"(?s).*<annotation\b") for path in entries(split.xml_folder, ".xml"))


def _read(layout: dict[str, _Place], split: str) -> tuple[dict[Path, Annotation], set[str], bool]:
    """The split's annotations. Classes and the first pixel's number are settled over all splits."""
    listed = cache(lambda folder: by_folded_stem(sorted(entries(folder, ".xml"))))
    own = dict.fromkeys(_listed(layout[split], listed(layout[split].xml_folder)))
    names: set[str] = set()
    annotations, signs = {}, Counter[str]()
    for folder in dict.fromkeys(one.xml_folder for one in layout.values()):
        for path in listed(folder).values():
            # Other splits tell of their own faults.
            with nullcontext() if path in own else collecting(), reported():
                annotation = read_annotation(path)
                names.update(one.name for one in annotation.objects)
                for one in annotation.objects:
                    signs["corners"] += 4
                    signs["fractions"] += sum(not value.is_integer() for value in one.corners)
                    signs["at 0"] += sum(value < 1 for value in one.corners[:2])
                    signs["at 1"] += one.corners[:2].count(1)
                if path in own:
                    annotations[path] = annotation
    # By the weight of the signs, since VOC2012 itself has a fraction.
    one_based = 3 * signs["fractions"] < signs["corners"] and signs["at 0"] <= signs["at 1"]
    return {path: annotations[path] for path in own if path in annotations}, names, one_based


def _listed(split: _Place, xmls: dict[str, Path]) -> list[Path]:
    if split.block:
        return block_of(xmls.values(), split.block, split.xml_folder, lambda xml: xml.stem)
    if split.listing is None:
        return list(xmls.values())
    if not (lines := read_lines(split.listing, MAX_TEXT_BYTES)):
        raise InputError(f"{split.listing} lists no images. Add their names, one a line.")
    for number, line in lines:
        if image_stem(line) not in xmls:
            where = f"{split.listing}, line {number}"
            report(f"{where}: {line[:200]!r} has no XML in {split.xml_folder}. Add or unlist it.")
    return [path for _, line in lines if (path := xmls.get(image_stem(line)))]


def _colors(split: _Place, annotations: dict[Path, Annotation]) -> dict[Path, Path]:
    """Each image with its XML. The XML's own stem wins, since <filename> outlives a renaming."""
    images = by_folded_stem(color_images(split.color_folder))
    originals = {original_stem(stem): path for stem, path in images.items()}
    found: dict[Path, Path] = {}
    for path, annotation in annotations.items():
        stem = folded(path.stem)
        color = images.get(stem) or originals.get(original_stem(stem))
        color = color or images.get(image_stem(annotation.file_name))
        if color is None:
            report(f"{path} has no image in {split.color_folder}. Restore it, or remove the XML.")
        elif (other := found.setdefault(color, path)) != path:
            report(f"{other} and {path.name} both label {color}. Remove one of them.")
    stems = {folded(path.stem) for path in entries(split.xml_folder, ".xml")}
    warn_of_unlabelled([path for stem, path in images.items() if path not in found and stem not in stems])
    return found


def _declared(root: Path) -> list[str]:
    """The order of the classes, where a file gives it. CVAT's rows are name:color:parts:actions."""
    path = child(root, "labelmap.txt", "classes.txt", "labels.txt")
    names = [class_name(line.rsplit(":", 3)[0], path) for _, line in read_lines(path)] if path else []
    return [name for name in names if name.strip("_") != "background"]


def read_annotation(path: Path) -> Annotation:
    root = read_xml(path)
    if root.tag != "annotation":
        raise InputError(f"{path} is not Pascal VOC: it has no <annotation> at the top. Move it elsewhere.")
    objects = []
    for number, node in enumerate(root.findall("object"), 1):  # not iter(): a <part> has a box of its own
        with reported():
            objects.append(_object(node, number, f"{path}: object {number}"))
    width, height = (_number(root.findtext(f"size/{side}")) for side in ("width", "height"))
    size_px = (round(width) if width > 0 else None, round(height) if height > 0 else None)
    return Annotation(root.findtext("filename", "").strip(), size_px, objects)


def _object(node: Element, number: int, where: str) -> Object:
    box = node.find("bndbox")
    texts = [None if box is None else box.findtext(key) for key in _CORNERS]
    corners = tuple(map(_number, texts))
    for key, text, value in zip(_CORNERS, texts, corners, strict=True):
        if math.isnan(value):
            cause = f"has {key} {text[:40]!r}" if text else f"has no {key} in a <bndbox>"
            raise InputError(f"{where} {cause}. Give a number, with a point for decimals.")
    difficult = node.findtext("difficult", "").strip().lower().removesuffix(".0")
    if difficult not in _FLAGS:
        raise InputError(f"{where} has difficult {difficult[:40]!r}. Give 0 or 1.")
    degrees = _number(node.findtext("attributes/attribute[name='rotation']/value"))  # as CVAT writes it
    return Object(number, class_name(node.findtext("name", ""), where), corners, _FLAGS[difficult], degrees)


def _number(text: str | None) -> float:
    try:
        return value if math.isfinite(value := float(text or "")) else math.nan
    except ValueError:
        return math.nan
