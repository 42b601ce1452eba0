"""Scoring detections from a file: the JSON lines of rgbd-run, or COCO results."""

import logging
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

import msgspec
import numpy as np

from rgbd_edge.bench.limits import REPORT_VERSION, Check
from rgbd_edge.bench.protocols import Result, labels_digest, protocol_named
from rgbd_edge.core.detections import Detections, Truth
from rgbd_edge.core.errors import InputError, printable
from rgbd_edge.core.files import read_json, read_text
from rgbd_edge.datasets.dataset import Dataset, FileDataset
from rgbd_edge.datasets.formats.coco import ImageFinder, label_files
from rgbd_edge.runtime.detector import DEFAULT_THRESHOLD

_log = logging.getLogger(__name__)
_Box = tuple[float, float, float, float]
MAX_VALUE = 1e9  # areas stay finite in float32


class _Found(msgspec.Struct, gc=False):
    label: str
    score: float
    box: _Box


class _Line(msgspec.Struct):
    name: str | None
    detections: list[_Found]
    frame: int | None = None


class _CocoResult(msgspec.Struct, gc=False):
    image_id: int | str
    category_id: int | str
    bbox: _Box
    score: float


class _Entry(msgspec.Struct, gc=False):
    id: int | str
    name: str = ""
    file_name: str = ""


class _CocoIds(msgspec.Struct):
    images: list[_Entry]
    categories: list[_Entry]


@dataclass(frozen=True)
class SavedReport:
    detections: str
    protocol: str
    labels_digest: str
    frames: int
    result: Result
    checks: list[Check] = field(default_factory=list)
    format_version: int = REPORT_VERSION


def score_saved(path: Path, dataset: Dataset, location: str, split: str, protocol: str) -> SavedReport:
    """`dataset` is the `split` of `location`, whose label file explains the ids of COCO results."""
    score = protocol_named(protocol).score
    names, truths = names_and_truths(dataset)
    text = read_text(path)
    if text.lstrip().startswith("["):
        detections = _as_detections(path, _coco_results(path, dataset, location, split), names)
    else:
        detections = parse_lines(path, text, names)
    class_names = next((one.class_names for one in detections if one.class_names), dataset.labels)
    detections = [replace(one, class_names=class_names) for one in detections]  # a file may hold no box
    warn_of_other_classes(class_names, dataset.labels)
    if DEFAULT_THRESHOLD <= lowest_score(detections) < 1:
        _log.info(
            "%s has no score under %s. If a threshold cut it, it scores too low.", path, DEFAULT_THRESHOLD
        )
    result = score(detections, truths, dataset.labels)
    return SavedReport(printable(str(path)), protocol, labels_digest(truths), len(truths), result)


def parse_lines(path: Path, text: str, names: Sequence[str | int | None]) -> list[Detections]:
    """The detections of each frame, which is given by its name or, where it has none, its number."""
    return _as_detections(path, _json_lines(path, text, names), names)


def lowest_score(detections: Sequence[Detections]) -> float:
    return min((float(one.scores.min(initial=1)) for one in detections), default=1)


def _as_detections(path: Path, rows: list[list[_Found]], names: Sequence[object]) -> list[Detections]:
    class_names = tuple(dict.fromkeys(one.label.strip() for row in rows for one in row))
    class_ids = {name: index for index, name in enumerate(class_names)}
    return [
        _detections(row, class_ids, class_names, f"{path}, frame {name!r},")
        for row, name in zip(rows, names, strict=True)
    ]


def warn_of_other_classes(class_names: tuple[str, ...], labels: tuple[str, ...]) -> None:
    if others := [name for name in class_names if name not in labels]:
        _log.warning(
            "The dataset has no class %s, so those detections are left out.",
            ", ".join(map(repr, others[:10])),
        )


