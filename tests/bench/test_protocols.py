import numpy as np
import pytest

from rgbd_edge.bench.accuracy import Envelope
from rgbd_edge.bench.protocols import PROTOCOLS, evaluate_eer
from rgbd_edge.core.detections import Detections, Truth

A, B, C, NOWHERE = ([x, 0, x + 10, 10] for x in (0, 20, 40, 90))


def score(found, objects, difficult=(), protocol="voc"):
    count, boxes = len(found), np.array([*objects, *difficult], np.float32)
    corners = np.array(found, np.float32).reshape(-1, 4)
    detections = Detections(
        corners, 1 - np.arange(count) / 10, np.zeros(count, int), np.zeros((count, 3)), ("a",)
    )
    truth = Truth(boxes, np.zeros(len(boxes), int), np.arange(len(boxes)) >= len(objects))
    return PROTOCOLS[protocol].score([detections], [truth], ["a"])


def test_both_averages_of_a_curve_worked_by_hand():
    result = score([A, A, NOWHERE, B], [A, B, C])
    assert result.figures == pytest.approx({"ap": (1 + 0.5) / 3, "ap11": (4 * 1 + 3 * 0.5) / 11})
    assert score([], [A]).figures == {"ap": 0, "ap11": 0}


@pytest.mark.parametrize("protocol", ["voc", "coco", "eer"])
def test_curves_hold_the_corners(protocol):
    (curve,) = score([A, A, NOWHERE, B, NOWHERE], [A, B, C], protocol=protocol).curves.values()
    assert (curve.recall, curve.precision) == ([1 / 3, 2 / 3], [1, 0.5])


def test_difficult_objects_count_neither_way():
    assert score([B, B, A], [A], difficult=[B, C]).figures == {"ap": 1, "ap11": 1}


def test_half_overlap_is_enough_and_a_second_box_tries_no_other_object():
    assert score([[0, 0, 10, 5]], [A]).figures["ap"] == 1
    assert score([A, A], [A, [1, 0, 11, 10]]).figures["ap"] == 0.5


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
    assert got.figures == {"eer": eer, "f_score": pytest.approx(f_score)}


@pytest.mark.parametrize("lefts", [[0, 200, 600], [0, 600, 200]])
def test_the_order_of_equal_scores_does_not_matter(lefts):
    got = result(lefts, [0.9, 0.5, 0.5])
    assert (got.figures["eer"], got.curves["all classes"]) == (0.75, Envelope([0.5, 1], [1, 2 / 3]))
