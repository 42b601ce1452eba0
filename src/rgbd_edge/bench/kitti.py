"""KITTI's 2D average precision, by the rules of its object development kit."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass
from statistics import fmean
from typing import NamedTuple

import numpy as np

from rgbd_edge.bench.accuracy import Accuracy, Envelope, check_pairs
from rgbd_edge.core.boxes import box_iou, share_inside
from rgbd_edge.core.detections import Detections, Truth
from rgbd_edge.core.errors import InputError
from rgbd_edge.datasets.formats.kitti import DONT_CARE, KittiObject, KittiTruth

_log = logging.getLogger(__name__)
_STEPS = 40
_MAX_PAIRS = 10**7


class Difficulty(NamedTuple):
    height_px: int
    max_occlusion: int
    max_truncation: float

    def admits(self, one: KittiObject) -> bool:
        return (
            one.box[3] - one.box[1] >= self.height_px
            and one.occlusion <= self.max_occlusion
            and one.truncation <= self.max_truncation
        )


DIFFICULTIES = {
    "easy": Difficulty(40, 0, 0.15),
    "moderate": Difficulty(25, 1, 0.3),
    "hard": Difficulty(25, 2, 0.5),
}
OVER_IOU = {"Car": 0.7, "Pedestrian": 0.5, "Cyclist": 0.5}
_NEIGHBORS = {"Car": "Van", "Pedestrian": "Person_sitting"}


@dataclass(frozen=True, eq=False)
class _Table:
    """The detections of all frames, and what each overlaps.

    Attributes:
        dont_care: The largest share of each detection that lies in one DontCare region.
        objects: For each frame, its objects, each with the IoU of the detections near it, by row.
    """

    labels: np.ndarray
    scores: np.ndarray
    heights_px: np.ndarray
    dont_care: np.ndarray
    objects: list[list[tuple[KittiObject, dict[int, float]]]]


# For each object of a frame: whether it counts, and the rows of the detections that it may take.
_Choices = list[tuple[bool, list[int]]]


def check_truth(truth: Truth) -> KittiTruth:
    if not isinstance(truth, KittiTruth):
        raise InputError(
            "The KITTI protocol needs the occlusion and truncation that only KITTI labels hold. "
            "Give `data` a KITTI folder, or use `protocol` voc."
        )
    return truth


def evaluate_kitti(
    detections: Sequence[Detections], truths: Sequence[Truth], labels: Sequence[str]
) -> Accuracy:
    """The figures of each class and difficulty that has an object. KITTI ranks by the moderate ones."""
    frames = [check_truth(truth).objects for truth in truths]
    check_pairs(detections, truths, labels)
    counts = {
        (label, name): sum(one.label == label and level.admits(one) for frame in frames for one in frame)
        for label in OVER_IOU
        for name, level in DIFFICULTIES.items()
        if label in labels
    }
    if not any(counts.values()):
        raise InputError(f"These frames hold no {', '.join(OVER_IOU)} that KITTI scores. Choose others.")
    if few := [" ".join(key) for key, count in counts.items() if 0 < count <= _STEPS]:
        _log.warning(
            "KITTI's AP cannot reach 100%% on %d objects or fewer, as here for %s. Use more frames, or "
            "`protocol` voc.",
            _STEPS,
            ", ".join(few),
        )
    table = _tabulate(detections, frames)
    moderate, details, curves = {}, {}, {}
    for (label, name), count in counts.items():
        if count:
            precisions = _precisions(table, label, DIFFICULTIES[name], count)
            best = np.maximum.accumulate(np.pad(precisions, (0, _STEPS + 1 - len(precisions)))[::-1])[::-1]
            details[f"{label} {name}"] = {"ap40": float(best[1:].mean()), "ap11": float(best[::4].mean())}
            curves[f"{label} {name}"] = Envelope((np.arange(_STEPS + 1) / _STEPS).tolist(), best.tolist())
            if name == "moderate":
                moderate[label] = details[f"{label} {name}"]
    figures = {
        key: fmean(one[key] for one in moderate.values()) if moderate else None for key in ("ap40", "ap11")
    }
    return Accuracy(figures, {label: one["ap40"] for label, one in moderate.items()}, details, curves)


def _tabulate(detections: Sequence[Detections], frames: Sequence[Sequence[KittiObject]]) -> _Table:
    objects, dont_care, start = [], [], 0
    least_iou = min(OVER_IOU.values())
    for found, frame in zip(detections, frames, strict=True):
        if len(found) * len(frame) > _MAX_PAIRS:
            raise InputError(
                f"A frame has {len(found)} detections and {len(frame)} labels, over the limit of "
                f"{_MAX_PAIRS:,} pairs. Keep only the best detections."
            )
        boxes = found.boxes.astype(np.float64)
        true_boxes = np.array([one.box for one in frame]).reshape(-1, 4)
        regions = true_boxes[[one.label == DONT_CARE for one in frame]]
        dont_care.append(share_inside(boxes, regions).max(axis=1, initial=0))
        near = [
            {row: iou for row, iou in enumerate(ious, start) if iou > least_iou}
            for ious in box_iou(true_boxes, boxes).tolist()
        ]
        objects.append([pair for pair in zip(frame, near, strict=True) if pair[1]])
        start += len(found)
    boxes = np.concatenate([found.boxes for found in detections]).astype(np.float64)
    return _Table(
        np.array([label for found in detections for label in found.labels], object),
        np.concatenate([found.scores for found in detections]),
        boxes[:, 3] - boxes[:, 1],
        np.concatenate(dont_care),
        objects,
    )


def _precisions(table: _Table, label: str, level: Difficulty, objects: int) -> np.ndarray:
    """The precision at each score threshold. Objects are matched anew at each."""
    over_iou, scores = OVER_IOU[label], table.scores.tolist()
    # A detection that is too small, of whatever class, can take an object but is never right or wrong.
    small = table.heights_px < level.height_px
    valid = (table.labels == label) & ~small
    takes_part, is_valid = (valid | small).tolist(), valid.tolist()
    by_score: list[_Choices] = []
    by_overlap: list[_Choices] = []
    for frame in table.objects:
        by_score.append([])
        by_overlap.append([])
        for one, near in frame:
            if one.label in (label, _NEIGHBORS.get(label)):
                counts = one.label == label and level.admits(one)
                rows = [row for row, iou in near.items() if iou > over_iou and takes_part[row]]
                by_score[-1].append((counts, sorted(rows, key=lambda row: -scores[row])))
                ranked = sorted(rows, key=near.__getitem__, reverse=True)
                by_overlap[-1].append((counts, [row for row in ranked if is_valid[row]]))
    taken = (pair for choices in by_score for pair in _assign(choices).items())
    thresholds = _thresholds([scores[row] for row, counts in taken if counts and is_valid[row]], objects)
    # Each detection joins at one threshold, so a frame is matched again only where it gains one.
    joins = np.searchsorted(-np.array(thresholds), -table.scores)
    liable = valid & (table.dont_care <= over_iou)
    new_alarms = np.bincount(joins[liable], minlength=len(thresholds) + 1).tolist()
    new_hits = [0] * len(new_alarms)
    joins_at, is_liable = joins.tolist(), liable.tolist()
    for choices in by_overlap:
        hits = spared = 0
        for step in sorted({joins_at[row] for _, rows in choices for row in rows}):
            kept = [(counts, [row for row in rows if joins_at[row] <= step]) for counts, rows in choices]
            assigned, before = _assign(kept), (hits, spared)
            hits, spared = sum(assigned.values()), sum(is_liable[row] for row in assigned)
            new_hits[step] += hits - before[0]
            new_alarms[step] -= spared - before[1]
    found, alarms = np.cumsum(new_hits)[:-1], np.cumsum(new_alarms)[:-1]
    return found / np.maximum(found + alarms, 1)


def _assign(choices: _Choices) -> dict[int, bool]:
    """Each object in turn takes its first free detection. Says for those whether their object counts."""
    assigned: dict[int, bool] = {}
    for counts, rows in choices:
        for row in rows:
            if row not in assigned:
                assigned[row] = counts
                break
    return assigned


def _thresholds(hit_scores: list[float], objects: int) -> list[float]:
    """For each step of recall in turn, the score of the unused hit that comes nearest, and the last hit's."""
    chosen, target = [], 0.0
    for rank, score in enumerate(sorted(hit_scores, reverse=True), 1):
        if rank == len(hit_scores) or (rank + 1) / objects - target >= target - rank / objects:
            chosen.append(score)
            target += 1 / _STEPS
    return chosen
