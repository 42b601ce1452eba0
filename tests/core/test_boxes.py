import numpy as np
import pytest

from rgbd_edge.core.boxes import box_iou, select, suppress
from rgbd_edge.core.resize import place
from rgbd_edge.core.spec import ModelSpec

SPEC = ModelSpec(architecture="toy", labels=("cup", "can"), size_px=(100, 100))
PLACEMENT = place((200, 100), (100, 100), "letterbox")
BOXES = [[10, 30, 30, 50], [11, 30, 31, 50], [90, 60, 120, 90], [0, 0, 50, 20], [50, 30, 60, 40]]
OUTPUTS = {
    "boxes": np.array([BOXES], np.float32),
    "scores": np.array([[0.7, 0.6, 0.8, 0.9, 0.1]], np.float32),
    "class_ids": np.array([[0, 0, 1, 0, 0]], np.int32),
}


def test_iou_of_equal_partial_disjoint_and_empty_boxes():
    others = np.array([[0, 0, 10, 10], [5, 0, 15, 10], [20, 20, 30, 30], [3, 3, 3, 3]], np.float32)
    assert box_iou(others[:1], others)[0] == pytest.approx([1, 1 / 3, 0, 0])
    assert box_iou(others[3:], others[3:]) == 0


@pytest.mark.parametrize("count", [0, 1, 80])
def test_suppression_equals_the_greedy_rule_within_each_class(count):
    random = np.random.default_rng(count)
    corners = random.uniform(0, 30, (count, 2))
    boxes = np.hstack([corners, corners + random.uniform(20, 40, (count, 2))]).astype(np.float32)
    scores, class_ids = random.random(count, np.float32), random.integers(3, size=count)
    clashes = (box_iou(boxes, boxes) > 0.5) & (class_ids[:, None] == class_ids)
    expected = []
    for row in np.argsort(-scores):
        if not clashes[row, expected].any():
            expected.append(row)
    assert suppress(boxes, scores, class_ids, 0.5).tolist() == expected


def test_weak_repeated_and_padding_boxes_go_and_the_rest_are_clipped():
    found = select(OUTPUTS, PLACEMENT, SPEC, 0.4)
    assert found.boxes.tolist() == [[180, 70, 200, 100], [20, 10, 60, 50]]
    assert found.labels == ["can", "cup"]
    assert found[found.scores < 0.75].labels == found[1].labels == ["cup"]


def test_a_model_that_selects_its_own_boxes_is_not_suppressed():
    found = select(OUTPUTS, PLACEMENT, SPEC.replace(nms_iou=None), 0.4)
    assert found.scores == pytest.approx([0.8, 0.7, 0.6])


def test_nothing_found_keeps_the_shapes():
    found = select(OUTPUTS, PLACEMENT, SPEC, 0.95)
    assert (found.boxes.shape, found.positions.shape, found.labels) == ((0, 4), (0, 3), [])
