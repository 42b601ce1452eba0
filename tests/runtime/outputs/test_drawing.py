from dataclasses import replace

import numpy as np
import pytest
from toy_model import toy_sample

from rgbd_edge import Detections, Frame
from rgbd_edge.core.boxes import shared_area
from rgbd_edge.runtime.outputs.drawing import annotate, captions, free_place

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


def test_with_a_mount_the_distance_is_along_the_floor():
    found = FOUND.replace(positions=np.array([[1.2, 0, 1.18]]), coordinate_frame="base_link")
    assert captions(found) == ["tasse à café 0.90 1.20 m"]


def test_a_zones_state_is_drawn():
    pictures = [annotate(SAMPLE.frame, FOUND, {"door": state}) for state in ("clear", "occupied", "unknown")]
    assert len({picture.tobytes() for picture in pictures}) == 3


def test_captions_cover_neither_each_other_nor_small_objects():
    boxes, tags = np.float32([(x, y, x + 14, y + 14) for x in (100, 120, 140) for y in (100, 118)]), []
    for box in boxes:
        if (place := free_place(box, (110, 14), (640, 480), boxes, tags)) is not None:
            tags.append(place)
    tags = np.array(tags)
    assert len(tags) >= 4 and np.count_nonzero(shared_area(tags, tags)) == len(tags)
    assert not shared_area(boxes, tags).any()
