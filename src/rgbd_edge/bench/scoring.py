"""Running a model over a dataset."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

from rgbd_edge.bench.accuracy import Accuracy, Interval, check_labels, evaluate
from rgbd_edge.bench.degradation import GRID, detect_damaged
from rgbd_edge.bench.protocols import Protocol, Result
from rgbd_edge.core.backend import Backend
from rgbd_edge.core.boxes import EVALUATION_THRESHOLD
from rgbd_edge.core.damage import without_sensor
from rgbd_edge.core.detections import Detections, Truth
from rgbd_edge.datasets.dataset import Dataset
from rgbd_edge.runtime.detector import Detector

_log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Scores:
    """A model's accuracy on a split, in 0..1."""

    frames: int
    ap: Interval
    ap50: Interval
    per_class: dict[str, float]
    ap_without_color: float
    ap_without_depth: float


def accuracy_on(
    backend: Backend, dataset: Dataset, blank: Literal["color", "depth"] | None = None
) -> Accuracy:
    """COCO AP over the split, through the same code as a live frame. `blank` names a failed sensor."""
    return evaluate(*detect_on(backend, dataset, blank), dataset.labels)


def detect_on(
    backend: Backend, dataset: Dataset, blank: Literal["color", "depth"] | None = None
) -> tuple[list[Detections], list[Truth]]:
    check_labels(backend.spec.labels, dataset.labels)
    detector = Detector(backend, threshold=EVALUATION_THRESHOLD)
    detections: list[Detections] = []
    truths = []
    for index in range(len(dataset)):
        sample = dataset[index]
        detections.append(detector(without_sensor(sample.frame, blank) if blank else sample.frame))
        truths.append(sample.truth)
    return detections, truths


def score_grid(backends: Sequence[Backend], dataset: Dataset, protocol: Protocol) -> list[dict[str, Result]]:
    """Each model's result under every condition of the degradation grid."""
    _log.info("Detecting on %d frames under %d conditions.", len(dataset), len(GRID))
    detectors = [Detector(backend, threshold=EVALUATION_THRESHOLD) for backend in backends]
    found, truths = detect_damaged(detectors, dataset)
    return [{name: protocol.score(one[name], truths, dataset.labels) for name in GRID} for one in found]


def score(backend: Backend, dataset: Dataset, accuracy: Accuracy) -> Scores:
    """Add intervals, and the runs with each sensor blanked, to the `accuracy` with both."""
    spec = backend.spec
    if unknown := [label for label in accuracy.per_class if label not in spec.labels]:
        _log.warning("The model has no class %s, so each counts as AP 0.", ", ".join(map(repr, unknown)))
    return Scores(
        accuracy.frames,
        *accuracy.intervals(),
        per_class=accuracy.per_class,
        ap_without_color=(accuracy_on(backend, dataset, "color") if spec.uses_color else accuracy).ap,
        ap_without_depth=(accuracy_on(backend, dataset, "depth") if spec.uses_depth else accuracy).ap,
    )
