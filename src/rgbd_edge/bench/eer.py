"""Equal error rate and F-score, by the protocol of Spinello and Arras (2012)."""

from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np

from rgbd_edge.bench.accuracy import check_pairs
from rgbd_edge.bench.curve import Envelope, envelope, overlapping, precision_recall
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
    curve = precision_recall(detections, truths, labels, OVER_IOU, overlapping(OVER_IOU))
    if not curve.objects:
        raise InputError(
            "These frames hold no labelled object, so they have no recall. Choose another split."
        )
    eer = None
    # Precision equals recall where there are as many detections as objects.
    if curve.claimed.max(initial=0) >= curve.objects:
        eer = float(np.interp(curve.objects, np.r_[0, curve.claimed], np.r_[0, curve.recall]))
    f_score = float((2 * curve.found / (curve.claimed + curve.objects)).max(initial=0))
    best = envelope(curve.found, curve.claimed, curve.objects)
    return EqualError(eer, f_score, curve.precision, curve.recall, curve.scores, best)
