import numpy as np
import pytest

from rgbd_edge.bench.protocols import PROTOCOLS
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
