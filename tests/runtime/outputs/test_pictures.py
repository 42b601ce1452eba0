import cv2
import numpy as np
import pytest
from toy_model import toy_sample

from rgbd_edge import Detections, Frame, RgbdError
from rgbd_edge.runtime.outputs.pictures import annotate, saved_pictures

SAMPLE = toy_sample(10)
FOUND = Detections(SAMPLE.truth.boxes, np.array([0.9]), np.array([0]), np.ones((1, 3)), ("tasse à café",))


@pytest.mark.parametrize(
    "frame", [SAMPLE.frame, Frame(depth=SAMPLE.frame.depth), Frame(depth=np.zeros((128, 128), np.float32))]
)
def test_the_box_is_drawn_on_a_copy(frame):
    changed = (annotate(frame, FOUND) != annotate(frame, FOUND[:0])).any(axis=2)
    assert changed[80, 64] and changed[95, 80] and not changed[80, 80]


def test_a_file_gets_the_last_frame_with_red_still_red(tmp_path):
    with saved_pictures(tmp_path / "out.PNG") as save:
        save(0, toy_sample(0).frame, FOUND)
        save(1, SAMPLE.frame, FOUND)
    assert cv2.imread(str(tmp_path / "out.PNG"))[80, 80].tolist() == [0, 0, 255]


def test_a_folder_gets_every_frame(tmp_path):
    with saved_pictures(tmp_path / "new") as save:
        save(0, SAMPLE.frame, FOUND)
        save(1, Frame(SAMPLE.frame.color), FOUND)
    assert sorted(path.name for path in (tmp_path / "new").iterdir()) == ["000000_cell10.jpg", "000001.jpg"]


def test_another_suffix_is_refused_at_the_start(tmp_path):
    with pytest.raises(RgbdError, match=r"\.jpg or \.png"), saved_pictures(tmp_path / "out.mp4"):
        pytest.fail("opened")
