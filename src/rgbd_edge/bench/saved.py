"""Scoring saved detections: the JSON lines of rgbd-run, COCO results, or a folder of KITTI results."""

import logging
from collections import Counter
from collections.abc import Sequence
from pathlib import Path

import msgspec
import numpy as np

from rgbd_edge.bench.outcomes import at_threshold
from rgbd_edge.bench.protocols import PROTOCOLS, labels_digest
from rgbd_edge.bench.report.schema import Report
from rgbd_edge.bench.scoring import SomeClasses, classes_to_score, with_classes
from rgbd_edge.core.detections import Detections, Truth
from rgbd_edge.core.errors import InputError, printable
from rgbd_edge.core.files import read_json, read_text
from rgbd_edge.core.spec import DEFAULT_THRESHOLD
from rgbd_edge.datasets.dataset import Dataset, FileDataset
from rgbd_edge.datasets.formats import kitti
from rgbd_edge.datasets.formats.coco import ImageFinder, label_files
from rgbd_edge.datasets.formats.kitti import read_objects

_Box = tuple[float, float, float, float]
_MAX_VALUE = 1e9  # areas stay finite in float32
_log = logging.getLogger(__name__)


class _Shares(msgspec.Struct, gc=False):
    color: float
    depth: float


class _Found(msgspec.Struct, gc=False):
    label: str
    score: float
    box: _Box
    contributions: _Shares | None = None


class _Line(msgspec.Struct):
    name: str | None
    detections: list[_Found]
    frame: int | None = None
    source: str | None = None
    silent: bool = False  # its camera gave no frame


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


def score_saved(
    path: Path,
    data: str,
    split: str | None,
    dataset: Dataset | None,
    protocol: str,
    classes: Sequence[str] | None = None,
    threshold: float | None = None,
) -> Report:
    """`dataset` is that split of `data`. A folder of KITTI results takes None, as it needs no images."""
    if dataset is None:
        detections, truths, labels, names = _read_kitti_results(path, data, split)
    else:
        (names, truths), labels, text = names_and_truths(dataset), dataset.labels, read_text(path)
        if text.lstrip().startswith("["):
            detections = _as_detections(path, _coco_results(path, dataset, data, split or ""), names)
        else:
            detections = parse_lines(path, text, names)
        if DEFAULT_THRESHOLD <= lowest_score(detections) < 1:
            _log.warning(
                "%s has no score under %s. If a threshold cut it, it scores too low.", path, DEFAULT_THRESHOLD
            )
    class_names = next((one.class_names for one in detections if one.class_names), labels)
    detections = [one.replace(class_names=class_names) for one in detections]  # a file may hold no box
    if others := [repr(name) for name in class_names if name not in labels]:
        _log.warning("The dataset has no class %s, so those detections are left out.", ", ".join(others[:10]))
    # A class that the file lacks still counts: nothing tells an unknown class from one that was never found.
    scored = classes_to_score(labels, classes)
    truths = [with_classes(truth, labels, scored) for truth in truths]
    return Report(
        protocol=protocol,
        classes=list(scored),
        skipped_classes=[label for label in labels if label not in scored],
        labels_digest=labels_digest(truths),
        detections=printable(str(path)),
        frames=len(truths),
        result=PROTOCOLS[protocol].score(detections, truths, scored),
        at_threshold=at_threshold(
            detections,
            truths,
            scored,
            names.__getitem__,
            DEFAULT_THRESHOLD if threshold is None else threshold,
        ),
    )


def parse_lines(path: Path, text: str, names: Sequence[str | int | None]) -> list[Detections]:
    """The detections of each frame, which is given by its name or, where it has none, its number."""
    return _as_detections(path, _json_lines(path, text, names), names)


def lines_of_last_run(path: Path) -> int:
    """How many frames, from the first on, a file of JSON lines can be expected to cover."""
    rows = [row for row in read_text(path).split("\n") if row.strip()]
    last = _decode_line(rows[-1], f"The last line of {path}").frame if rows else None
    return len(rows) if last is None else min(len(rows), last + 1)


def lowest_score(detections: Sequence[Detections]) -> float:
    return min((float(one.scores.min(initial=1)) for one in detections), default=1)


def _as_detections(
    path: Path,
    rows: list[list[_Found]],
    names: Sequence[object],
    box_type: type = np.float32,
    known: tuple[str, ...] = (),
) -> list[Detections]:
    class_names = tuple(dict.fromkeys([*known, *(one.label.strip() for row in rows for one in row)]))
    class_ids, detections = {name: index for index, name in enumerate(class_names)}, []
    for row, name in zip(rows, names, strict=True):
        row = sorted(row, key=lambda one: -one.score)
        values = np.array([(*one.box, one.score) for one in row]).reshape(-1, 5)
        if not (np.abs(values) < _MAX_VALUE).all() or (values[:, 2:4] < values[:, :2]).any():
            raise InputError(
                f"{path}, frame {name!r}, has a box of negative size, or a value that is not finite. Boxes "
                "are x, y, width, height in COCO results, and otherwise x1, y1, x2, y2."
            )
        ids = np.array([class_ids[one.label.strip()] for one in row], np.int64)
        positions = np.full((len(row), 3), np.nan, np.float32)
        shares = [(one.contributions.color, one.contributions.depth) for one in row if one.contributions]
        found = Detections(values[:, :4].astype(box_type), values[:, 4], ids, positions, class_names)
        detections.append(
            found.replace(contributions=np.array(shares)) if len(shares) == len(row) > 0 else found
        )
    return detections


