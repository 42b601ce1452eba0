"""The accuracy that a lowered graph loses against its FP32 original, on frames unseen by calibration."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from rgbd_edge.bench.accuracy import evaluate
from rgbd_edge.core.backend import Backend, Tensors
from rgbd_edge.core.boxes import EVALUATION_THRESHOLD, select
from rgbd_edge.core.damage import without_sensor
from rgbd_edge.core.detections import Detections, Truth
from rgbd_edge.core.frame import Frame
from rgbd_edge.core.parity import Parity, compare_outputs
from rgbd_edge.core.resize import InputWriter, Placement
from rgbd_edge.runtime.detector import DEFAULT_THRESHOLD

Run = list[tuple[Tensors, Placement]]
_LEAST_OBJECTS = 10  # with fewer, one box is worth over 10 points
# IoU 0.5 to 0.85. Beyond that, a choice between two equally good boxes would count as a miss.
_UNLABELLED_THRESHOLDS = slice(8)


@dataclass(frozen=True)
class Verdict:
    """`drops_points` is the AP lost in each condition that has enough objects to tell."""

    parity: Parity
    drops_points: dict[str, float]

    def holds(self, max_drop_points: float) -> bool:
        return self.parity.passed and all(drop <= max_drop_points for drop in self.drops_points.values())

    def __str__(self) -> str:
        drops = ", ".join(f"{drop:.2f} {condition}" for condition, drop in self.drops_points.items())
        lost = f"AP points lost: {drops}" if drops else "too few objects in these frames to measure AP"
        return lost if self.parity.passed else f"{lost}; {self.parity.explain()}"


class Judge:
    """Runs the original once. Without `truths`, its confident detections stand in for labels."""

    def __init__(
        self,
        original: Backend,
        frames: Sequence[Frame],
        truths: Sequence[Truth] | None = None,
        labels: tuple[str, ...] = (),
    ) -> None:
        self._spec = spec = original.spec
        self._frames = {"with every sensor": frames}
        if spec.inputs == "both":
            self._frames["without color"] = [without_sensor(frame, "color") for frame in frames]
            self._frames["without depth"] = [without_sensor(frame, "depth") for frame in frames]
        self.labelled = truths is not None and bool(set(labels) & set(spec.labels))
        self._labels = labels if self.labelled else spec.labels
        self._runs = {condition: _run(original, frames) for condition, frames in self._frames.items()}
        self._expected: dict[str, tuple[Sequence[Truth], float]] = {}
        for condition, run in self._runs.items():
            truth = truths if truths and self.labelled else [_as_truth(found) for found in self._select(run)]
            if sum(np.count_nonzero(~one.ignored) for one in truth) >= _LEAST_OBJECTS:
                self._expected[condition] = truth, self._ap(run, truth)

    def __call__(self, candidate: Backend) -> Verdict:
        precision, agreements, drops_points = candidate.spec.precision, [], {}
        for condition, frames in self._frames.items():
            run = _run(candidate, frames)
            for frame, (expected, _), (outputs, _) in zip(frames, self._runs[condition], run, strict=True):
                agreements.append(
                    (f"{frame.name} {condition}", compare_outputs(expected, outputs, precision))
                )
            if condition in self._expected:
                truth, expected_ap = self._expected[condition]
                drops_points[condition] = 100 * (expected_ap - self._ap(run, truth))
        return Verdict(Parity(precision, agreements), drops_points)

    def _select(self, run: Run) -> list[Detections]:
        return [select(outputs, placement, self._spec, EVALUATION_THRESHOLD) for outputs, placement in run]

    def _ap(self, run: Run, truths: Sequence[Truth]) -> float:
        accuracy = evaluate(self._select(run), truths, self._labels)
        return accuracy.ap if self.labelled else float(accuracy.by_threshold[_UNLABELLED_THRESHOLDS].mean())


def _run(backend: Backend, frames: Sequence[Frame]) -> Run:
    writer, run = InputWriter(backend.spec, backend.inputs), []
    for frame in frames:
        placement = writer.write(frame)
        run.append(({name: output.copy() for name, output in backend.run().items()}, placement))
    return run  # type: ignore[return-value]


def _as_truth(found: Detections) -> Truth:
    """Detections near the threshold are ignore regions, since noise moves them to either side of it."""
    found = found[found.scores >= DEFAULT_THRESHOLD * 0.75]
    return Truth(found.boxes, found.class_ids, found.scores < DEFAULT_THRESHOLD * 1.25)
