"""Detecting on a dataset while its sensors fail by degrees."""

from collections.abc import Callable, Mapping, Sequence

import numpy as np

from rgbd_edge.core.damage import Damage
from rgbd_edge.core.detections import Detections, Truth
from rgbd_edge.core.frame import Frame
from rgbd_edge.datasets.dataset import Dataset

CLEAN = "clean"
SHARES = (0.0, 0.25, 0.5, 1.0)
STEPS = (0.25, 0.5, 0.75)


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
) -> tuple[list[dict[str, list[Detections]]], list[Truth]]:
    """Each detector's detections by condition, and the truths. All detectors see the very same frames."""
    found: list[dict[str, list[Detections]]] = [{name: [] for name in conditions} for _ in detectors]
    truths = []
    for index in range(len(dataset)):
        sample = dataset[index]
        truths.append(sample.truth)
        for name, damage in conditions.items():
            # One seed a frame, so that a larger share grows the patches of a smaller one.
            frame = damage.apply(sample.frame, np.random.default_rng([seed, index]))
            for detector, by_condition in zip(detectors, found, strict=True):
                by_condition[name].append(detector(frame))
    return found, truths