def names_and_truths(dataset: Dataset) -> tuple[list[str | None], list[Truth]]:
    if isinstance(dataset, SomeClasses):
        names, truths = names_and_truths(dataset.whole)
        return names, [with_classes(truth, dataset.whole.labels, dataset.labels) for truth in truths]
    if isinstance(dataset, FileDataset):  # no picture need be decoded
        return [files.name for files in dataset.files], list(dataset.truths)
    samples = (dataset[index] for index in range(len(dataset)))
    pairs = [(sample.frame.name, sample.truth) for sample in samples]
    return [name for name, _ in pairs], [truth for _, truth in pairs]


def _json_lines(path: Path, text: str, names: Sequence[str | int | None]) -> list[list[_Found]]:
    wanted = Counter(names)
    if shared := [name for name, count in wanted.items() if count > 1]:
        raise InputError(f"Several frames are named {shared[0]!r}. Rename them to match {path}.")
    by_name: dict[str | int | None, tuple[int, list[_Found]]] = {}  # each with the number of its run
    run, last_frames = 0, dict[str | None, int]()
    for number, row in enumerate(text.split("\n"), 1):
        if not row.strip() or (line := _decode_line(row, f"Line {number} of {path}")).silent:
            continue
        if line.frame is not None:
            if line.frame <= last_frames.get(line.source, -1):  # rgbd-run appends, and counts from 0 again
                run, last_frames = run + 1, {}
            last_frames[line.source] = line.frame
        key = line.frame if line.name is None else line.name
        if key in by_name:
            if by_name[key][0] == run:
                raise InputError(f"Line {number} of {path} repeats frame {key!r}. Keep one camera's lines.")
            _log.warning("%s holds several runs over these frames, and only the last is used.", path)
            by_name = {name: found for name, found in by_name.items() if found[0] == run}
        if key in wanted:
            by_name[key] = run, line.detections
    if missing := [name for name in names if name not in by_name]:
        raise InputError(
            f"{path} has no line for {len(missing)} of these {len(names)} frames, such as "
            f"{missing[0]!r}. Frames are matched by name. Check `source` and `split`, or detect on them all."
        )
    return [by_name[name][1] for name in names]


def _decode_line(row: str, where: str) -> _Line:
    try:
        return msgspec.json.decode(row, type=_Line, strict=False)
    except (msgspec.DecodeError, RecursionError) as error:
        raise InputError(
            f"{where} is not a frame's detections: {error}. "
            "Give the JSON lines of rgbd-run. `detections` also takes a list of COCO results."
        ) from error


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
                    "Check `split`, and write the results with the ids of that file."
                )
        x, y, width, height = result.bbox
        found = _Found(labels[str(result.category_id)], result.score, (x, y, x + width, y + height))
        by_picture.get(pictures[str(result.image_id)], []).append(found)
    if results and not any(by_picture.values()):
        raise InputError(f"No result in {path} is for a frame of the split {split!r}. Check `split`.")
    return [by_picture[files.color or files.depth] for files in dataset.files]


def _read_kitti_results(
    folder: Path, location: str, split: str | None
) -> tuple[list[Detections], Sequence[Truth], tuple[str, ...], list[str | None]]:
    """KITTI's labels need no images."""
    label_folder = kitti.label_folder(location)
    label_files = kitti.text_files(label_folder)
    result_files = kitti.text_files(folder / "data") or kitti.text_files(folder)  # data/ in a submission
    if not result_files:
        raise InputError(f"{folder} has no KITTI result files, such as 000001.txt. Give their folder.")
    stems = sorted(result_files) if split is None else kitti.split_stems(label_folder, split)
    for where, files, remedy in (
        (label_folder, label_files, "Check `data`, or remove what is not a result of these frames."),
        (folder, result_files, "Write an empty file for a frame without detections."),
    ):
        if missing := [stem for stem in stems if stem not in files]:
            raise InputError(f"{where} has no file for {len(missing)} frames, such as {missing[0]}. {remedy}")
    if split is None and (skipped := len(label_files) - len(stems)):
        _log.warning(
            "%d labelled frames have no result file and are left out. A frame without detections counts "
            "only if it has an empty file.",
            skipped,
        )
    objects = [read_objects(label_files[stem]) for stem in stems]
    results = [_read_scored(result_files[stem]) for stem in stems]
    labels = kitti.used_labels(objects, label_folder)
    # In float32, a box exactly at a limit of height or overlap could fall on its other side.
    detections = _as_detections(folder, results, stems, np.float64, labels)
    truths = [kitti.truth_of(label_files[s], row, labels) for s, row in zip(stems, objects, strict=True)]
    return detections, truths, labels, [*stems]


def _read_scored(path: Path) -> list[_Found]:
    objects = read_objects(path)
    if bare := [one.line for one in objects if one.score is None]:
        raise InputError(
            f"{path}, line {bare[0]} has no score, the 16th field. Give `detections` the results, "
            "and `data` the labels."
        )
    return [_Found(one.label, one.score or 0, one.box) for one in objects]
