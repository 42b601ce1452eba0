from pathlib import Path

import pytest

from rgbd_edge.calibrate.rig import Rig
from rgbd_edge.calibrate.rig_files import read_rig, write_rig
from rgbd_edge.core.errors import InputError
from rgbd_edge.core.frame import Intrinsics

VGA = Rig(Intrinsics(600, 600, 319.5, 239.5, size_px=(640, 480)), path=Path("camera.json"))
IMAGE = Path("a.png")


def test_intrinsics_follow_a_scaled_image():
    assert VGA.intrinsics_for((320, 240), IMAGE) == Intrinsics(300, 300, 159.5, 119.5)
    assert VGA.intrinsics_for((427, 320), IMAGE).cx == pytest.approx(213)


@pytest.mark.parametrize("size_px", [(1280, 720), (480, 640), (640, 478)])
def test_another_aspect_ratio_is_refused(size_px):
    with pytest.raises(InputError, match=r"a\.png.*camera\.json.*aspect ratio"):
        VGA.intrinsics_for(size_px, IMAGE)


def test_round_trip_with_a_frame_that_has_its_own_camera(tmp_path):
    path, own = tmp_path / "camera.json", Intrinsics(500, 510, 310, 250)
    write_rig(Rig(VGA.first, depth_units_per_meter=5000, frames={"a": Rig(own)}), path)
    camera = read_rig(path)
    assert (camera.first.size_px, camera.depth_units_per_meter) == ((640, 480), 5000)
    assert camera.intrinsics_for((640, 480), IMAGE) == own
    assert camera.intrinsics_for((640, 480), Path("b.png")) == VGA.first


def test_as_windows_saves_it(tmp_path):
    path = tmp_path / "camera.json"
    path.write_bytes(b'\xef\xbb\xbf{\r\n"width": 640.0, "height": 480, "depth_units_per_meter": "1000"}\r\n')
    assert read_rig(path, partial=True).depth_units_per_meter == 1000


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
        read_rig(tmp_path / "camera.json")
