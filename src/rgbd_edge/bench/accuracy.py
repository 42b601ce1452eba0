"""COCO average precision, with bootstrap intervals over frames.

pycocotools matches the boxes once. The curves are summed here, with a weight per frame, so that a
resample costs no new matching.
"""

import io
from collections.abc import Sequence
from contextlib import redirect_stdout
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval

from rgbd_edge.bench.curve import Envelope, envelope
from rgbd_edge.core.detections import Detections, Truth
from rgbd_edge.core.errors import InputError

RESAMPLES = 1000
NO_OBJECTS = "These frames hold no labelled object, so they have no AP. Choose another split."
_RECALL_STEPS = np.linspace(0, 1, 101)
_VALUES_PER_BATCH = 2_000_000  # bounds the memory of a bootstrap


@dataclass(frozen=True)
class Interval:
    """A figure and its 95% bootstrap interval."""

    value: float
    low: float
    high: float


@dataclass(frozen=True, eq=False)
class _Matches:
    """One class's detections over all frames, best first. The masks have a row per IoU threshold."""

    frames: np.ndarray
    hits: np.ndarray
    ignored: np.ndarray
    objects_per_frame: np.ndarray

    def average_precision(self, weights: np.ndarray) -> np.ndarray:
        """(samples, thresholds) for (samples, frames) weights. NaN where a sample holds no object."""
        objects = (weights @ self.objects_per_frame)[:, None]
        counted = weights[:, self.frames].cumsum(axis=1)
        result = np.empty((len(weights), len(self.hits)))
        for threshold, (hits, ignored) in enumerate(zip(self.hits, self.ignored, strict=True)):
            # False alarms make no step in the curve, so only the other rows are visited.
            rows = np.flatnonzero(hits | ignored)
            row_weights = weights[:, self.frames[rows]]
            found = (row_weights * hits[rows]).cumsum(axis=1)
            claimed = counted[:, rows] - (row_weights * ignored[rows]).cumsum(axis=1)
            precision = found / np.maximum(claimed, 1)
            best = np.maximum.accumulate(precision[:, ::-1], axis=1)[:, ::-1]
            steps = np.searchsorted(_RECALL_STEPS, found / np.maximum(objects, 1), side="right")
            result[:, threshold] = (np.diff(steps, axis=1, prepend=0) * best).sum(axis=1)
        return np.where(objects > 0, result / len(_RECALL_STEPS), np.nan)


