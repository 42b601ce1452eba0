import numpy as np
import pytest

from rgbd_edge.core.boxes import box_iou, suppress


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
