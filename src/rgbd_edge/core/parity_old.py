"""Whether two graphs give the same top-K candidates, whatever their order and the threshold."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from rgbd_edge.core.backend import OUTPUT_NAMES, Backend, Tensors
from rgbd_edge.core.boxes import box_area, box_iou
from rgbd_edge.core.errors import ParityError, printable
from rgbd_edge.core.frame import Frame
from rgbd_edge.core.resize import InputWriter
from rgbd_edge.core.spec import Precision

_SAME_BOX_IOU = 0.8
_ROUNDING = 1e-6  # scores this close are a tie even where no noise was measured
_MARGIN_PX = np.array([-0.5, -0.5, 0.5, 0.5])  # lets boxes of no area overlap their twins


@dataclass(frozen=True)
class Tolerance:
    """What a precision may change.

    Attributes:
        strongest: How many of each side's best candidates need a counterpart. None means all.
        tie: The widest gap between scores that noise may turn into a swap at the edge of the top K.
        box_px: Largest error of any corner.
        score: Largest error of any score.
        mean_iou: Least overlap with the counterparts, weighted by score.
        score_drift: Summed score errors over summed scores, so that it also bites where all are low.
    """

    strongest: int | None
    tie: float
    box_px: float
    score: float
    mean_iou: float
    score_drift: float


TOLERANCES: dict[Precision, Tolerance] = {
    "fp32": Tolerance(None, tie=0.001, box_px=0.1, score=0.001, mean_iou=0.0, score_drift=0.01),
    "fp16": Tolerance(20, tie=0.005, box_px=math.inf, score=0.05, mean_iou=0.97, score_drift=0.03),
    "int8": Tolerance(20, tie=0.02, box_px=math.inf, score=0.4, mean_iou=0.9, score_drift=0.1),
}


@dataclass(frozen=True)
class Agreement:
    """Errors over one frame or many, in input pixels. `compared` counts the candidates of both sides."""

    compared: int = 0
    box_error_px: float = 0.0
    score_error: float = 0.0
    score_sum: float = 0.0
    score_error_sum: float = 0.0
    weight_sum: float = 0.0
    weighted_iou_sum: float = 0.0
    finite: bool = True

    @property
    def mean_iou(self) -> float:
        return self.weighted_iou_sum / self.weight_sum if self.weight_sum else 1.0

    @property
    def score_drift(self) -> float:
        return self.score_error_sum / self.score_sum if self.score_sum else 0.0

    def __add__(self, other: "Agreement") -> "Agreement":
        return Agreement(
            self.compared + other.compared,
            max(self.box_error_px, other.box_error_px),
            max(self.score_error, other.score_error),
            self.score_sum + other.score_sum,
            self.score_error_sum + other.score_error_sum,
            self.weight_sum + other.weight_sum,
            self.weighted_iou_sum + other.weighted_iou_sum,
            self.finite and other.finite,
        )

    def __str__(self) -> str:
        if not self.finite:
            return "NaN or infinite outputs"
        return (
            f"boxes within {self.box_error_px:.2g} px, mean IoU {self.mean_iou:.3f}, "
            f"scores within {self.score_error:.2g}, score drift {self.score_drift:.1%}"
        )


@dataclass(frozen=True)
class Parity:
    """The verdict over named frames."""

    precision: Precision
    frames: Sequence[tuple[str, Agreement]]

    @property
    def total(self) -> Agreement:
        return sum((agreement for _, agreement in self.frames), Agreement())

    @property
    def faults(self) -> list[str]:
        total = self.total
        if not total.finite:
            return ["outputs hold NaN or infinity"]
        faults = [fault for share, fault in self._shares_of_limits(total) if share > 1]
        return faults or (
            [] if total.compared else ["there is no candidate with a score and a box to compare"]
        )

    @property
    def passed(self) -> bool:
        return not self.faults

    def worst_rows(self, count: int = 3) -> list[int]:
        def badness(row: int) -> float:
            agreement = self.frames[row][1]
            return max(self._shares_of_limits(agreement))[0] if agreement.finite else math.inf

        return sorted(range(len(self.frames)), key=badness, reverse=True)[:count]

    def explain(self) -> str:
        """The faults, then a line for each of the worst frames."""
        worst = "".join("\n  {}: {}".format(*self.frames[row]) for row in self.worst_rows())
        return f"{'; '.join(self.faults)}. Worst frames:{worst}"

    def require(self, subject: str, remedy: str = "") -> None:
        """Raise unless it passed. `subject` opens the message, as in "model.onnx differs from PyTorch"."""
        if not self.passed:
            raise ParityError(f"{subject}: {self.explain()}\n{remedy}".rstrip())

    def _shares_of_limits(self, found: Agreement) -> list[tuple[float, str]]:
        limit = TOLERANCES[self.precision]
        return [
            (
                found.box_error_px / limit.box_px,
                f"boxes differ by {found.box_error_px:.3g} px (limit {limit.box_px})",
            ),
            (
                found.score_error / limit.score,
                f"scores differ by {found.score_error:.3g} (limit {limit.score})",
            ),
            (
                (1 - found.mean_iou) / (1 - limit.mean_iou),
                f"boxes overlap by {found.mean_iou:.3f} on average (least {limit.mean_iou})",
            ),
            (
                found.score_drift / limit.score_drift,
                f"scores drift by {found.score_drift:.1%} (limit {limit.score_drift:.0%})",
            ),
        ]


def compare_backends(
    reference: Backend, candidate: Backend, frames: Iterable[Frame], precision: Precision | None = None
) -> Parity:
    """Run both on each frame. The tolerance is that of the coarser one, unless `precision` names another."""
    if (reference.spec.size_px, reference.spec.labels) != (candidate.spec.size_px, candidate.spec.labels):
        raise ParityError(
            "A model and its reference need the same input size and labels. Give the file that the model "
            "was exported from."
        )
    precision = precision or max(
        reference.spec.precision, candidate.spec.precision, key=list(TOLERANCES).index
    )
    writers = [InputWriter(backend.spec, backend.inputs) for backend in (reference, candidate)]
    results = []
    for index, frame in enumerate(frames):
        for writer in writers:
            writer.write(frame)
        agreement = compare_outputs(reference.run(), candidate.run(), precision)
        results.append((printable(frame.name or f"frame {index}"), agreement))
    return Parity(precision, results)


def compare_outputs(reference: Tensors, candidate: Tensors, precision: Precision) -> Agreement:
    """Compare the outputs for one frame. Each side's candidates look for a counterpart on the other."""
    if not all(np.isfinite(side[name]).all() for side in (reference, candidate) for name in OUTPUT_NAMES):
        return Agreement(finite=False)
    count = min(reference["scores"].shape[1], candidate["scores"].shape[1])
    if not count:
        return Agreement()
    first, second = _best(reference, count), _best(candidate, count)
    return _seek(first, second, TOLERANCES[precision]) + _seek(second, first, TOLERANCES[precision])


