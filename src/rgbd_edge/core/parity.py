"""Whether a model gives the detections of its reference: in tensors, in final boxes and in AP.

The export, the engine check and the bench all decide by this module, so a file gets one answer from all.
"""

import math
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple

import numpy as np

from rgbd_edge.core.backend import OUTPUT_NAMES, Backend, Tensors
from rgbd_edge.core.boxes import DEFAULT_THRESHOLD, box_area, box_iou, select
from rgbd_edge.core.detections import Detections
from rgbd_edge.core.errors import ParityError, printable
from rgbd_edge.core.frame import Frame
from rgbd_edge.core.resize import InputWriter
from rgbd_edge.core.spec import Precision

COUNTERPART_THRESHOLD = DEFAULT_THRESHOLD / 2  # or a box just at the threshold would count as lost
MATCH_IOU = 0.5
_MAX_UNMATCHED_SHARE = 0.1
_SAME_BOX_IOU = 0.8
_ROUNDING = 1e-6  # scores this close are a tie even where no noise was measured
_MARGIN_PX = np.array([-0.5, -0.5, 0.5, 0.5])  # lets boxes of no area overlap their twins
_WORST_FRAMES = 3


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
class Interval:
    """A figure and its 95% bootstrap interval."""

    value: float
    low: float
    high: float

    @classmethod
    def exact(cls, value: float) -> "Interval":
        """A figure that is taken as it stands."""
        return cls(value, value, value)


def loses_ap(change: Interval, max_drop_points: float) -> bool:
    """The one rule for AP: it fell by more than the limit, and not by chance.

    On a few frames one box moves AP by more than any limit, and the interval tells loss from luck. The export
    picks the best of many tries, so it claims no such doubt and gives an exact change.
    """
    return -100 * change.value > max_drop_points and change.high < 0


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
            self.finite and other.finite,
        )

    def __str__(self) -> str:
        return _in_words(self) if self.finite else "NaN or infinite outputs"

    def shares_of_limits(self, precision: Precision) -> list[tuple[float, str]]:
        """Each error over its limit, so that above 1 is a fault, with the words for that fault."""
        limit = TOLERANCES[precision]
        box_px, score, iou, drift = self.box_error_px, self.score_error, self.mean_iou, self.score_drift
        if not self.finite:
            return [(math.inf, "outputs hold NaN or infinity")]
        return [
            (box_px / limit.box_px, f"boxes differ by {box_px:.3g} px (limit {limit.box_px})"),
            (score / limit.score, f"scores differ by {score:.3g} (limit {limit.score})"),
            ((1 - iou) / (1 - limit.mean_iou), f"boxes overlap by {iou:.3f} (least {limit.mean_iou})"),
            (drift / limit.score_drift, f"scores drift by {drift:.1%} (limit {limit.score_drift:.0%})"),
        ]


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
class Parity:
    """The result of comparing a model with its reference. A bench report stores it as it is.

    Attributes:
        reference: What the model was compared with.
        precision: Whose limits apply.
        frames: How many frames were compared.
        box_error_px: The largest error of a candidate's corner, in input pixels.
        mean_iou: The candidates' overlap with their counterparts, weighted by score.
        score_error: The largest error of a score.
        score_drift: The summed errors of the scores, over the summed scores.
        worst_frames: Up to three, the worst first.
        boxes: The final boxes at the default threshold. One that both sides found counts once.
        matched_boxes: Those of them that both sides found.
        reference_ap: The reference's AP in 0..1, where AP was compared.
        ap_change: The model's AP minus the reference's.
        passed: Whether there are no faults.
        faults: Each limit that was broken, in words.
        ap_drops_points: The AP points lost with every sensor, without color and without depth, where the
            export measured them.
    """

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
    ap_drops_points: dict[str, float] = field(default_factory=dict)

    def __str__(self) -> str:
        return _in_words(self)

    def with_ap(
        self, reference_ap: float, change: Interval, condition: str = "", max_drop_points: float | None = None
    ) -> "Parity":
        """Add a comparison of AP. Of several, each under its `condition`, the first gives `ap_change`."""
        limit = TOLERANCES[self.precision].ap_drop_points if max_drop_points is None else max_drop_points
        drop = -100 * change.value
        result = self if self.ap_change else replace(self, reference_ap=reference_ap, ap_change=change)
        if condition:
            result = replace(result, ap_drops_points=self.ap_drops_points | {condition: drop})
        fault = f"AP falls by {drop:.2f} points {condition}".rstrip() + f" (limit {limit:g})"
        return result.with_fault(fault) if loses_ap(change, limit) else result

    def with_fault(self, fault: str) -> "Parity":
        return replace(self, passed=False, faults=[*self.faults, fault])

    def explain(self) -> str:
        """The faults, then a line for each of the worst frames."""
        worst = "".join(f"\n  {frame.name}: {frame.agreement}" for frame in self.worst_frames)
        return f"{'; '.join(self.faults)}. Worst frames:{worst}"

    def require(self, subject: str, remedy: str = "") -> None:
        """Raise unless it passed. `subject` opens the message, as in "model.onnx differs from PyTorch"."""
        if not self.passed:
            raise ParityError(f"{subject}: {self.explain()}\n{remedy}".rstrip())


