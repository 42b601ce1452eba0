import threading
import time

import cv2
import numpy as np
import pytest

from rgbd_edge.capture import video
from rgbd_edge.capture.stereo.pairs import Pairs, kitti_pairs
from rgbd_edge.core.errors import CameraError, InputError
from rgbd_edge.core.progress import collecting_laps
from rgbd_edge.runtime.locate import locate
from rgbd_edge.sources import open_source


def distances_m(frames):
    return [round(float(np.median(frame.depth[frame.depth > 0])), 1) for frame in frames]


def write_video(path, image, count, rate_hz=10):
    writer = cv2.VideoWriter(str(path), cv2.VideoWriter.fourcc(*"MJPG"), rate_hz, image.shape[1::-1])
    for _ in range(count):
        writer.write(image)
    writer.release()
    return path


def test_a_folder_gives_rgb_and_meters_and_counts_lone_images(stereo_folder, stereo_wall):
    (stereo_folder / "right/b.png").unlink()
    (stereo_folder / "left/d.png").unlink()
    source = open_source(stereo_folder)
    frames = list(source)
    assert ([frame.name for frame in frames], distances_m(frames), source.unpaired) == (["a", "c"], [3, 3], 2)
    assert np.array_equal(frames[0].color, stereo_wall[0])


def test_pairs_by_name_need_no_calibration_but_depth_does(tmp_path, stereo_wall):
    for name in ("left10", "right10", "left2", "right2"):
        cv2.imwrite(str(tmp_path / f"{name}.png"), stereo_wall[0])
    assert [pair[1] for pair in Pairs(str(tmp_path), {})] == ["left2", "left10"]
    with pytest.raises(InputError, match="`calibration`"):
        open_source(tmp_path)


def test_swapped_images_and_drifted_rows_are_named(stereo_folder, stereo_wall, caplog):
    swapped = f"stereo:{stereo_folder}/right,{stereo_folder}/left"
    with pytest.raises(InputError, match="swapped"):
        next(open_source(swapped, calibration=stereo_folder / "camera.json"))
    cv2.imwrite(str(stereo_folder / "right/a.png"), np.roll(stereo_wall[1][..., ::-1], 4, axis=0))
    next(open_source(stereo_folder))
    assert "4.0 rows apart" in caplog.text


def test_videos_pair_by_time_or_split_in_half(stereo_folder, stereo_wall):
    left = write_video(stereo_folder / "l.avi", stereo_wall[0], 3)
    right = write_video(stereo_folder / "r.avi", stereo_wall[1], 7, rate_hz=20)
    both = write_video(stereo_folder / "a,b.avi", np.hstack(stereo_wall), 3)
    for name, unpaired in ((f"{left},{right}", 4), (both, 0)):
        with open_source(f"stereo:{name}", calibration=stereo_folder / "camera.json") as source:
            frames = list(source)
        assert [frame.timestamp_s for frame in frames] == pytest.approx([0, 0.1, 0.2])
        assert (distances_m(frames), source.unpaired, source.live) == ([3, 3, 3], unpaired, False)


@pytest.mark.parametrize(
    ("name", "message"),
    [
        *((name, "stereo:0,1") for name in ("stereo", "stereo:", "stereo:0,0", "stereo:0,1,2", "stereo:0,a")),
        ("stereo:absent.mp4", "no video file"),
        (f"stereo:{__file__}", "not a video"),
    ],
)
def test_bad_names_are_refused(name, message):
    with pytest.raises(InputError, match=message):
        open_source(name)


def test_kitti_object_frames_each_have_their_calibration(stereo_folder):
    root = stereo_folder / "kitti/training"
    (root / "calib").mkdir(parents=True)
    (stereo_folder / "left").rename(root / "image_2")
    (stereo_folder / "right").rename(root / "image_3")
    for stem, shift in zip("abcd", (60, 120, 60, 80), strict=True):
        rows = [f"P{n}: 600 0 160 {10 - shift * (n % 2)} 0 600 48 0 0 0 1 0\n" for n in range(4)]
        (root / f"calib/{stem}.txt").write_text("".join(rows))
    assert distances_m(open_source(root.parent)) == [3, 6, 3, 4]


def test_kitti_raw_has_its_times_and_the_calibration_of_the_day(tmp_path):
    drive = tmp_path / "drive"
    for side in ("image_02", "image_03"):
        (drive / side / "data").mkdir(parents=True)
        for number in (0, 2):
            (drive / side / f"data/{number:010}.png").touch()
    times = drive / "image_02/timestamps.txt"
    times.write_text("".join(f"2011-09-26 13:02:25.{part}000000\n" for part in (100, 203, 307)))
    pairs = kitti_pairs(drive)
    assert [pair.time_s for pair in pairs] == pytest.approx([0, 0.207])
    assert pairs[0].calibration == tmp_path / "calib_cam_to_cam.txt"
    times.write_text("2011-09-26 13:02:25.1\n")
    with pytest.raises(InputError, match=r"timestamps\.txt lacks"):
        kitti_pairs(drive)


