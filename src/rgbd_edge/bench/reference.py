"""Comparing a model with its reference: in tensors, in final boxes and in AP."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from rgbd_edge.bench.accuracy import Accuracy, Interval
from rgbd_edge.bench.scoring import accuracy_on
from rgbd_edge.core.backend import Backend
from rgbd_edge.core.boxes import box_iou
from rgbd_edge.core.detections import Detections
from rgbd_edge.core.frame import Frame
from rgbd_edge.core.model_files import is_checkpoint
from rgbd_edge.core.parity import compare_backends
from rgbd_edge.core.spec import Precision
from rgbd_edge.datasets.dataset import Dataset
from rgbd_edge.runtime.backends import open_backend, pytorch
from rgbd_edge.runtime.detector import DEFAULT_THRESHOLD, Detector

MAX_AP_LOSS: dict[Precision, float] = {"fp32": 0.001, "fp16": 0.005, "int8": 0.01}
_MATCH_IOU = 0.5
_MAX_UNMATCHED_SHARE = 0.1


@dataclass(frozen=True)
class Comparison:
    """Tensor errors are those of `core.parity`. `ap_change` is the model's AP minus the reference's."""

    reference: str
    precision: Precision
    frames: int
    box_error_px: float
    mean_iou: float
    score_error: float
    score_drift: float
    worst_frames: list[str]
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
    scored: tuple[Dataset, Accuracy] | None = None,
) -> Comparison:
    """`scored` is a dataset and the model's accuracy on it."""
    parity = compare_backends(reference, model, frames)
    faults = [] if parity.passed else [parity.explain()]
    boxes, matched = _match_boxes(model, reference, frames)
    if boxes - matched > max(1, _MAX_UNMATCHED_SHARE * boxes):
        faults.append(f"only {matched} of {boxes} boxes are found by both")
    reference_ap = ap_change = None
    if scored is not None:
        dataset, accuracy = scored
        expected = accuracy_on(reference, dataset)
        reference_ap, ap_change = expected.ap, accuracy.gain_over(expected)
        limit = MAX_AP_LOSS[parity.precision]
        # On a few frames, one box can move AP by more than the limit; the interval tells loss from luck.
        if ap_change.value < -limit and ap_change.high < 0:
            faults.append(f"AP falls by {-ap_change.value:.3f} (limit {limit})")
    total = parity.total
    return Comparison(
        reference=name,
        precision=parity.precision,
        frames=len(frames),
        box_error_px=total.box_error_px,
        mean_iou=total.mean_iou,
        score_error=total.score_error,
        score_drift=total.score_drift,
        worst_frames=[frame for frame, _ in parity.worst_frames()],
        boxes=boxes,
        matched_boxes=matched,
        reference_ap=reference_ap,
        ap_change=ap_change,
        passed=not faults,
        faults=faults,
    )


def _match_boxes(model: Backend, reference: Backend, frames: Sequence[Frame]) -> tuple[int, int]:
    """How many boxes either side reports by default, and how many of them the other side has too."""
    # The counterpart may score lower, or a box just at the threshold would count as lost.
    detectors = [Detector(backend, threshold=DEFAULT_THRESHOLD / 2) for backend in (model, reference)]
    matches = []
    for frame in frames:
        first, second = (detector(frame) for detector in detectors)
        matches += _has_counterpart(first, second) + _has_counterpart(second, first)
    return len(matches), sum(matches)


def _has_counterpart(own: Detections, other: Detections) -> list[bool]:
    own = own[own.scores >= DEFAULT_THRESHOLD]
    overlaps = box_iou(own.boxes, other.boxes) * (own.class_ids[:, None] == other.class_ids)
    return (overlaps >= _MATCH_IOU).any(axis=1).tolist()