def _in_words(found: Errors | Parity) -> str:
    return (
        f"boxes within {found.box_error_px:.2g} px, mean IoU {found.mean_iou:.3f}, "
        f"scores within {found.score_error:.2g}, score drift {found.score_drift:.1%}"
    )


class Prediction(NamedTuple):
    """What a model made of a frame: its graph's outputs, and the boxes selected from them."""

    name: str
    outputs: Tensors
    detections: Detections


class ComparedFrame(NamedTuple):
    """The errors of a frame's candidates, and the final boxes of the reference and of the model."""

    name: str
    errors: Errors
    expected: Detections = Detections.empty()
    found: Detections = Detections.empty()


def predict(
    backend: Backend, frames: Iterable[Frame], threshold: float = COUNTERPART_THRESHOLD
) -> Iterator[Prediction]:
    writer = InputWriter(backend.spec, backend.inputs)
    for index, frame in enumerate(frames):
        placement = writer.write(frame)
        outputs = {name: output.copy() for name, output in backend.run().items()}
        detections = select(outputs, placement, backend.spec, threshold)
        yield Prediction(printable(frame.name or f"frame {index}"), outputs, detections)


def compare_backends(
    reference: Backend,
    model: Backend,
    frames: Iterable[Frame],
    precision: Precision | None = None,
    name: str = "",
) -> Parity:
    """Run both on each frame. The limits are those of the coarser one, unless `precision` names others."""
    if (reference.spec.size_px, reference.spec.labels) != (model.spec.size_px, model.spec.labels):
        raise ParityError(
            "A model and its reference need the same input size and labels. Give the file that the model "
            "was exported from."
        )
    precision = precision or max(reference.spec.precision, model.spec.precision, key=list(TOLERANCES).index)
    frames = list(frames)
    pairs = zip(predict(reference, frames), predict(model, frames), strict=True)
    return conclude(name, precision, [compare_predictions(*pair, precision) for pair in pairs])


def compare_predictions(expected: Prediction, found: Prediction, precision: Precision) -> ComparedFrame:
    errors = compare_outputs(expected.outputs, found.outputs, precision)
    return ComparedFrame(expected.name, errors, expected.detections, found.detections)


