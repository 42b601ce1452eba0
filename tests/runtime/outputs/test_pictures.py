import cv2
import numpy as np
import pytest
from toy_model import toy_sample

from rgbd_edge import Detections, Frame, RgbdError
from rgbd_edge.runtime.outputs.pictures import saved_pictures
from rgbd_edge.runtime.result import Result

SAMPLE = toy_sample(10)
FOUND = Detections(SAMPLE.truth.boxes, np.array([0.9]), np.array([0]), np.ones((1, 3)), ("tasse à café",))


def test_a_file_gets_the_last_frame_with_red_still_red(tmp_path):
    with saved_pictures(tmp_path / "out.PNG") as save:
        save(Result(0, toy_sample(0).frame, FOUND))
        save(Result(1, SAMPLE.frame, FOUND))
    assert cv2.imread(str(tmp_path / "out.PNG"))[80, 80].tolist() == [0, 0, 255]


def test_a_folder_gets_every_frame(tmp_path):
    with saved_pictures(tmp_path / "new") as save:
        save(Result(0, SAMPLE.frame, FOUND))
        save(Result(1, Frame(SAMPLE.frame.color), FOUND))
    assert sorted(path.name for path in (tmp_path / "new").iterdir()) == ["000000_cell10.jpg", "000001.jpg"]


def test_another_suffix_is_refused_at_the_start(tmp_path):
    with pytest.raises(RgbdError, match=r"\.jpg or \.png"), saved_pictures(tmp_path / "out.gif"):
        pytest.fail("opened")


@pytest.mark.parametrize("name", ["out.png", "out.mp4", "out.AVI", "50%d.mkv"])
def test_ctrl_c_leaves_a_whole_file_and_nothing_else(tmp_path, name):
    with pytest.raises(KeyboardInterrupt), saved_pictures(tmp_path / name) as save:
        save(Result(0, SAMPLE.frame, FOUND))
        raise KeyboardInterrupt
    assert [path.name for path in tmp_path.iterdir()] == [name]
    _, bgr = cv2.VideoCapture(str(tmp_path / name), cv2.CAP_FFMPEG).read()
    assert bgr[80, 80].tolist() == pytest.approx([0, 0, 255], abs=20)
