"""How far the top-K candidates of two graphs differ, whatever their order, and how far they may."""

import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from rgbd_edge.core.backend import OUTPUT_NAMES, Tensors
from rgbd_edge.core.boxes import box_area, box_iou
from rgbd_edge.core.spec import Precision

_SAME_BOX_IOU = 0.8
SCORE_ROUNDING = 1e-6  # scores this close are a tie even where no noise was measured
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
        ap_drop_points: Largest loss of AP, in hundredths.
    """

    strongest: int | None
    tie: float
    box_px: float
    score: float
    mean_iou: float
    score_drift: float
    ap_drop_points: float


TOLERANCES: dict[Precision, Tolerance] = {
    "fp32": Tolerance(None, 0.001, box_px=0.1, score=0.001, mean_iou=0, score_drift=0.01, ap_drop_points=0.1),
    "fp16": Tolerance(20, 0.005, math.inf, score=0.05, mean_iou=0.97, score_drift=0.03, ap_drop_points=0.5),
    "int8": Tolerance(20, 0.02, math.inf, score=0.4, mean_iou=0.9, score_drift=0.1, ap_drop_points=1.0),
}


@dataclass(frozen=True)
class Errors:
    """Of the candidates of one frame or many, in input pixels. `compared` counts those of both sides."""

    compared: int = 0
    box_error_px: float = 0.0
    score_error: float = 0.0
    score_sum: float = 0.0
    score_error_sum: float = 0.0
    weight_sum: float = 0.0
    weighted_iou_sum: float = 0.0
    share_error_sum: float = 0.0  # of `contributions`, weighted by score
    finite: bool = True

    @property
    def mean_iou(self) -> float:
        return self.weighted_iou_sum / self.weight_sum if self.weight_sum else 1.0

    @property
    def score_drift(self) -> float:
        return self.score_error_sum / self.score_sum if self.score_sum else 0.0

    def __add__(self, other: "Errors") -> "Errors":
        return Errors(
            self.compared + other.compared,
            max(self.box_error_px, other.box_error_px),
            max(self.score_error, other.score_error),
            self.score_sum + other.score_sum,
            self.score_error_sum + other.score_error_sum,
            self.weight_sum + other.weight_sum,
            self.weighted_iou_sum + other.weighted_iou_sum,
            self.share_error_sum + other.share_error_sum,
            self.finite and other.finite,
        )

    def __str__(self) -> str:
        if not self.finite:
            return "NaN or infinite outputs"
        return describe_errors(self.box_error_px, self.mean_iou, self.score_error, self.score_drift)

    def shares_of_limits(self, precision: Precision) -> list[tuple[float, str]]:
        """Each error over its limit, so that above 1 is a fault, with the words for that fault."""
        limit = TOLERANCES[precision]
        box_px, score, iou, drift = self.box_error_px, self.score_error, self.mean_iou, self.score_drift
        shares = self.share_error_sum / self.weight_sum if self.weight_sum else 0.0
        if not self.finite:
            return [(math.inf, "outputs hold NaN or infinity")]
        return [
            (box_px / limit.box_px, f"boxes differ by {box_px:.3g} px (limit {limit.box_px})"),
            (score / limit.score, f"scores differ by {score:.3g} (limit {limit.score})"),
            ((1 - iou) / (1 - limit.mean_iou), f"boxes overlap by {iou:.3f} (least {limit.mean_iou})"),
            (drift / limit.score_drift, f"scores drift by {drift:.1%} (limit {limit.score_drift:.0%})"),
            (shares / limit.score_drift, f"contributions differ by {shares:.3f} (limit {limit.score_drift})"),
        ]


def describe_errors(box_error_px: float, mean_iou: float, score_error: float, score_drift: float) -> str:
    return (
        f"boxes within {box_error_px:.2g} px, mean IoU {mean_iou:.3f}, "
        f"scores within {score_error:.2g}, score drift {score_drift:.1%}"
    )


def compare_outputs(reference: Tensors, candidate: Tensors, precision: Precision) -> Errors:
    """Compare the outputs for one frame. Each side's candidates look for a counterpart on the other."""
    if not all(np.isfinite(values).all() for side in (reference, candidate) for values in side.values()):
        return Errors(finite=False)
    count = min(reference["scores"].shape[1], candidate["scores"].shape[1])
    if not count:
        return Errors()
    first, second = _best(reference, count), _best(candidate, count)
    return _seek(first, second, TOLERANCES[precision]) + _seek(second, first, TOLERANCES[precision])


class _Candidates(NamedTuple):
    boxes: np.ndarray
    scores: np.ndarray
    class_ids: np.ndarray
    shares: np.ndarray


def _best(outputs: Tensors, count: int) -> _Candidates:
    order = np.argsort(-outputs["scores"][0], kind="stable")[:count]
    # A gated model's shares add up to 1, so a side that has lost them is far off.
    shares = outputs["contributions"][0, order] if "contributions" in outputs else np.zeros((count, 2))
    boxes, scores, class_ids = (outputs[name][0, order].astype(np.float64) for name in OUTPUT_NAMES)
    return _Candidates(boxes, scores, class_ids, shares)


def _seek(own: _Candidates, other: _Candidates, tolerance: Tolerance) -> Errors:
    boxes, scores, class_ids, shares = (values[: tolerance.strongest] for values in own)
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
    tie = min(3 * score_errors[agrees].max(initial=0), tolerance.tie) + SCORE_ROUNDING
    counts = agrees | (scores > max(own.scores[-1], other.scores[-1]) + tie)
    # Rank by rank, scores differ by no more than the noise, whichever way the ties fell.
    score_errors = np.maximum(score_errors * counts, np.abs(scores - other.scores[rows]))
    weights = np.abs(scores) * counts
    return Errors(
        compared=int(np.count_nonzero(counts & (scores > 0) & (box_area(boxes) > 0))),
        box_error_px=float(box_errors_px[counts].max(initial=0)),
        score_error=float(score_errors.max()),
        score_sum=float(np.abs(scores).sum()),
        score_error_sum=float(score_errors.sum()),
        weight_sum=float(weights.sum()),
        weighted_iou_sum=float(weights @ iou),
        share_error_sum=float(weights @ np.abs(shares - other.shares[partners]).max(axis=1)),
    )
