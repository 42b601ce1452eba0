import numpy as np
import pytest

from rgbd_edge.core.detections import LabelledFrame, Truth
from rgbd_edge.core.frame import Frame
from rgbd_edge.train.paste import paste_group


def block(red, class_id, depth_m):
    color, depth = np.zeros((96, 128, 3), np.uint8), np.full((96, 128), 2, np.float32)
    color[30:60, 50:80, 0], depth[30:60, 50:80] = red, depth_m
    boxes = np.array([[50, 30, 80, 60]], np.float32)
    return LabelledFrame(Frame(color, depth), Truth(boxes, np.array([class_id]), np.zeros(1, bool)))


@pytest.mark.parametrize("seed", range(8))
def test_the_pasted_object_is_labelled_and_stands_in_front(seed):
    scene = block(100, 0, 1.0)
    color, depth = scene.frame.color, scene.frame.depth
    before_m = depth.copy()
    truth = paste_group(block(250, 1, 1.5), color, depth, scene.truth, np.random.default_rng(seed))
    assert truth.class_ids.tolist() == [0, 1]
    rows, columns = np.nonzero(color[..., 0] > 200)
    assert truth.boxes[1].tolist() == [columns.min(), rows.min(), columns.max() + 1, rows.max() + 1]
    assert np.mean(depth[rows, columns] <= before_m[rows, columns] + 1e-6) > 0.96


def test_what_depth_does_not_outline_is_not_pasted():
    scene = block(100, 0, 1.0)
    flat = block(250, 1, 2.0)
    truth = paste_group(flat, scene.frame.color, scene.frame.depth, scene.truth, np.random.default_rng(0))
    assert len(truth.boxes) == 1
    assert scene.frame.color.max() == 100