def conclude(
    name: str, precision: Precision, frames: Sequence[ComparedFrame], least_owed: float = DEFAULT_THRESHOLD
) -> Parity:
    """Hold the frames to the limits. The model's boxes need a counterpart from the score `least_owed` on."""
    total = sum((frame.errors for frame in frames), Errors())
    faults = [fault for share, fault in total.shares_of_limits(precision) if share > 1]
    if not (faults or total.compared):
        faults.append("there is no candidate with a score and a box to compare")
    counts = np.array([_pair_boxes(one.expected, one.found, least_owed) for one in frames], int).reshape(
        -1, 2
    )
    matched, unmatched = counts.sum(axis=0).tolist()
    badness = [
        (counts[row, 1], max(one.errors.shares_of_limits(precision))[0]) for row, one in enumerate(frames)
    ]
    worst = sorted(range(len(frames)), key=badness.__getitem__, reverse=True)[:_WORST_FRAMES]
    if unmatched > max(1, _MAX_UNMATCHED_SHARE * (matched + unmatched)):
        faults.append(
            f"only {matched} of {matched + unmatched} boxes are found by both, "
            f"fewest in {frames[worst[0]].name}"
        )
    return Parity(
        reference=printable(name),
        precision=precision,
        frames=len(frames),
        box_error_px=total.box_error_px,
        mean_iou=total.mean_iou,
        score_error=total.score_error,
        score_drift=total.score_drift,
        worst_frames=[_worst_frame(row, frames[row]) for row in worst],
        boxes=matched + unmatched,
        matched_boxes=matched,
        reference_ap=None,
        ap_change=None,
        passed=not faults,
        faults=faults,
    )


def overlaps_by_label(own: Detections, other: Detections) -> np.ndarray:
    same_label = np.array(own.labels, str)[:, None] == np.array(other.labels, str)
    return box_iou(own.boxes, other.boxes) * same_label


def _pair_boxes(expected: Detections, found: Detections, least_owed: float) -> tuple[int, int]:
    """How many pairs the boxes make, and how many are left over. A box is in one pair at most."""
    expected, found = (
        side[side.scores >= min(COUNTERPART_THRESHOLD, least_owed)] for side in (expected, found)
    )
    owed = expected.scores >= DEFAULT_THRESHOLD, found.scores >= least_owed
    overlaps = overlaps_by_label(expected, found) * (owed[0][:, None] | owed[1])
    rows, columns = np.nonzero(overlaps >= MATCH_IOU)
    # Two boxes that both need a counterpart go first, so that a weak twin takes the place of neither.
    ranks = overlaps[rows, columns] + (owed[0][rows] & owed[1][columns])
    free, pairs = (np.ones(len(expected), bool), np.ones(len(found), bool)), 0
    for best in np.argsort(-ranks, kind="stable"):
        if free[0][rows[best]] and free[1][columns[best]]:
            free[0][rows[best]] = free[1][columns[best]] = False
            pairs += 1
    return pairs, int((owed[0] & free[0]).sum() + (owed[1] & free[1]).sum())


def _worst_frame(index: int, frame: ComparedFrame) -> WorstFrame:
    shown = (side[side.scores >= DEFAULT_THRESHOLD] for side in (frame.expected, frame.found))
    reference, model = (list(map(Box, one.labels, one.scores.tolist(), one.boxes.tolist())) for one in shown)
    return WorstFrame(index, frame.name, str(frame.errors), reference, model)


def compare_outputs(reference: Tensors, candidate: Tensors, precision: Precision) -> Errors:
    """Compare the outputs for one frame. Each side's candidates look for a counterpart on the other."""
    if not all(np.isfinite(side[name]).all() for side in (reference, candidate) for name in OUTPUT_NAMES):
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


def _best(outputs: Tensors, count: int) -> _Candidates:
    order = np.argsort(-outputs["scores"][0], kind="stable")[:count]
    return _Candidates(*(outputs[name][0, order].astype(np.float64) for name in OUTPUT_NAMES))


def _seek(own: _Candidates, other: _Candidates, tolerance: Tolerance) -> Errors:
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
    return Errors(
        compared=int(np.count_nonzero(counts & (scores > 0) & (box_area(boxes) > 0))),
        box_error_px=float(box_errors_px[counts].max(initial=0)),
        score_error=float(score_errors.max()),
        score_sum=float(np.abs(scores).sum()),
        score_error_sum=float(score_errors.sum()),
        weight_sum=float(weights.sum()),
        weighted_iou_sum=float(weights @ iou),
    )
