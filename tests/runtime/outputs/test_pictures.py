import io
import resource
from contextlib import closing

import av
import cv2
import numpy as np
import pytest
from toy_model import toy_sample

from rgbd_edge import Detections, Frame, RgbdError
from rgbd_edge.runtime.outputs.pictures import VIDEO_CODECS, Video, saved_pictures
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


def played(path, times_s):
    """The rate, and which picture each frame of the video shows."""
    with closing(Video(path)) as video:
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
    assert played(tmp_path / "a.mp4", [0, 0, 0]) == played(tmp_path / "b.mp4", [None] * 3) == (30, [0, 1, 2])


def test_a_run_with_no_frames_leaves_an_earlier_video_alone(tmp_path):
    (path := tmp_path / "a.mp4").write_bytes(b"earlier")
    with closing(Video(path)):
        pass
    assert path.read_bytes() == b"earlier"


@pytest.mark.parametrize("count", [8, 60])
@pytest.mark.parametrize("suffix", VIDEO_CODECS)
def test_a_full_disk_is_an_error_that_spares_the_earlier_video(tmp_path, suffix, count):
    (path := tmp_path / f"a{suffix}").write_bytes(b"earlier")
    noise = np.random.default_rng(0).integers(0, 256, (count, 192, 192, 3), np.uint8)
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (44 * 1024, limits[1]))
    try:
        with pytest.raises(RgbdError, match=f"a{suffix}.*free space") as error, closing(Video(path)) as video:
            for index, picture in enumerate(noise):
                video.add(picture, index / 30)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert path.read_bytes() == b"earlier"
    kept = set(tmp_path.iterdir()) - {path}
    assert len(kept) == (suffix != ".mp4")  # which does not play without its end
    assert all(str(one) in str(error.value) and cv2.VideoCapture(str(one)).read()[0] for one in kept)


def test_earlier_videos_and_pictures_are_kept(tmp_path):
    (tmp_path / "a.mp4").write_bytes(b"earlier")
    for name in ("a.mp4", "drawn") * 2:
        with saved_pictures(tmp_path / name) as save:
            save(Result(0, SAMPLE.frame, FOUND))
    assert (tmp_path / "a.earlier-1.mp4").read_bytes() == b"earlier"
    names = sorted(path.name for path in tmp_path.rglob("*.*"))
    assert names == ["000000_cell10.jpg", "000001_cell10.jpg", "a.earlier-1.mp4", "a.earlier-2.mp4", "a.mp4"]


@pytest.mark.parametrize("name", ["caf\udce9.mp4", "caf\udce9/a.avi"])
def test_a_name_need_not_be_utf8(tmp_path, name):
    with saved_pictures(tmp_path / name) as save:
        save(Result(0, SAMPLE.frame, FOUND))
    with (tmp_path / name).open("rb") as file, av.open(io.BytesIO(file.read())) as video:
        assert len(list(video.decode(video=0))) == 1
