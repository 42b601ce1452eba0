"""Greedy matching and the precision-recall curve, for protocols with one overlap threshold."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from rgbd_edge.core.boxes import box_iou
from rgbd_edge.core.detections import Detections, Truth

# From (n, 4) boxes that found no object and (m, 4) ignored regions, the (n,) that are no false alarms.
IgnoreRule = Callable[[np.ndarray, np.ndarray], np.ndarray]


@dataclass(frozen=True, eq=False)
class Curve:
    """A point for each distinct score, best first: what keeping all down to that score gives."""

    scores: np.ndarray
    found: np.ndarray
    claimed: np.ndarray
    objects: int

    @property
    def precision(self) -> np.ndarray:
        return self.found / self.claimed

    @property
    def recall(self) -> np.ndarray:
        return self.found / max(self.objects, 1)


@dataclass(frozen=True)
class Envelope:
    """A falling staircase: each precision is the best at that recall or more, and holds back to the last."""

    recall: list[float]
    precision: list[float]

    def corners(self) -> tuple[list[float], list[float]]:
        """The recalls and precisions to join by straight lines, from recall 0 down to precision 0."""
        return np.repeat([0, *self.recall], 2)[1:].tolist(), [*np.repeat(self.precision, 2).tolist(), 0]


def envelope(found: np.ndarray, claimed: np.ndarray, objects: int) -> Envelope:
    """From the running counts of hits and of detections."""
    precision = found / claimed
    best_later = np.maximum.accumulate(np.append(precision, 0)[::-1])[::-1][1:]
    corners = (precision > best_later) & (np.diff(found, prepend=0) > 0)
    return Envelope((found[corners] / objects).tolist(), precision[corners].tolist())


def overlapping(over_iou: float) -> IgnoreRule:
    """Excuse the boxes that would have matched an ignored region."""
    return lambda boxes, regions: box_iou(boxes, regions).max(axis=1, initial=0) > over_iou


def match(boxes: np.ndarray, objects: np.ndarray, over_iou: float) -> np.ndarray:
    """Which boxes find an object. Each in turn takes the free one that it overlaps most."""
    overlaps = box_iou(boxes, objects)
    hits = np.zeros(len(boxes), bool)
    for row in np.flatnonzero((overlaps > over_iou).any(axis=1)):
        best = overlaps[row].argmax()
        if overlaps[row, best] > over_iou:
            hits[row] = True
            overlaps[:, best] = 0
    return hits


def precision_recall(
    detections: Sequence[Detections],
    truths: Sequence[Truth],
    labels: Sequence[str],
    over_iou: float,
    ignore: IgnoreRule,
    only: str | None = None,
) -> Curve:
    """One curve over all `labels`, or for `only` one. A box matches within its class, by name."""
    scores, hits = [np.empty(0)], [np.empty(0, bool)]
    class_ids = {label: index for index, label in enumerate(labels) if only in (None, label)}
    objects = 0
    for found, truth in zip(detections, truths, strict=True):
        objects += int((np.isin(truth.class_ids, list(class_ids.values())) & ~truth.ignored).sum())
        found = found[np.argsort(-found.scores, kind="stable")]
        found_ids = np.array([class_ids.get(label, -1) for label in found.labels], np.int64)
        for class_id in np.unique(found_ids[found_ids >= 0]):
            rows, same = found_ids == class_id, truth.class_ids == class_id
            hit = match(found.boxes[rows], truth.boxes[same & ~truth.ignored], over_iou)
            counted = hit | ~ignore(found.boxes[rows], truth.boxes[same & truth.ignored])
            scores.append(found.scores[rows][counted])
            hits.append(hit[counted])
    # No threshold separates equal scores, so they make one point.
    negated, points, counts = np.unique(-np.concatenate(scores), return_inverse=True, return_counts=True)
    found_at = np.bincount(points[np.concatenate(hits)], minlength=len(counts))
    return Curve(-negated, found_at.cumsum(), counts.cumsum(), objects)
