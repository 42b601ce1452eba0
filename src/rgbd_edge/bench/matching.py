"""COCO's greedy matching of detections to objects, for all frames, classes and thresholds at once."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from rgbd_edge.core.boxes import box_iou
from rgbd_edge.core.detections import Detections, Truth

Overlap = Callable[[np.ndarray, np.ndarray], np.ndarray]


@dataclass(frozen=True, eq=False)
class Matches:
    """A column for each detection, best first, and a row of the masks for each threshold.

    Attributes:
        ignored: It found no object, but lies on an ignored region of its class.
        objects: (count, 2), the frame and class id of each object to find.
    """

    frames: np.ndarray
    class_ids: np.ndarray
    scores: np.ndarray
    hits: np.ndarray
    ignored: np.ndarray
    objects: np.ndarray


def match(
    detections: Sequence[Detections],
    truths: Sequence[Truth],
    labels: Sequence[str],
    least_ious: np.ndarray,
    region_overlap: Overlap = box_iou,
    most_per_class: int | None = None,
) -> Matches:
    """In order of score, each detection takes the free object of its class that it overlaps most.

    Classes go by name, and detections of one that is not in `labels` are left out.
    """
    label_ids = {label: class_id for class_id, label in enumerate(labels)}
    columns, pairs, objects = [np.empty((4, 0))], [np.empty((4, 0))], [np.empty((0, 2), np.int64)]
    found_count = object_count = 0
    for frame, (found, truth) in enumerate(zip(detections, truths, strict=True)):
        class_ids = np.array([label_ids.get(label, -1) for label in found.labels], np.int64)
        rows = _best_first(found.scores, class_ids, most_per_class)
        boxes, class_ids, true_boxes = (
            found.boxes[rows].astype(float),
            class_ids[rows],
            truth.boxes.astype(float),
        )
        same, real = class_ids[:, None] == truth.class_ids, np.logical_not(truth.ignored)
        excuses = np.zeros(len(rows))
        if not real.all():
            excuses = (region_overlap(boxes, true_boxes[~real]) * same[:, ~real]).max(axis=1)
        ious = box_iou(boxes, true_boxes[real]) * same[:, real]
        turns, targets = np.nonzero(ious >= least_ious.min())
        pairs.append(np.array([turns, turns + found_count, ious[turns, targets], targets + object_count]))
        columns.append(np.array([np.full(len(rows), frame), class_ids, found.scores[rows], excuses]))
        objects.append(np.column_stack([np.full(ious.shape[1], frame), truth.class_ids[real].astype(int)]))
        found_count, object_count = found_count + len(rows), object_count + ious.shape[1]
    frames, class_ids, scores, excuses = np.concatenate(columns, axis=1)
    hits = _take_turns(np.concatenate(pairs, axis=1), least_ious[:, None], found_count, object_count)
    ignored, order = ~hits & (excuses >= least_ious[:, None]), np.argsort(-scores, kind="stable")
    frames, class_ids = frames[order].astype(np.int64), class_ids[order].astype(np.int64)
    return Matches(
        frames, class_ids, scores[order], hits[:, order], ignored[:, order], np.concatenate(objects)
    )


def _best_first(scores: np.ndarray, class_ids: np.ndarray, most_per_class: int | None) -> np.ndarray:
    rows = np.argsort(-scores, kind="stable")
    rows = rows[class_ids[rows] >= 0]
    if most_per_class is None or len(rows) <= most_per_class:
        return rows
    by_class = np.argsort(class_ids[rows], kind="stable")
    sorted_ids = class_ids[rows[by_class]]
    return np.delete(
        rows, by_class[np.arange(len(rows)) - np.searchsorted(sorted_ids, sorted_ids) >= most_per_class]
    )


def _take_turns(pairs: np.ndarray, least_ious: np.ndarray, found_count: int, object_count: int) -> np.ndarray:
    """The rows of `pairs` are a detection's turn in its frame, the detection, the IoU and the object.

    Detections with the same turn are in different frames, so they can all choose together.
    """
    hits, free = (
        np.zeros((len(least_ious), found_count), bool),
        np.ones((len(least_ious), object_count), bool),
    )
    pairs = pairs[:, np.lexsort(pairs[::-1])]  # a detection's last pair is its best
    for turn in np.split(pairs, np.flatnonzero(np.diff(pairs[0])) + 1, axis=1) if pairs.size else ():
        found, ious, targets = turn[1].astype(np.intp), turn[2], turn[3].astype(np.intp)
        open_pairs = np.where(free[:, targets] & (ious >= least_ious), np.arange(len(found)), -1)
        best = np.maximum.reduceat(open_pairs, np.flatnonzero(np.diff(found, prepend=-1)), axis=1)
        thresholds, chosen = np.nonzero(best >= 0)[0], best[best >= 0]
        hits[thresholds, found[chosen]], free[thresholds, targets[chosen]] = True, False
    return hits
