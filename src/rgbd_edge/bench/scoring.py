"""Running models over a dataset, with both sensors, with one blanked, and as they fail by degrees."""

from collections.abc import Callable, Mapping, Sequence
from typing import Literal

import numpy as np

from rgbd_edge.bench.accuracy import Accuracy, check_labels, evaluate
from rgbd_edge.bench.protocols import Protocol
from rgbd_edge.core.backend import Backend
from rgbd_edge.core.boxes import EVALUATION_THRESHOLD
from rgbd_edge.core.damage import Damage, without_sensor
from rgbd_edge.core.detections import Detections, Truth
from rgbd_edge.core.frame import Frame
from rgbd_edge.core.progress import OnProgress, counted
from rgbd_edge.datasets.dataset import Dataset
from rgbd_edge.runtime.detector import Detector

CLEAN = "clean"
SHARES = (0.0, 0.25, 0.5, 1.0)
STEPS = (0.25, 0.5, 0.75)
Sensor = Literal["color", "depth"]


def accuracy_on(
    backend: Backend, dataset: Dataset, blank: Sensor | None = None, on_progress: OnProgress | None = None
) -> Accuracy:
    """COCO AP over the split, through the same code as a live frame. `blank` names a failed sensor."""
    return evaluate(*detect_on(backend, dataset, blank, on_progress), dataset.labels)


def detect_on(
    backend: Backend, dataset: Dataset, blank: Sensor | None = None, on_progress: OnProgress | None = None
) -> tuple[list[Detections], list[Truth]]:
    check_labels(backend.spec.labels, dataset.labels)
    detector = Detector(backend, threshold=EVALUATION_THRESHOLD)
    detections, truths = [], []
    for index in counted(
        range(len(dataset)), f"scoring without {blank}" if blank else "scoring", on_progress
    ):
        sample = dataset[index]
        detections.append(detector(without_sensor(sample.frame, blank) if blank else sample.frame))
        truths.append(sample.truth)
    return detections, truths


def score_grid(
    backends: Sequence[Backend], dataset: Dataset, protocol: Protocol, on_progress: OnProgress | None = None
) -> list[dict[str, Accuracy]]:
    """Each model's accuracy under every condition of the degradation grid."""
    detectors = [Detector(backend, threshold=EVALUATION_THRESHOLD) for backend in backends]
    found, truths = detect_damaged(detectors, dataset, on_progress=on_progress)
    return [{name: protocol.score(one[name], truths, dataset.labels) for name in GRID} for one in found]


def missing(color: float, depth: float) -> str:
    parts = [f"{share:.0%} no {sensor}" for sensor, share in (("color", color), ("depth", depth)) if share]
    return ", ".join(parts) or CLEAN


GRID: dict[str, Damage] = {
    **{missing(color, depth): Damage(color, depth) for color in SHARES for depth in SHARES},
    **{
        f"{step:.0%} {kind}": Damage(**{kind: step})
        for kind in ("darkness", "glare", "misalignment")
        for step in STEPS
    },
}


def detect_damaged(
    detectors: Sequence[Callable[[Frame], Detections]],
    dataset: Dataset,
    conditions: Mapping[str, Damage] = GRID,
    seed: int = 0,
    on_progress: OnProgress | None = None,
) -> tuple[list[dict[str, list[Detections]]], list[Truth]]:
    """Each detector's detections by condition, and the truths. All detectors see the very same frames."""
    found: list[dict[str, list[Detections]]] = [{name: [] for name in conditions} for _ in detectors]
    truths = []
    for index in counted(range(len(dataset)), f"scoring {len(conditions)} conditions", on_progress):
        sample = dataset[index]
        truths.append(sample.truth)
        for name, damage in conditions.items():
            # One seed a frame, so that a larger share grows the patches of a smaller one.
            frame = damage.apply(sample.frame, np.random.default_rng([seed, index]))
            for detector, by_condition in zip(detectors, found, strict=True):
                by_condition[name].append(detector(frame))
    return found, truths
