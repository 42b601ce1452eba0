"""What a model gets right and wrong at the one threshold that it runs with."""

import heapq
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import numpy as np

from rgbd_edge.core.boxes import box_iou, share_inside
from rgbd_edge.core.detections import Detections, Truth

LEAST_IOU = 0.5
_WORST_FRAMES = 4


@dataclass(frozen=True)
class Outcome:
    """An object, a detection, or a pair of the two. The side that is absent is None."""

    labelled: str | None
    found: str | None
    labelled_box: list[float] | None
    found_box: list[float] | None
    score: float | None


@dataclass(frozen=True)
class FrameOutcomes:
    """`index` counts the frames of the split."""

    index: int
    name: str
    outcomes: list[Outcome]

    @property
    def mistakes(self) -> int:
        return sum(one.labelled != one.found for one in self.outcomes)


@dataclass(frozen=True)
class Confusion:
    """How often an object of one class was found as one class. None is no object, or no detection."""

    labelled: str | None
    found: str | None
    count: int


@dataclass(frozen=True)
class Counts:
    """An object that was taken for another class is not `found`, and is a false alarm of that class."""

    objects: int
    found: int
    false_alarms: int

    @property
    def precision(self) -> float | None:
        return self.found / (self.found + self.false_alarms) if self.found + self.false_alarms else None

    @property
    def recall(self) -> float | None:
        return self.found / self.objects if self.objects else None


@dataclass(frozen=True)
class AtThreshold:
    """The detections that score `threshold` or more, matched to objects at an IoU of 0.5.

    Attributes:
        best_score: Of any detection, also below the threshold.
        precision: The share of those detections that are right. None if there are none.
        recall: The share of the objects that they find.
        worst_frames: Those with the most mistakes.
    """

    threshold: float
    best_score: float
    precision: float | None
    recall: float | None
    total: Counts
    per_class: dict[str, Counts]
    confusion: list[Confusion]
    worst_frames: list[FrameOutcomes]


def at_threshold(
    detections: Sequence[Detections],
    truths: Sequence[Truth],
    labels: Sequence[str],
    name_of: Callable[[int], str | None],
    threshold: float,
) -> AtThreshold:
    """Detections of a class that is not in `labels` are left out."""
    pairs: Counter[tuple[str | None, str | None]] = Counter()
    worst: list[FrameOutcomes] = []
    known, best_score = set(labels), 0.0
    for index, (found, truth) in enumerate(zip(detections, truths, strict=True)):
        scored = np.array([label in known for label in found.labels], bool)
        best_score = max(best_score, float(found.scores[scored].max(initial=0)))
        outcomes = _outcomes(found[scored & (found.scores >= threshold)], truth, labels)
        pairs.update((one.labelled, one.found) for one in outcomes)
        if (frame := FrameOutcomes(index, f"frame {index}", outcomes)).mistakes:
            worst = heapq.nlargest(_WORST_FRAMES, [*worst, frame], key=lambda one: one.mistakes)
    worst = [replace(frame, name=name_of(frame.index) or frame.name) for frame in worst]
    objects: Counter[str | None] = Counter()
    claims: Counter[str | None] = Counter()
    for (labelled, claimed), count in pairs.items():
        objects[labelled] += count
        claims[claimed] += count
    per_class = {
        label: Counts(objects[label], pairs[label, label], claims[label] - pairs[label, label])
        for label in labels
        if objects[label] or claims[label]
    }
    counts = per_class.values()
    total = Counts(
        sum(one.objects for one in counts),
        sum(one.found for one in counts),
        sum(one.false_alarms for one in counts),
    )
    confusion = [Confusion(*pair, count) for pair, count in pairs.most_common()]
    return AtThreshold(
        threshold, best_score, total.precision, total.recall, total, per_class, confusion, worst
    )


def _outcomes(found: Detections, truth: Truth, labels: Sequence[str]) -> list[Outcome]:
    """Detections take objects of their own class first, as for AP, and then those of other classes."""
    true_labels, found_labels = [labels[class_id] for class_id in truth.class_ids], found.labels
    same = np.array(found_labels, str)[:, None] == np.array(true_labels, str)
    ious, free = box_iou(found.boxes, truth.boxes), ~truth.ignored
    partners: dict[int, int] = {}

    def take(rows: Sequence[int], allowed: np.ndarray) -> list[int]:
        for row in rows:
            if (open_ious := ious[row] * (allowed[row] & free)).max(initial=0) >= LEAST_IOU:
                partners[row] = int(open_ious.argmax())
                free[partners[row]] = False
        return [row for row in rows if row not in partners]

    excused = (share_inside(found.boxes, truth.boxes) * (same & truth.ignored)).max(
        axis=1, initial=0
    ) >= LEAST_IOU
    left = take(np.argsort(-found.scores, kind="stable").tolist(), same)
    left = take([row for row in left if not excused[row]], ~same)
    true_boxes, boxes, scores = truth.boxes.tolist(), found.boxes.tolist(), found.scores.tolist()
    return [
        *(
            Outcome(true_labels[one], found_labels[row], true_boxes[one], boxes[row], scores[row])
            for row, one in partners.items()
        ),
        *(Outcome(None, found_labels[row], None, boxes[row], scores[row]) for row in left),
        *(Outcome(true_labels[one], None, true_boxes[one], None, None) for one in np.flatnonzero(free)),
    ]
