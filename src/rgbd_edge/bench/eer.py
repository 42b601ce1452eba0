"""Equal error rate and F-score, by the protocol of Spinello and Arras (2012)."""

from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np

from rgbd_edge.bench.accuracy import check_pairs
from rgbd_edge.bench.curve import Envelope, envelope
from rgbd_edge.bench.matching import match
from rgbd_edge.core.detections import Detections, Truth
from rgbd_edge.core.errors import InputError

OVER_IOU = 0.6


@dataclass(frozen=True, eq=False)
class EqualError:
    """All in 0..1, and higher is better. The arrays have a point for each of `scores`, best first.

    Attributes:
        eer: Where precision equals recall. None if there are too few detections to get there.
        f_score: The best along the curve.
    """

    eer: float | None
    f_score: float
    precision: np.ndarray = field(repr=False)
    recall: np.ndarray = field(repr=False)
    scores: np.ndarray = field(repr=False)
    curve: Envelope = field(repr=False)


def evaluate_eer(
    detections: Sequence[Detections], truths: Sequence[Truth], labels: Sequence[str]
) -> EqualError:
    """All classes share one curve, as they share one threshold on the robot."""
    check_pairs(detections, truths, labels)
    matches = match(detections, truths, labels, np.array([OVER_IOU + 1e-9]))
    if not (objects := len(matches.objects)):
        raise InputError(
            "These frames hold no labelled object, so they have no recall. Choose another split."
        )
    # No threshold separates equal scores, so they make one point.
    counted = ~matches.ignored[0]
    negated, points, counts = np.unique(-matches.scores[counted], return_inverse=True, return_counts=True)
    found = np.bincount(points[matches.hits[0, counted]], minlength=len(counts)).cumsum()
    claimed, recall, eer = counts.cumsum(), found / objects, None
    # Precision equals recall where there are as many detections as objects.
    if claimed.max(initial=0) >= objects:
        eer = float(np.interp(objects, np.r_[0, claimed], np.r_[0, recall]))
    f_score = float((2 * found / (claimed + objects)).max(initial=0))
    return EqualError(eer, f_score, found / claimed, recall, -negated, envelope(found, claimed, objects))
