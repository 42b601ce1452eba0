import numpy as np
import pytest

from rgbd_edge.bench.eer import evaluate_eer
from rgbd_edge.core.detections import Detections, Truth


def boxes(lefts):
    return np.array([[left, 0, left + 100, 100] for left in lefts], np.float32).reshape(-1, 4)


def result(lefts, scores=None):
    """Objects stand at 0 and 200, and an occluded one at 400."""
    scores = np.array(scores or np.linspace(0.9, 0.1, len(lefts)))
    found = Detections(boxes(lefts), scores, np.zeros(len(lefts), int), np.zeros((len(lefts), 3)), ("a",))
    truth = Truth(boxes([0, 200, 400]), np.zeros(3, int), np.array([False, False, True]))
    return evaluate_eer([found], [truth], ["a"])


@pytest.mark.parametrize(
    ("lefts", "eer", "f_score"),
    [
        ([0, 200], 1, 1),
        ([400, 401, 0, 200], 1, 1),  # no penalty
        ([400, 0], None, 2 / 3),  # no reward
        ([0, 1, 200], 0.5, 0.8),  # an object is found once
        ([24, 226], 0.5, 2 / 3),  # IoU 0.61 and 0.59
        ([600, 800], 0, 0),
        ([], None, 0),
    ],
)
def test_figures_worked_out_by_hand(lefts, eer, f_score):
    got = result(lefts)
    assert (got.eer, got.f_score) == (eer, pytest.approx(f_score))


@pytest.mark.parametrize("lefts", [[0, 200, 600], [0, 600, 200]])
def test_the_order_of_equal_scores_does_not_matter(lefts):
    got = result(lefts, [0.9, 0.5, 0.5])
    assert (got.eer, got.recall.tolist(), got.precision.tolist()) == (0.75, [0.5, 1], [1, 2 / 3])
