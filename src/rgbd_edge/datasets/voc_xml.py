"""One Pascal VOC annotation file."""

import codecs
import math
from pathlib import Path
from typing import NamedTuple
from xml.etree.ElementTree import Element, TreeBuilder
from xml.parsers import expat

from rgbd_edge.core.errors import InputError
from rgbd_edge.datasets.label_files import MAX_LABEL_BYTES, class_name
from rgbd_edge.datasets.problems import report

_CORNERS = ("xmin", "ymin", "xmax", "ymax")
_FLAGS = {"": False, "0": False, "false": False, "unspecified": False, "1": True, "true": True}


class Object(NamedTuple):
    number: int
    name: str
    corners: tuple[float, ...]
    difficult: bool


class Annotation(NamedTuple):
    """A side of `size_px` is None where the file does not state it."""

    file_name: str
    size_px: tuple[int | None, int | None]
    objects: list[Object]


def is_annotation(path: Path) -> bool:
    """Calibrations are XML too. Only the start is read, so that a damaged file is still told of."""
    with path.open("rb") as file:
        return b"<annotation" in file.read(4096).replace(b"\0", b"").replace(b"<annotations", b"")


def read_annotation(path: Path) -> Annotation:
    root = _parse(path)
    if root.tag != "annotation":
        raise InputError(f"{path} is not Pascal VOC: it has no <annotation> at the top. Move it elsewhere.")
    objects = []
    for number, node in enumerate(root.findall("object"), 1):  # not iter(): a <part> has a box of its own
        try:
            objects.append(_object(node, number, f"{path}: object {number}"))
        except InputError as error:
            report(error)
    width, height = (_number(root.findtext(f"size/{side}")) for side in ("width", "height"))
    size_px = (round(width) if width > 0 else None, round(height) if height > 0 else None)
    return Annotation(root.findtext("filename", "").strip(), size_px, objects)


def _parse(path: Path) -> Element:
    def refuse_entity(*_: object) -> None:
        raise InputError(f"{path} declares XML entities, which are not read. Remove its <!DOCTYPE>.")

    builder, parser = TreeBuilder(), expat.ParserCreate()
    parser.StartElementHandler, parser.EndElementHandler = builder.start, builder.end
    parser.CharacterDataHandler, parser.EntityDeclHandler = builder.data, refuse_entity
    try:
        if path.stat().st_size > MAX_LABEL_BYTES:
            raise InputError(f"{path} is over the limit of {MAX_LABEL_BYTES >> 20} MiB. Move it elsewhere.")
        parser.Parse(path.read_bytes().removeprefix(codecs.BOM_UTF8).lstrip(), True)
    except InputError:
        raise
    except (expat.ExpatError, OSError, LookupError, ValueError) as error:
        raise InputError(
            f"{path} cannot be read as XML: {error}. Correct it, and save it as UTF-8."
        ) from error
    return builder.close()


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
    return Object(number, class_name(node.findtext("name", ""), where), corners, _FLAGS[difficult])


def _number(text: str | None) -> float:
    try:
        return value if math.isfinite(value := float(text or "")) else math.nan
    except ValueError:
        return math.nan
