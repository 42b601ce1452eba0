"""Running models over a dataset, with both sensors, with one blanked, and as they fail by degrees."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from rgbd_edge.bench.accuracy import Accuracy, check_labels, evaluate
from rgbd_edge.core.backend import Backend
from rgbd_edge.core.boxes import EVALUATION_THRESHOLD
from rgbd_edge.core.damage import Damage
from rgbd_edge.core.detections import Detections, LabelledFrame, Truth
from rgbd_edge.core.errors import InputError
from rgbd_edge.core.frame import Frame
from rgbd_edge.core.progress import OnProgress, counted
from rgbd_edge.datasets.dataset import Dataset
from rgbd_edge.runtime.detector import Detector

CLEAN = "clean"
SHARES = (0.0, 0.25, 0.5, 1.0)
STEPS = (0.25, 0.5, 0.75)


def missing(color: float, depth: float) -> str:
    parts = [f"{share:.0%} no {sensor}" for sensor, share in (("color", color), ("depth", depth)) if share]
    return ", ".join(parts) or CLEAN


BLANKED = {CLEAN: Damage(), missing(1, 0): Damage(no_color=1), missing(0, 1): Damage(no_depth=1)}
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
    on_progress: OnProgress | None = None,
) -> tuple[list[dict[str, list[Detections]]], list[Truth]]:
    """Each detector's detections by condition, and the truths. All detectors see the very same frames."""
    found: list[dict[str, list[Detections]]] = [{name: [] for name in conditions} for _ in detectors]
    truths = []
    for index in counted(range(len(dataset)), "scoring", on_progress):
        sample = dataset[index]
        truths.append(sample.truth)
        for name, damage in conditions.items():
            # One seed a frame, so that a larger share grows the patches of a smaller one.
            frame = damage.apply(sample.frame, np.random.default_rng([0, index]))
            for detector, by_condition in zip(detectors, found, strict=True):
                by_condition[name].append(detector(frame))
    return found, truths


def accuracy_on(backend: Backend, dataset: Dataset, on_progress: OnProgress | None = None) -> Accuracy:
    """COCO AP over the split, through the same code as a live frame."""
    detector = Detector(backend, threshold=EVALUATION_THRESHOLD)
    (found,), truths = detect_damaged([detector], dataset, {CLEAN: Damage()}, on_progress=on_progress)
    return evaluate(found[CLEAN], truths, dataset.labels)


@dataclass(frozen=True, eq=False)
class SomeClasses:
    """A dataset as if only `labels` had been labelled in it."""

    whole: Dataset
    labels: tuple[str, ...]

    def __len__(self) -> int:
        return len(self.whole)

    def __getitem__(self, index: int) -> LabelledFrame:
        sample = self.whole[index]
        return LabelledFrame(sample.frame, with_classes(sample.truth, self.whole.labels, self.labels))


def with_classes(truth: Truth, labels: Sequence[str], kept: Sequence[str]) -> Truth:
    """Only the objects of the `kept` classes, with ids that index those."""
    ids = np.array(
        [kept.index(label) if label in kept else -1 for label in map(labels.__getitem__, truth.class_ids)],
        np.int64,
    )
    return replace(
        truth, boxes=truth.boxes[ids >= 0], class_ids=ids[ids >= 0], ignored=truth.ignored[ids >= 0]
    )


def classes_to_score(
    labels: Sequence[str], asked: Sequence[str] | None, known: Sequence[Sequence[str]] = ()
) -> tuple[str, ...]:
    """Those of a dataset's `labels` that were asked for, and that each model knows, so that all compare."""
    if absent := [label for label in asked or () if label not in labels]:
        raise InputError(
            f"`classes` names {absent[0]!r}, which the dataset does not label. "
            f"Choose from: {', '.join(labels)}."
        )
    for model_labels in known:
        check_labels(model_labels, labels)
    shared = tuple(label for label in labels if all(label in one for one in (asked or labels, *known)))
    if not shared:
        raise InputError("These models have no class of the dataset in common. Bench each of them alone.")
    return shared