class _Candidates(NamedTuple):
    boxes: np.ndarray
    scores: np.ndarray
    class_ids: np.ndarray


def _best(outputs: Tensors, count: int) -> _Candidates:
    order = np.argsort(-outputs["scores"][0], kind="stable")[:count]
    return _Candidates(*(outputs[name][0, order].astype(np.float64) for name in OUTPUT_NAMES))


def _seek(own: _Candidates, other: _Candidates, tolerance: Tolerance) -> Agreement:
    boxes, scores, class_ids = (values[: tolerance.strongest] for values in own)
    same_class = class_ids[:, None] == other.class_ids
    overlaps = box_iou(boxes + _MARGIN_PX, other.boxes + _MARGIN_PX) * same_class
    # Neighboring cells predict nearly the same box, and the score tells them apart.
    partners = (overlaps - np.abs(scores[:, None] - other.scores) + same_class).argmax(axis=1)
    rows = np.arange(len(scores))
    iou, score_errors = overlaps[rows, partners], np.abs(scores - other.scores[partners])
    box_errors_px = np.where(
        same_class[rows, partners], np.abs(boxes - other.boxes[partners]).max(axis=1), np.abs(boxes).max()
    )
    agrees = (iou >= _SAME_BOX_IOU) & (box_errors_px <= tolerance.box_px) & (score_errors <= tolerance.score)

    # A candidate may have dropped out of the other top K, but only if it lies as near the edge as the
    # measured noise reaches. A fixed margin would excuse all of a model whose scores are all low.
    tie = min(3 * score_errors[agrees].max(initial=0), tolerance.tie) + _ROUNDING
    counts = agrees | (scores > max(own.scores[-1], other.scores[-1]) + tie)
    # Rank by rank, scores differ by no more than the noise, whichever way the ties fell.
    score_errors = np.maximum(score_errors * counts, np.abs(scores - other.scores[rows]))
    weights = np.abs(scores) * counts
    return Agreement(
        compared=int(np.count_nonzero(counts & (scores > 0) & (box_area(boxes) > 0))),
        box_error_px=float(box_errors_px[counts].max(initial=0)),
        score_error=float(score_errors.max()),
        score_sum=float(np.abs(scores).sum()),
        score_error_sum=float(score_errors.sum()),
        weight_sum=float(weights.sum()),
        weighted_iou_sum=float(weights @ iou),
    )
