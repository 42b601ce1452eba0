from pathlib import Path

import pytest

from rgbd_edge.calibrate.camera_json import Camera, read_camera, write_camera
from rgbd_edge.core.errors import InputError
from rgbd_edge.core.frame import Intrinsics

VGA = Camera(Path("camera.json"), (640, 480), Intrinsics(600, 600, 319.5, 239.5), 1000)
IMAGE = Path("a.png")


def test_intrinsics_follow_a_scaled_image():
    assert VGA.intrinsics_for((320, 240), IMAGE) == Intrinsics(300, 300, 159.5, 119.5)
    assert VGA.intrinsics_for((427, 320), IMAGE).cx == pytest.approx(213)


@pytest.mark.parametrize("size_px", [(1280, 720), (480, 640), (640, 478)])
def test_another_aspect_ratio_is_refused(size_px):
    with pytest.raises(InputError, match=r"a\.png.*camera\.json.*aspect ratio"):
        VGA.intrinsics_for(size_px, IMAGE)


def test_round_trip_with_a_frame_that_has_its_own_camera(tmp_path):
    path, own = tmp_path / "camera.json", Intrinsics(1, 2, 3, 4)
    camera = Camera(path, VGA.size_px, VGA.intrinsics, 5000, {"a": Camera(path, intrinsics=own)})
    write_camera(camera)
    assert read_camera(path) == camera
    assert camera.intrinsics_for((640, 480), IMAGE) == own
    assert camera.intrinsics_for((640, 480), Path("b.png")) == VGA.intrinsics


def test_as_windows_saves_it(tmp_path):
    path = tmp_path / "camera.json"
    path.write_bytes(b'\xef\xbb\xbf{\r\n"width": 640.0, "height": 480, "depth_units_per_meter": "1000"}\r\n')
    assert read_camera(path) == Camera(path, (640, 480), None, 1000)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b'{"fx": 600, "fy": 600}', "lacks cx, cy"),
        (b'{"fx": 0, "fy": 0, "cx": 0, "cy": 0}', "not a camera"),
        (b'{"depth_units_per_meter": 0}', "depth_units_per_meter"),
        (b'{"depth_scale": 0.001}', "states nothing"),
        (b'{"fx": 6', "truncated"),
        ("{}".encode("utf-16"), "UTF-8"),
        pytest.param(b'{"a":' * 100_000, "not a camera file", id="nested"),
    ],
)
def test_mistakes_are_named(tmp_path, content, message):
    (tmp_path / "camera.json").write_bytes(content)
    with pytest.raises(InputError, match=rf"camera\.json.*{message}"):
        read_camera(tmp_path / "camera.json")
