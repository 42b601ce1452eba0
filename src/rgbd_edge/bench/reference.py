"""Comparing a model with its reference: in tensors, in final boxes and in AP."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from rgbd_edge.bench.accuracy import Accuracy, Interval
from rgbd_edge.core.backend import Backend
from rgbd_edge.core.boxes import box_iou
from rgbd_edge.core.detections import Detections
from rgbd_edge.core.errors import printable
from rgbd_edge.core.frame import Frame
from rgbd_edge.core.model_files import is_checkpoint
from rgbd_edge.core.parity_old import Agreement, Parity, compare_backends
from rgbd_edge.core.spec import Precision
from rgbd_edge.runtime.backends import open_backend, pytorch
from rgbd_edge.runtime.detector import DEFAULT_THRESHOLD, Detector

MAX_AP_LOSS: dict[Precision, float] = {"fp32": 0.001, "fp16": 0.005, "int8": 0.01}
COUNTERPART_THRESHOLD = DEFAULT_THRESHOLD / 2  # or a box just at the threshold would count as lost
MATCH_IOU = 0.5
_MAX_UNMATCHED_SHARE = 0.1


@dataclass(frozen=True)
class Box:
    label: str
    score: float
    box: list[float]


@dataclass(frozen=True)
class WorstFrame:
    """`index` counts the compared frames. The boxes are those at the default threshold."""

    index: int
    name: str
    agreement: str
    reference: list[Box]
    model: list[Box]


@dataclass(frozen=True)
class Comparison:
    """The errors are those of `core.parity`. `ap_change` is the model's AP minus the reference's."""

    reference: str
    precision: Precision
    frames: int
    box_error_px: float
    mean_iou: float
    score_error: float
    score_drift: float
    worst_frames: list[WorstFrame]
    boxes: int
    matched_boxes: int
    reference_ap: float | None
    ap_change: Interval | None
    passed: bool
    faults: list[str]


def open_reference(path: Path, size_px: tuple[int, int], threads: int | None) -> Backend:
    """A checkpoint is built for the model's input size, which its export may have changed."""
    if is_checkpoint(path):
        return pytorch.load(path, threads, size_px)
    return open_backend(path, "onnxruntime", threads)


def compare(
    model: Backend,
    reference: Backend,
    name: str,
    frames: Sequence[Frame],
    accuracies: tuple[Accuracy, Accuracy] | None = None,
) -> Comparison:
    """`accuracies` is the reference's and the model's, on one dataset."""
    parity = compare_backends(reference, model, frames)
    expected, found = (
        list(map(Detector(backend, threshold=COUNTERPART_THRESHOLD), frames))
        for backend in (reference, model)
    )
    return conclude(name, parity, expected, found, accuracies)


def conclude(
    name: str,
    parity: Parity,
    expected: Sequence[Detections],
    found: Sequence[Detections],
    accuracies: tuple[Accuracy, Accuracy] | None,
    least_owed: float = DEFAULT_THRESHOLD,
) -> Comparison:
    """`accuracies` has the reference's first. The model's boxes need a counterpart from `least_owed` on."""
    faults = [] if parity.passed else [parity.explain()]
    by_frame = [
        np.concatenate(
            [_has_counterpart(theirs, ours, DEFAULT_THRESHOLD), _has_counterpart(ours, theirs, least_owed)]
        )
        for theirs, ours in zip(expected, found, strict=True)
    ]
    boxes, matched = sum(map(len, by_frame)), sum(int(one.sum()) for one in by_frame)
    worst_rows = sorted(parity.worst_rows(len(found)), key=lambda row: -np.count_nonzero(~by_frame[row]))[:3]
    if boxes - matched > max(1, _MAX_UNMATCHED_SHARE * boxes):
        faults.append(
            f"only {matched} of {boxes} boxes are found by both, fewest in {parity.frames[worst_rows[0]][0]}"
        )
    reference_ap = ap_change = None
    if accuracies is not None:
        reference_ap, ap_change = accuracies[0].ap, accuracies[1].gain_over(accuracies[0])
        limit = MAX_AP_LOSS[parity.precision]
        # On a few frames, one box can move AP by more than the limit; the interval tells loss from luck.
        if ap_change.value < -limit and ap_change.high < 0:
            faults.append(f"AP falls by {-ap_change.value:.3f} (limit {limit})")
    total = parity.total
    return Comparison(
        reference=printable(name),
        precision=parity.precision,
        frames=len(found),
        box_error_px=total.box_error_px,
        mean_iou=total.mean_iou,
        score_error=total.score_error,
        score_drift=total.score_drift,
        worst_frames=[_worst(row, *parity.frames[row], expected[row], found[row]) for row in worst_rows],
        boxes=boxes,
        matched_boxes=matched,
        reference_ap=reference_ap,
        ap_change=ap_change,
        passed=not faults,
        faults=faults,
    )


def _has_counterpart(own: Detections, other: Detections, least_score: float) -> np.ndarray:
    return overlaps_by_label(own[own.scores >= least_score], other).max(axis=1, initial=0) >= MATCH_IOU


def overlaps_by_label(own: Detections, other: Detections) -> np.ndarray:
    return box_iou(own.boxes, other.boxes) * (
        np.array(own.labels, str)[:, None] == np.array(other.labels, str)
    )


def _worst(index: int, name: str, agreement: Agreement, *sides: Detections) -> WorstFrame:
    shown = (side[side.scores >= DEFAULT_THRESHOLD] for side in sides)
    reference, model = (list(map(Box, one.labels, one.scores.tolist(), one.boxes.tolist())) for one in shown)
    return WorstFrame(index, name, str(agreement), reference, model)
