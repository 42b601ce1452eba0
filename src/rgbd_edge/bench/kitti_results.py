"""Scoring a folder of KITTI result files against labels, which need no images."""

import logging
from pathlib import Path

import numpy as np

from rgbd_edge.bench.protocols import labels_digest, protocol_named
from rgbd_edge.bench.saved import MAX_VALUE, SavedReport, warn_of_other_classes
from rgbd_edge.core.detections import Detections
from rgbd_edge.core.errors import InputError, printable
from rgbd_edge.datasets.formats import kitti
from rgbd_edge.datasets.formats.kitti import KittiObject, read_objects

_log = logging.getLogger(__name__)


def score_kitti_results(folder: Path, location: str, split: str | None, protocol: str) -> SavedReport:
    """Score the frames of `split`, or else all that have a result file."""
    score = protocol_named(protocol).score
    label_folder = kitti.label_folder(location)
    label_files = kitti.text_files(label_folder)
    result_files = kitti.text_files(folder / "data") or kitti.text_files(folder)  # data/ in a submission
    if not result_files:
        raise InputError(f"{folder} has no KITTI result files, such as 000001.txt. Give their folder.")
    stems = sorted(result_files) if split is None else kitti.split_stems(label_folder, split)
    for where, files, remedy in (
        (label_folder, label_files, "Check --data, or remove what is not a result of these frames."),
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
    objects = [_read(label_files[stem], scored=False) for stem in stems]
    results = [_read(result_files[stem], scored=True) for stem in stems]
    labels = kitti.used_labels(objects, label_folder)
    class_names = tuple(dict.fromkeys([*labels, *(one.label for row in results for one in row)]))
    warn_of_other_classes(class_names, labels)
    class_ids = {name: index for index, name in enumerate(class_names)}
    detections = [_detections(row, class_ids, class_names) for row in results]
    truths = [kitti.truth_of(label_files[s], row, labels) for s, row in zip(stems, objects, strict=True)]
    return SavedReport(
        printable(str(folder)), protocol, labels_digest(truths), len(stems), score(detections, truths, labels)
    )


def _read(path: Path, scored: bool) -> list[KittiObject]:
    objects = read_objects(path)
    for one in objects:
        x1, y1, x2, y2 = one.box
        if scored and one.score is None:
            raise InputError(
                f"{path}, line {one.line} has no score, the 16th field. Give --detections the results, "
                "and --data the labels."
            )
        if x2 < x1 or y2 < y1 or max(map(abs, one.box)) >= MAX_VALUE:
            raise InputError(
                f"{path}, line {one.line}: the box is inside out or huge. Give x1, y1, x2, y2 in pixels."
            )
    return objects


def _detections(
    row: list[KittiObject], class_ids: dict[str, int], class_names: tuple[str, ...]
) -> Detections:
    row = sorted(row, key=lambda one: -(one.score or 0))
    # In float32, a box exactly at a limit of height or overlap could fall on its other side.
    values = np.array([(*one.box, one.score) for one in row], np.float64).reshape(-1, 5)
    ids = np.array([class_ids[one.label] for one in row], np.int64)
    return Detections(values[:, :4], values[:, 4], ids, np.full((len(row), 3), np.nan), class_names)
