from dataclasses import replace

import numpy as np
import pytest
from toy_model import toy_sample

from rgbd_edge import Detections, Frame
from rgbd_edge.runtime.outputs.drawing import annotate, captions

SAMPLE = toy_sample(10)
FOUND = Detections(SAMPLE.truth.boxes, np.array([0.9]), np.array([0]), np.ones((1, 3)), ("tasse à café",))


@pytest.mark.parametrize(
    "frame", [SAMPLE.frame, Frame(depth=SAMPLE.frame.depth), Frame(depth=np.zeros((128, 128), np.float32))]
)
def test_the_box_is_drawn_on_a_copy(frame):
    changed = (annotate(frame, FOUND) != annotate(frame, FOUND[:0])).any(axis=2)
    assert changed[80, 64] and changed[95, 80] and not changed[80, 80]


def test_a_caption_has_the_id_and_the_distance_where_they_are_known():
    positions = np.array([[3, 4, 0], [np.nan] * 3])
    found = replace(FOUND[[0, 0]], positions=positions, track_ids=np.array([7, 0]))
    assert captions(found) == ["#7 tasse à café 0.90 5.00 m", "tasse à café 0.90"]