@pytest.mark.parametrize("name", ["kitti-object", "kitti-drive"])
def test_real_kitti_opens_by_its_path(real_data, name):
    frame = next(open_source(real_data / name))
    assert (frame.depth > 0).mean() > 0.6 and 5 < distances_m([frame])[0] < 30


@pytest.fixture
def cameras(monkeypatch, stereo_wall):
    """Stand-ins for cameras 0 and 1, a pair, and 2, which is side by side. Returns those that are open."""
    images, opened, over = [*stereo_wall, np.hstack(stereo_wall)], {}, threading.Event()

    class Camera:
        fault = None

        def __init__(self, number):
            self.number = number
            if self.isOpened():
                opened[number] = self

        def isOpened(self):
            return self.number < len(images)

        def read(self):
            time.sleep(0.01)
            if self.fault == "sent nothing":
                over.wait()
            return not self.fault, images[self.number]

        def set(self, key, value):
            return False

        def get(self, key):
            return {cv2.CAP_PROP_FRAME_WIDTH: 320, cv2.CAP_PROP_FRAME_HEIGHT: 96, cv2.CAP_PROP_FPS: 100}[key]

        def release(self):
            del opened[self.number]

    monkeypatch.setattr(cv2, "VideoCapture", Camera)
    yield opened
    over.set()


@pytest.mark.parametrize("name", ["stereo:0,1", "stereo:2"])
def test_cameras_are_live_and_released(cameras, stereo_folder, stereo_wall, name):
    with open_source(name, calibration=stereo_folder / "camera.json") as source:
        frame = next(source)
        assert source.live and distances_m([frame]) == [3]
        assert np.array_equal(frame.color, stereo_wall[0][..., ::-1])
    assert not cameras


@pytest.mark.parametrize("fault", ["was lost", "sent nothing"])
def test_a_failing_camera_is_a_camera_error(cameras, monkeypatch, fault):
    monkeypatch.setattr(video, "STALL_S", 0.4)
    with Pairs("stereo:0,1", {}) as pairs:
        next(pairs)
        cameras[1].fault = fault
        with pytest.raises(CameraError, match=f"Camera 1 {fault}"):
            list(pairs)


def test_a_failure_to_open_leaves_no_camera_held(cameras):
    with pytest.raises(CameraError, match="Camera 7 is absent"):
        open_source("stereo:0,7")
    with pytest.raises(InputError, match="offers 320x96@100"):
        open_source("stereo:0,1", mode="640x480@30")
    with pytest.raises(InputError, match="`calibration`"):
        open_source("stereo:0,1", mode="320x96")
    assert not cameras


def test_rectifying_and_matching_are_timed_apart(stereo_folder):
    with open_source(stereo_folder) as source, collecting_laps() as laps_ms:
        next(source)
    assert list(laps_ms) == ["setup", "rectify", "sgbm"]


def test_files_have_a_time_only_at_a_stated_rate(stereo_folder):
    assert next(open_source(stereo_folder)).timestamp_s is None
    assert [frame.timestamp_s for frame in open_source(stereo_folder, rate_hz=4)] == [0, 0.25, 0.5, 0.75]
    with pytest.raises(InputError, match="`mode` is for live cameras"):
        open_source(stereo_folder, mode="320x96")


def test_a_baseline_in_squares_gives_meters_once_their_side_is_stated(stereo_folder):
    camera = [[600, 0, 160], [0, 600, 48], [0, 0, 1]]
    path = stereo_folder.parent / "squares.npz"
    np.savez(path, M1=camera, M2=camera, D1=np.zeros(5), D2=np.zeros(5), R=np.eye(3), T=[-2.5, 0, 0])
    assert distances_m([next(open_source(stereo_folder, calibration=path, calibration_unit="40mm"))]) == [3]


def test_real_pedestrians_that_one_camera_misses_are_unknown_or_right(real_data):
    folder = real_data / "kitti-object"
    for frame in open_source(folder):
        if frame.name in ("001570", "002243"):
            rows = np.loadtxt(folder / f"label_2/{frame.name}.txt", usecols=(4, 5, 6, 7, 13), ndmin=2)
            leftmost = rows[:, 0].argmin()
            assert not locate(frame, rows[:, :4])[leftmost, 2] > 1.25 * rows[leftmost, 4]
