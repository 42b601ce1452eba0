import av
import numpy as np
import pytest

from rgbd_edge import open_source
from rgbd_edge.capture.video import VideoReader
from rgbd_edge.core.errors import InputError


def write_video(path):
    """Four frames at 10 Hz."""
    with av.open(str(path), "w") as file:
        track = file.add_stream("mjpeg", rate=10, width=64, height=48, pix_fmt="yuvj420p")
        for _ in range(4):
            file.mux(track.encode(av.VideoFrame.from_ndarray(np.zeros((48, 64, 3), np.uint8))))
    return path


@pytest.mark.parametrize(
    ("name", "rate_hz", "times_s"),
    [
        ("a.avi", None, [0, 0.1, 0.2, 0.3]),
        ("a.mkv", 5, [0, 0.2, 0.4, 0.6]),
        ("a.mjpeg", None, [None] * 4),
        ("a.mjpeg", 20, [0, 0.05, 0.1, 0.15]),
    ],
)
def test_times_are_stated_or_the_containers_or_unknown(tmp_path, name, rate_hz, times_s):
    with VideoReader(write_video(tmp_path / name), rate_hz=rate_hz) as video:
        assert [time_s for time_s, _ in video] == pytest.approx(times_s)


def test_a_file_has_no_mode_and_a_camera_no_stated_rate():
    with pytest.raises(InputError, match="no use for `mode`"):
        VideoReader("a.mp4", "640x480")
    with pytest.raises(InputError, match="no use for `rate_hz`"):
        VideoReader("99", rate_hz=10)


def test_an_mkv_that_is_no_kinects_is_called_a_video(tmp_path):
    with pytest.raises(InputError, match="ordinary video"):
        open_source(write_video(tmp_path / "a.mkv"))
