"""KITTI's object label files, and result files, which add a score."""

import math
from dataclasses import dataclass
from pathlib import Path

from rgbd_edge.core.detections import Truth
from rgbd_edge.core.errors import InputError
from rgbd_edge.core.files import read_text
from rgbd_edge.datasets.problems import report

CLASSES = ("Car", "Van", "Truck", "Pedestrian", "Person_sitting", "Cyclist", "Tram", "Misc")
DONT_CARE = "DontCare"
_SPELLINGS = {name.lower(): name for name in (*CLASSES, DONT_CARE)}  # KITTI's own tools ignore case
_FIELDS = 15
_MAX_BYTES = 2**24


@dataclass(frozen=True, slots=True)
class KittiObject:
    """One line. DontCare lines hold placeholders (-1, -1000) in all but the box.

    Attributes:
        truncation: The share that lies outside the image.
        occlusion: 0 visible, 1 partly hidden, 2 largely hidden, 3 unknown.
        box: x1, y1, x2, y2 in pixels.
        location_m: The bottom center of the object, in the camera's frame.
    """

    line: int
    label: str
    truncation: float
    occlusion: int
    box: tuple[float, float, float, float]
    location_m: tuple[float, float, float]
    score: float | None


@dataclass(frozen=True, eq=False)
class KittiTruth(Truth):
    """Also the lines as written, from which KITTI's protocol takes each object's difficulty."""

    objects: tuple[KittiObject, ...]


def read_objects(path: Path) -> list[KittiObject]:
    objects = []
    for line, text in enumerate(read_text(path, _MAX_BYTES).splitlines(), 1):
        if fields := text.split():
            try:
                objects.append(_parse(line, fields))
            except ValueError as error:
                report(InputError(f"{path}, line {line}: {error}. Correct or remove the line."))
    return objects


def _parse(line: int, fields: list[str]) -> KittiObject:
    if len(fields) not in (_FIELDS, _FIELDS + 1):
        raise ValueError(
            f"it has {len(fields)} fields, where KITTI objects have {_FIELDS} parted by spaces, "
            "or one more for a score"
        )
    label = _SPELLINGS.get(fields[0].lower(), fields[0])
    if not label.isprintable():
        raise ValueError(f"the class name {label!r} has control characters")
    numbers = [float(field) for field in fields[1:]]
    if not all(map(math.isfinite, numbers)):
        raise ValueError("a number is not finite")
    truncation, occlusion, _, x1, y1, x2, y2, _, _, _, x, y, z, _, *score = numbers
    return KittiObject(
        line, label, truncation, int(occlusion), (x1, y1, x2, y2), (x, y, z), score[0] if score else None
    )
