"""A reference that is a file of rgbd-run's detections, for a board that cannot run the original."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from rgbd_edge.bench.accuracy import Accuracy, evaluate
from rgbd_edge.bench.reference import (
    COUNTERPART_THRESHOLD,
    MATCH_IOU,
    Comparison,
    conclude,
    overlaps_by_label,
)
from rgbd_edge.bench.saved import lowest_score, names_and_truths, parse_lines
from rgbd_edge.core.backend import Backend
from rgbd_edge.core.detections import Detections
from rgbd_edge.core.errors import InputError, printable
from rgbd_edge.core.files import read_text
from rgbd_edge.core.frame import Frame
from rgbd_edge.core.parity_old import TOLERANCES, Agreement, Parity
from rgbd_edge.core.resize import place
from rgbd_edge.datasets.dataset import Dataset
from rgbd_edge.runtime.detector import DEFAULT_THRESHOLD, Detector

SUFFIXES = (".jsonl", ".json", ".ndjson")
_WHOLE_CURVE_SCORE = 0.05  # a file whose scores reach this low was not cut by a threshold that costs AP


@dataclass(frozen=True)
class SavedReference:
    """`expected` belongs to `frames`. `accuracy` is None without labels, or if a threshold cut the file."""

    name: str
    frames: Sequence[Frame]
    expected: list[Detections]
    accuracy: Accuracy | None

    @classmethod
    def read(cls, path: Path, frames: Sequence[Frame], dataset: Dataset | None) -> "SavedReference":
        # A frame without a name, such as a simulated one, is known by its number.
        text = read_text(path)
        expected = parse_lines(
            path, text, [number if one.name is None else one.name for number, one in enumerate(frames)]
        )
        if not any(map(len, expected)):
            raise InputError(f"{path} has no box on these frames. Save it with --threshold 0.005.")
        accuracy = None
        if dataset is not None:
            names, truths = names_and_truths(dataset)
            detections = parse_lines(path, text, names)
            if lowest_score(detections) < _WHOLE_CURVE_SCORE:
                accuracy = evaluate(detections, truths, dataset.labels)
        return cls(path.name, frames, expected, accuracy)

    def compare(self, model: Backend, accuracy: Accuracy | None) -> Comparison:
        spec = model.spec
        # Where the reference is sure of nothing, its best guesses are compared.
        least = min(DEFAULT_THRESHOLD, 0.75 * max(float(one.scores.max(initial=0)) for one in self.expected))
        found = list(map(Detector(model, threshold=max(0, least / 2)), self.frames))
        agreements = []
        for number, (frame, theirs, ours) in enumerate(zip(self.frames, self.expected, found, strict=True)):
            scale = place(frame.size_px, spec.size_px, spec.resize).scale
            agreement = _agreement(theirs[theirs.scores >= least], ours, scale)
            agreements.append((printable(frame.name or f"frame {number}"), agreement))
        # What scores just over the file's threshold here may have scored just under it there.
        noise = min(TOLERANCES[spec.precision].score, DEFAULT_THRESHOLD - COUNTERPART_THRESHOLD)
        least_owed = max(DEFAULT_THRESHOLD, min(lowest_score(self.expected), DEFAULT_THRESHOLD) + noise)
        accuracies = (self.accuracy, accuracy) if self.accuracy and accuracy else None
        return conclude(
            self.name, Parity(spec.precision, agreements), self.expected, found, accuracies, least_owed
        )


def _agreement(theirs: Detections, ours: Detections, to_input: np.ndarray) -> Agreement:
    """Over the boxes that have a counterpart. The others are counted apart."""
    overlaps = overlaps_by_label(theirs, ours)
    rows = np.flatnonzero(overlaps.max(axis=1, initial=0) >= MATCH_IOU)
    if not len(rows):
        return Agreement()
    partners, scores = overlaps[rows].argmax(axis=1), theirs.scores[rows]
    score_errors = np.abs(scores - ours.scores[partners])
    return Agreement(
        compared=len(rows),
        box_error_px=float((np.abs(theirs.boxes[rows] - ours.boxes[partners]) * to_input).max()),
        score_error=float(score_errors.max()),
        score_sum=float(scores.sum()),
        score_error_sum=float(score_errors.sum()),
        weight_sum=float(scores.sum()),
        weighted_iou_sum=float(scores @ overlaps[rows, partners]),
    )