def names_and_truths(dataset: Dataset) -> tuple[list[str | None], list[Truth]]:
    if isinstance(dataset, FileDataset):  # no picture need be decoded
        return [files.name for files in dataset.files], list(dataset.truths)
    samples = (dataset[index] for index in range(len(dataset)))
    pairs = [(sample.frame.name, sample.truth) for sample in samples]
    return [name for name, _ in pairs], [truth for _, truth in pairs]


def _json_lines(path: Path, text: str, names: Sequence[str | int | None]) -> list[list[_Found]]:
    wanted = Counter(names)
    if shared := [name for name, count in wanted.items() if count > 1]:
        raise InputError(f"Several frames are named {shared[0]!r}. Rename them to match {path}.")
    by_name = {}
    for number, row in enumerate(text.split("\n"), 1):
        if not row.strip():
            continue
        try:
            line = msgspec.json.decode(row, type=_Line, strict=False)
        except (msgspec.DecodeError, RecursionError) as error:
            raise InputError(
                f"Line {number} of {path} is not a frame's detections: {error}. "
                "Give the output of rgbd-run --jsonl. --detections also takes a list of COCO results."
            ) from error
        key = line.frame if line.name is None else line.name
        if key in by_name:
            raise InputError(f"Line {number} of {path} repeats frame {key!r}. Keep one run in a file.")
        if key in wanted:
            by_name[key] = line.detections
    if missing := [name for name in names if name not in by_name]:
        raise InputError(
            f"{path} has no line for {len(missing)} of these {len(names)} frames, such as "
            f"{missing[0]!r}. Frames are matched by name. Check --source and --split, or detect on them all."
        )
    return [by_name[name] for name in names]


def _coco_results(path: Path, dataset: Dataset, location: str, split: str) -> list[list[_Found]]:
    results = read_json(path, list[_CocoResult], "a list of COCO results")
    sources = label_files(Path(location).expanduser())
    if not sources or not isinstance(dataset, FileDataset):
        raise InputError(
            f"{path} holds COCO ids, but {location} has no COCO labels. Give JSON lines instead."
        )
    source = sources.get(split) or next(iter(sources.values()))  # a lone file holds every split
    ids, finder = read_json(source.path, _CocoIds, "a COCO file"), ImageFinder(source)
    labels = {str(category.id): category.name for category in ids.categories}
    pictures = {
        str(image.id): finder.color(image.file_name) or finder.depth(image.file_name) for image in ids.images
    }
    by_picture: dict[Path | None, list[_Found]] = {files.color or files.depth: [] for files in dataset.files}
    for result in results:
        for key, known in (("image_id", pictures), ("category_id", labels)):
            if str(value := getattr(result, key)) not in known:
                raise InputError(
                    f"{path} has {key} {value!r}, which {source.path} does not list. "
                    "Check --split, and write the results with the ids of that file."
                )
        x, y, width, height = result.bbox
        found = _Found(labels[str(result.category_id)], result.score, (x, y, x + width, y + height))
        by_picture.get(pictures[str(result.image_id)], []).append(found)
    if results and not any(by_picture.values()):
        raise InputError(f"No result in {path} is for a frame of the split {split!r}. Check --split.")
    return [by_picture[files.color or files.depth] for files in dataset.files]


def _detections(
    row: list[_Found], class_ids: dict[str, int], class_names: tuple[str, ...], where: str
) -> Detections:
    row = sorted(row, key=lambda one: -one.score)
    values = np.array([(*one.box, one.score) for one in row]).reshape(-1, 5)
    if not (np.abs(values) < MAX_VALUE).all() or (values[:, 2:4] < values[:, :2]).any():
        raise InputError(
            f"{where} has a box of negative size, or a value that is not finite. Boxes are x1, y1, x2, y2 in "
            "JSON lines, and x, y, width, height in COCO results."
        )
    ids = np.array([class_ids[one.label.strip()] for one in row], np.int64)
    positions = np.full((len(row), 3), np.nan, np.float32)
    return Detections(values[:, :4].astype(np.float32), values[:, 4], ids, positions, class_names)
