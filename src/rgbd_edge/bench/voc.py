"""Pascal VOC average precision, at an IoU of 0.5."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from rgbd_edge.bench.accuracy import NO_OBJECTS, check_pairs
from rgbd_edge.bench.curve import Envelope, envelope
from rgbd_edge.core.boxes import box_iou
from rgbd_edge.core.detections import Detections, Truth
from rgbd_edge.core.errors import InputError

MIN_IOU = 0.5


@dataclass(frozen=True)
class VocClass:
    """`ap` is the area under the whole curve (2010 on), and `ap11` its mean at 11 recalls (2007)."""

    ap: float
    ap11: float
    curve: Envelope


def evaluate_voc(
    detections: Sequence[Detections], truths: Sequence[Truth], labels: Sequence[str]
) -> dict[str, VocClass]:
    """The figures of each label that has an object. Ignored regions are VOC's difficult objects."""
    check_pairs(detections, truths, labels)
    class_ids = {label: index for index, label in enumerate(labels)}
    objects = np.zeros(len(labels), np.int64)
    rows = []
    for found, truth in zip(detections, truths, strict=True):
        objects += np.bincount(truth.class_ids[~truth.ignored], minlength=len(labels))
        order = np.argsort(-found.scores, kind="stable")
        found_ids = np.array([class_ids.get(label, -1) for label in found.labels], np.int64)[order]
        hit, counted = _match(found.boxes[order], found_ids, truth)
        rows.append((found.scores[order][counted], found_ids[counted], hit[counted]))
    if not objects.any():
        raise InputError(NO_OBJECTS)
    scores, found_ids, hits = map(np.concatenate, zip(*rows, strict=True))
    order = np.argsort(-scores, kind="stable")
    return {
        labels[class_id]: _figures(hits[order[found_ids[order] == class_id]], int(objects[class_id]))
        for class_id in np.flatnonzero(objects).tolist()
    }


def _match(boxes: np.ndarray, class_ids: np.ndarray, truth: Truth) -> tuple[np.ndarray, np.ndarray]:
    """Which boxes are hits, and which count. Unlike in COCO, a box whose object is taken tries no other."""
    hits = np.zeros(len(boxes), bool)
    if not len(truth.boxes):
        return hits, ~hits
    overlaps = box_iou(boxes, truth.boxes) * (class_ids[:, None] == truth.class_ids)
    nearest, close = overlaps.argmax(axis=1), overlaps.max(axis=1) >= MIN_IOU
    _, firsts = np.unique(nearest[close], return_index=True)
    hits[np.flatnonzero(close)[firsts]] = True
    return hits, ~(close & truth.ignored[nearest])


def _figures(hits: np.ndarray, objects: int) -> VocClass:
    curve = envelope(hits.cumsum(), np.arange(1, len(hits) + 1), objects)
    area = np.diff([0, *curve.recall]) @ np.array(curve.precision)
    at_steps = np.array([*curve.precision, 0])[np.searchsorted(curve.recall, np.arange(11) / 10)]
    return VocClass(float(area), float(at_steps.mean()), curve)
