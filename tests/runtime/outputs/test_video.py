import resource

import av
import numpy as np
import pytest

from rgbd_edge import RgbdError
from rgbd_edge.runtime.outputs.video import VIDEO_CODECS, video_file


def played(path, times_s):
    """The rate, and which picture each frame of the video shows."""
    with video_file(path) as video:
        for index, time_s in enumerate(times_s):
            video.add(np.full((33 + index, 47, 3), 20 * index, np.uint8), time_s)
    with av.open(str(path)) as file:
        shown = [round(frame.to_ndarray(format="rgb24").mean() / 20) for frame in file.decode(video=0)]
        return float(file.streams.video[0].average_rate), shown


@pytest.mark.parametrize("suffix", VIDEO_CODECS)
def test_the_rate_is_that_of_the_capture_and_drops_keep_their_time(tmp_path, suffix):
    rate_hz, shown = played(tmp_path / f"a{suffix}", 1.7e9 + np.array([0, 1, 2, *range(5, 14)]) / 15)
    assert rate_hz == pytest.approx(15, abs=0.01)
    assert shown == [0, 1, 2, 2, 2, *range(3, 12)]


def test_an_outage_lasts_a_second_and_a_clock_that_restarts_loses_nothing(tmp_path):
    assert played(tmp_path / "a.mp4", [5, 5.25, 5.5, 9000, 0, 0.25]) == (4, [0, 1, 2, 2, 2, 2, 3, 4, 5])


def test_frames_with_no_time_play_at_30_hz(tmp_path):
    assert played(tmp_path / "a.mp4", [0, 0, 0]) == (30, [0, 1, 2])


def test_a_run_with_no_frames_leaves_an_earlier_video_alone(tmp_path):
    (path := tmp_path / "a.mp4").write_bytes(b"earlier")
    with video_file(path):
        pass
    assert path.read_bytes() == b"earlier"


@pytest.mark.parametrize("suffix", VIDEO_CODECS)
def test_a_full_disk_is_an_error_and_leaves_no_broken_file(tmp_path, suffix):
    noise = np.random.default_rng(0).integers(0, 256, (60, 128, 128, 3), np.uint8)
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (50_000, limits[1]))
    try:
        with pytest.raises(RgbdError, match="free space"), video_file(tmp_path / f"a{suffix}") as video:
            for index, picture in enumerate(noise):
                video.add(picture, index / 30)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert not list(tmp_path.iterdir())
