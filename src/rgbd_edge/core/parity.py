"""Whether a model gives the detections of its reference: in tensors, in final boxes and in AP.

The export, the engine check and the bench all decide by this module, so a file gets one answer from all.
"""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple

import numpy as np

from rgbd_edge.core.backend import Backend, Tensors
from rgbd_edge.core.boxes import box_iou, select
from rgbd_edge.core.candidates import SCORE_ROUNDING, TOLERANCES, Errors, compare_outputs, describe_errors
from rgbd_edge.core.detections import Detections
from rgbd_edge.core.errors import ParityError, printable
from rgbd_edge.core.frame import Frame
from rgbd_edge.core.resize import InputWriter
from rgbd_edge.core.spec import DEFAULT_THRESHOLD, ModelSpec, Precision

COUNTERPART_THRESHOLD = DEFAULT_THRESHOLD / 2  # or a box just at the threshold would count as lost
MATCH_IOU = 0.5
_MAX_UNMATCHED_SHARE = 0.1
_WORST_FRAMES = 3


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
        return describe_errors(self.box_error_px, self.mean_iou, self.score_error, self.score_drift)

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


class Prediction(NamedTuple):
    """What a model made of a frame: its graph's outputs, and the boxes selected from them."""

    name: str
    outputs: Tensors
    detections: Detections


class ComparedFrame(NamedTuple):
    """The errors of a frame's candidates, and the final boxes of the reference and of the model.

    `last_score` is that of the K-th candidate. Boxes that tie with it may be in one top K and not the other.
    """

    name: str
    errors: Errors
    expected: Detections = Detections.empty()
    found: Detections = Detections.empty()
    last_score: float = 0.0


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
    frames, threshold = list(frames), compared_from(reference.spec)
    pairs = zip(*(predict(side, frames, threshold / 2) for side in (reference, model)), strict=True)
    compared = [compare_predictions(expected, found, precision) for expected, found in pairs]
    parity = conclude(name, precision, compared, threshold=threshold)
    if model.spec.nms_iou != reference.spec.nms_iou:  # which shows only on frames where objects overlap
        return parity.with_fault(f"nms_iou is {model.spec.nms_iou}, not {reference.spec.nms_iou}")
    return parity


def compared_from(spec: ModelSpec) -> float:
    """The score from which a model's final boxes need a counterpart."""
    return min(spec.threshold, DEFAULT_THRESHOLD)


def compare_predictions(expected: Prediction, found: Prediction, precision: Precision) -> ComparedFrame:
    errors = compare_outputs(expected.outputs, found.outputs, precision)
    last_score = max(float(side.outputs["scores"].min(initial=1)) for side in (expected, found))
    return ComparedFrame(expected.name, errors, expected.detections, found.detections, last_score)


def conclude(
    name: str,
    precision: Precision,
    frames: Sequence[ComparedFrame],
    least_owed: float | None = None,
    threshold: float = DEFAULT_THRESHOLD,
) -> Parity:
    """Hold the frames to the limits. The model's boxes need a counterpart from `least_owed` on, if given."""
    total = sum((frame.errors for frame in frames), Errors())
    faults = [fault for share, fault in total.shares_of_limits(precision) if share > 1]
    if not (faults or total.compared):
        faults.append("there is no candidate with a score and a box to compare")
    paired = [_pair_boxes(one, precision, threshold, least_owed or threshold) for one in frames]
    counts = np.array(paired, int).reshape(-1, 2)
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
        worst_frames=[_worst_frame(row, frames[row], threshold) for row in worst],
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


def _pair_boxes(
    frame: ComparedFrame, precision: Precision, threshold: float, least_owed: float
) -> tuple[int, int]:
    """How many pairs the final boxes make, and how many are left over. A box is in one pair at most."""
    expected, found = (side[side.scores >= threshold / 2] for side in (frame.expected, frame.found))
    owed = expected.scores >= threshold, found.scores >= least_owed
    overlaps = overlaps_by_label(expected, found)
    rows, columns = np.nonzero((overlaps >= MATCH_IOU) & (owed[0][:, None] | owed[1]))
    # Two boxes that both need a counterpart go first, so that a weak twin takes the place of neither.
    ranks = overlaps[rows, columns] + (owed[0][rows] & owed[1][columns])
    left, pairs = (np.ones(len(expected), bool), np.ones(len(found), bool)), 0
    for best in np.argsort(-ranks, kind="stable"):
        if left[0][rows[best]] and left[1][columns[best]]:
            left[0][rows[best]] = left[1][columns[best]] = False
            pairs += 1
    # Where scores tie, noise decides which box suppresses its neighbor, and which is last in the top K.
    tie = min(2 * frame.errors.score_error, TOLERANCES[precision].tie) + SCORE_ROUNDING
    tied = np.abs(expected.scores[rows] - found.scores[columns]) <= tie
    left[0][rows[tied]] = left[1][columns[tied]] = False
    clear = (
        side.scores > frame.last_score + tie * bool(frame.last_score >= threshold / 2)
        for side in (expected, found)
    )
    return pairs, sum(int((a & b & c).sum()) for a, b, c in zip(left, owed, clear, strict=True))


def _worst_frame(index: int, frame: ComparedFrame, threshold: float) -> WorstFrame:
    shown = (side[side.scores >= threshold] for side in (frame.expected, frame.found))
    reference, model = (list(map(Box, one.labels, one.scores.tolist(), one.boxes.tolist())) for one in shown)
    return WorstFrame(index, frame.name, str(frame.errors), reference, model)