@dataclass(frozen=True, eq=False)
class Accuracy:
    """All figures are in 0..1. `per_class` holds the AP of each label that has an object in the frames."""

    ap: float
    ap50: float
    per_class: dict[str, float]
    frames: int
    by_threshold: np.ndarray = field(repr=False)  # AP at IoU 0.5, 0.55 and so on to 0.95
    _matches: list[_Matches] = field(repr=False)

    def curves(self) -> dict[str, Envelope]:
        """Each class's curve at IoU 0.5."""
        curves = {}
        for label, one in zip(self.per_class, self._matches, strict=True):
            found = one.hits[0, ~one.ignored[0]].cumsum()
            curves[label] = envelope(found, np.arange(1, len(found) + 1), int(one.objects_per_frame.sum()))
        return curves

    def intervals(self, resamples: int = RESAMPLES, seed: int = 0) -> tuple[Interval, Interval]:
        """AP and AP50. Frames are taken as independent, so the frames of one video give too narrow ones."""
        ap, ap50 = self._resample(resamples, seed)
        return _interval(self.ap, ap), _interval(self.ap50, ap50)

    def gain_over(self, other: "Accuracy", resamples: int = RESAMPLES, seed: int = 0) -> Interval:
        """This AP minus that of `other` on the same frames, both resampled alike."""
        if self.frames != other.frames:
            raise InputError(f"Results on {self.frames} and on {other.frames} frames cannot be paired.")
        gains = self._resample(resamples, seed)[0] - other._resample(resamples, seed)[0]
        return _interval(self.ap - other.ap, gains)

    def _resample(self, resamples: int, seed: int) -> tuple[np.ndarray, np.ndarray]:
        random = np.random.default_rng(seed)
        longest = max(self.frames, *(len(matches.frames) for matches in self._matches))
        batch = max(1, _VALUES_PER_BATCH // longest)
        chances = np.full(self.frames, 1 / self.frames)
        means = []
        for start in range(0, resamples, batch):
            weights = random.multinomial(self.frames, chances, min(batch, resamples - start))
            by_class = np.stack([matches.average_precision(weights) for matches in self._matches])
            means.append(np.nanmean(by_class[:, np.isfinite(by_class).any(axis=(0, 2))], axis=0))
        by_threshold = np.concatenate(means)
        return by_threshold.mean(axis=1), by_threshold[:, 0]


def check_labels(model_labels: Sequence[str], dataset_labels: Sequence[str]) -> None:
    if not set(model_labels) & set(dataset_labels):
        raise InputError(
            f"The model finds {', '.join(model_labels[:10])}, but the dataset labels "
            f"{', '.join(dataset_labels[:10])}. Classes are matched by name: rename them in the dataset, "
            "or train on it with rgbd-train fit."
        )


def check_pairs(detections: Sequence[Detections], truths: Sequence[Truth], labels: Sequence[str]) -> None:
    if len(detections) != len(truths):
        raise InputError(f"There are detections for {len(detections)} frames but labels for {len(truths)}.")
    for class_names in {found.class_names for found in detections}:
        check_labels(class_names, labels)


def evaluate(detections: Sequence[Detections], truths: Sequence[Truth], labels: Sequence[str]) -> Accuracy:
    """Score each frame's detections against its truth, whose class ids index `labels`.

    Classes are matched by name. One that the model does not know scores 0, and detections of one that
    the dataset does not label are left out. Ignored regions are COCO's crowds.
    """
    check_pairs(detections, truths, labels)
    matches = _match(detections, truths, labels)
    if not matches:
        raise InputError(NO_OBJECTS)
    once = np.ones((1, len(truths)), np.int64)
    table = np.concatenate([one.average_precision(once) for one in matches.values()])
    per_class = dict(zip(matches, table.mean(axis=1).tolist(), strict=True))
    return Accuracy(
        float(table.mean()),
        float(table[:, 0].mean()),
        per_class,
        len(truths),
        table.mean(axis=0),
        list(matches.values()),
    )


def _interval(value: float, samples: np.ndarray) -> Interval:
    return Interval(value, *np.percentile(samples, [2.5, 97.5]).tolist())


def _match(
    detections: Sequence[Detections], truths: Sequence[Truth], labels: Sequence[str]
) -> dict[str, _Matches]:
    label_ids = {label: class_id for class_id, label in enumerate(labels)}
    true_rows = [
        _annotation(frame, box, class_id, iscrowd=int(ignored))
        for frame, truth in enumerate(truths)
        for box, class_id, ignored in zip(truth.boxes.tolist(), truth.class_ids, truth.ignored, strict=True)
    ]
    found_rows = [
        _annotation(frame, box, label_ids[label], score=score)
        for frame, found in enumerate(detections)
        for box, label, score in zip(found.boxes.tolist(), found.labels, found.scores.tolist(), strict=True)
        if label in label_ids
    ]
    with redirect_stdout(io.StringIO()):  # pycocotools prints its progress
        matcher = COCOeval(_index(true_rows), _index(found_rows), "bbox")
        matcher.params.imgIds, matcher.params.catIds = list(range(len(truths))), list(range(len(labels)))
        matcher.params.areaRng = matcher.params.areaRng[:1]
        matcher.evaluate()
    by_label: dict[str, list[Any]] = {}
    for result in filter(None, matcher.evalImgs):
        by_label.setdefault(labels[result["category_id"]], []).append(result)
    matches = {label: _gather(results, len(truths)) for label, results in by_label.items()}
    return {label: one for label, one in matches.items() if one.objects_per_frame.any()}


def _annotation(frame: int, box: list[float], class_id: int, **more: float) -> dict[str, Any]:
    width, height = box[2] - box[0], box[3] - box[1]
    bbox = [box[0], box[1], width, height]
    return {"image_id": frame, "category_id": int(class_id), "bbox": bbox, "area": width * height, **more}


def _index(annotations: list[dict[str, Any]]) -> COCO:
    for number, annotation in enumerate(annotations, 1):  # pycocotools reads id 0 as "no match"
        annotation["id"] = number
    coco: Any = COCO()
    coco.dataset = {"annotations": annotations, "categories": []}
    coco.createIndex()
    return coco


def _gather(results: list[Any], frame_count: int) -> _Matches:
    objects = np.zeros(frame_count, np.int64)
    for result in results:
        objects[result["image_id"]] = np.count_nonzero(result["gtIgnore"] == 0)
    order = np.argsort(-np.concatenate([result["dtScores"] for result in results]), kind="stable")
    frames = np.concatenate([np.full(len(result["dtScores"]), result["image_id"]) for result in results])
    matched, ignored = (
        np.concatenate([result[key] > 0 for result in results], axis=1)[:, order]
        for key in ("dtMatches", "dtIgnore")
    )
    return _Matches(frames[order], matched & ~ignored, ignored, objects)
