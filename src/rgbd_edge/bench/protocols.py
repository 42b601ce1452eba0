"""The ways to score detections. A new one is a function and a row in `PROTOCOLS`."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from hashlib import sha256
from statistics import fmean

import numpy as np

from rgbd_edge.bench.accuracy import NO_OBJECTS, Accuracy, Envelope, check_pairs, envelope, evaluate
from rgbd_edge.bench.kitti import check_truth, evaluate_kitti
from rgbd_edge.bench.matching import match
from rgbd_edge.core.boxes import box_iou
from rgbd_edge.core.detections import Detections, Truth
from rgbd_edge.core.errors import InputError

COCO, KITTI = "coco", "kitti"
_VOC_MIN_IOU, _EER_OVER_IOU = 0.5, 0.6


@dataclass(frozen=True)
class Protocol:
    score: Callable[[Sequence[Detections], Sequence[Truth], Sequence[str]], Accuracy]
    titles: dict[str, str]  # of its figures, in a table
    check_truth: Callable[[Truth], object] | None = None  # refuses labels that it cannot score

    @property
    def headline(self) -> str:
        """The key of the figure that limits and charts use."""
        return next(iter(self.titles))

    @property
    def title(self) -> str:
        return self.titles[self.headline]


def labels_digest(truths: Sequence[Truth]) -> str:
    """Tells whether two reports were scored on the same labels."""
    digest = sha256()
    for truth in truths:
        digest.update(
            np.column_stack([truth.boxes.round(), truth.class_ids, truth.ignored]).astype("<i4").tobytes()
            + b";"
        )
    return digest.hexdigest()[:12]


def evaluate_voc(
    detections: Sequence[Detections], truths: Sequence[Truth], labels: Sequence[str]
) -> Accuracy:
    """Pascal VOC's AP at an IoU of 0.5. Ignored regions are VOC's difficult objects."""
    check_pairs(detections, truths, labels)
    class_ids = {label: index for index, label in enumerate(labels)}
    objects = np.zeros(len(labels), np.int64)
    rows = []
    for found, truth in zip(detections, truths, strict=True):
        objects += np.bincount(truth.class_ids[~truth.ignored], minlength=len(labels))
        order = np.argsort(-found.scores, kind="stable")
        found_ids = np.array([class_ids.get(label, -1) for label in found.labels], np.int64)[order]
        hit, counted = _match_voc(found.boxes[order], found_ids, truth)
        rows.append((found.scores[order][counted], found_ids[counted], hit[counted]))
    if not objects.any():
        raise InputError(NO_OBJECTS)
    scores, found_ids, hits = map(np.concatenate, zip(*rows, strict=True))
    order = np.argsort(-scores, kind="stable")
    curves = {}
    for class_id in np.flatnonzero(objects).tolist():
        own = hits[order[found_ids[order] == class_id]]
        curves[labels[class_id]] = envelope(own.cumsum(), np.arange(1, len(own) + 1), int(objects[class_id]))
    details = {label: _voc_figures(curve) for label, curve in curves.items()}
    return Accuracy(
        {key: fmean(one[key] for one in details.values()) for key in ("ap", "ap11")},
        {label: one["ap"] for label, one in details.items()},
        details,
        curves,
    )


def _match_voc(boxes: np.ndarray, class_ids: np.ndarray, truth: Truth) -> tuple[np.ndarray, np.ndarray]:
    """Which boxes are hits, and which count. Unlike in COCO, a box whose object is taken tries no other."""
    hits = np.zeros(len(boxes), bool)
    if not len(truth.boxes):
        return hits, ~hits
    overlaps = box_iou(boxes, truth.boxes) * (class_ids[:, None] == truth.class_ids)
    nearest, close = overlaps.argmax(axis=1), overlaps.max(axis=1) >= _VOC_MIN_IOU
    _, firsts = np.unique(nearest[close], return_index=True)
    hits[np.flatnonzero(close)[firsts]] = True
    return hits, ~(close & truth.ignored[nearest])


def _voc_figures(curve: Envelope) -> dict[str, float]:
    """The area under the whole curve (2010 on), and its mean at 11 recalls (2007)."""
    area = np.diff([0, *curve.recall]) @ np.array(curve.precision)
    at_steps = np.array([*curve.precision, 0])[np.searchsorted(curve.recall, np.arange(11) / 10)]
    return {"ap": float(area), "ap11": float(at_steps.mean())}


def evaluate_eer(
    detections: Sequence[Detections], truths: Sequence[Truth], labels: Sequence[str]
) -> Accuracy:
    """The equal error rate and the best F-score, by the protocol of Spinello and Arras (2012).

    All classes share one curve, as they share one threshold on the robot. "eer" is where precision equals
    recall, and None if there are too few detections to get there.
    """
    check_pairs(detections, truths, labels)
    matches = match(detections, truths, labels, np.array([_EER_OVER_IOU + 1e-9]))
    if not (objects := len(matches.objects)):
        raise InputError(NO_OBJECTS)
    # No threshold separates equal scores, so they make one point.
    counted = ~matches.ignored[0]
    _, points, counts = np.unique(-matches.scores[counted], return_inverse=True, return_counts=True)
    found = np.bincount(points[matches.hits[0, counted]], minlength=len(counts)).cumsum()
    claimed, recall, eer = counts.cumsum(), found / objects, None
    # Precision equals recall where there are as many detections as objects.
    if claimed.max(initial=0) >= objects:
        eer = float(np.interp(objects, np.r_[0, claimed], np.r_[0, recall]))
    f_score = float((2 * found / (claimed + objects)).max(initial=0))
    return Accuracy(
        {"eer": eer, "f_score": f_score}, curves={"all classes": envelope(found, claimed, objects)}
    )


PROTOCOLS = {
    COCO: Protocol(evaluate, {"ap": "AP", "ap50": "AP50"}),
    "voc": Protocol(evaluate_voc, {"ap": "AP50, all points", "ap11": "AP50, 11 points"}),
    KITTI: Protocol(
        evaluate_kitti, {"ap40": "moderate AP, 40 points", "ap11": "moderate AP, 11 points"}, check_truth
    ),
    "eer": Protocol(evaluate_eer, {"eer": "EER", "f_score": "best F-score"}),
}
