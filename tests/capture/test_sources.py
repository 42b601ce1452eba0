"""The contract of every source. A new row in SOURCE_KINDS needs an example of four frames or more here."""

import subprocess
import sys
from itertools import islice

import numpy as np
import pytest
from azure_recordings import write_mkv
from fake_board import write_files
from ros_bags import write_bag

from rgbd_edge.core.errors import InputError
from rgbd_edge.sources import SOURCE_KINDS, list_cameras, open_source, source_paths

EXAMPLES = {
    "RealSenseSource": lambda request: request.getfixturevalue("realsense")().stream(),
    "RealSenseRecording": lambda request: request.getfixturevalue("realsense_recording")(),
    "AzureKinectSource": lambda request: request.getfixturevalue("azure_kinect") and "kinect-azure",
    "KinectV1Source": lambda request: request.getfixturevalue("fakenect")(),
    "KinectV2Source": lambda request: request.getfixturevalue("kinect_v2") and "kinect-v2",
    "AzureMkvSource": lambda request: write_mkv(request.getfixturevalue("tmp_path") / "a.mkv"),
    "StereoSource": lambda request: request.getfixturevalue("stereo_folder"),
    "BagSource": lambda request: write_bag(request.getfixturevalue("tmp_path") / "a.bag"),
    "SimulatedSource": lambda request: "simulated",
    "FolderSource": lambda request: request.getfixturevalue("recording")(
        *[["1.000", "1.100", "1.200", "1.300"]] * 2
    ),
}
THROUGH_SDK = {"RealSenseSource", "RealSenseRecording", "KinectV1Source"}
DRIVERS = [kind.driver.partition(":")[2] for kind in SOURCE_KINDS]
DRIVERS.remove("Ros2Source")  # tests/ros2 has it, on the real rclpy


@pytest.fixture(
    params=[pytest.param(name, marks=[pytest.mark.sdk] * (name in THROUGH_SDK)) for name in DRIVERS]
)
def source(request):
    options = {"rate_hz": 10} if request.param == "StereoSource" else {}
    with open_source(EXAMPLES[request.param](request), **options) as opened:
        assert type(opened).__name__ == request.param
        yield opened


def test_frames_are_in_meters_and_in_time_order_and_own_their_arrays(source):
    first, second = islice(source, 2)
    assert first.timestamp_s < second.timestamp_s
    assert first.intrinsics is not None
    assert np.isfinite(first.depth).all() and first.depth.min() >= 0
    assert 0.1 < np.median(first.depth[first.depth > 0]) < 20
    for one, other in ((first.color, second.color), (first.depth, second.depth)):
        assert one.flags.writeable and one.flags.c_contiguous and not np.shares_memory(one, other)
    assert source.unpaired == 0


def test_a_second_loop_goes_on_where_the_first_stopped(source):
    assert next(iter(source)).timestamp_s < next(iter(source)).timestamp_s


def test_leaving_the_block_ends_a_running_loop(source):
    with source:
        frames = iter(source)
        next(frames)
    assert next(frames, None) is None


def test_description_is_one_line(source):
    assert len(source.description.splitlines()) == 1


def test_default_is_simulated_vga_at_30_hz_and_repeatable():
    first, second = islice(open_source(), 2)
    assert (first.size_px, second.timestamp_s) == ((640, 480), 1 / 30)
    assert np.array_equal(first.color, next(open_source(calibration=None, max_skew_ms=None)).color)
    assert not np.array_equal(first.color, second.color)


@pytest.mark.parametrize(
    ("name", "options", "message"),
    [
        ("nowhere", {}, "no source 'nowhere'.*simulated"),
        ("", {}, "no source"),
        (__file__, {}, "not a kind of source"),
        ("simulated", {"depth_scale": 1}, "depth_scale.*depth_units_per_meter"),
        ("realsense", {"max_skew_ms": -1}, "`max_skew_ms` must be a number"),
        ("realsense", {"depth_units_per_meter": 0}, "above 0"),
        ("realsense", {"mode": 640}, "`mode` must be text"),
        ("simulated", {"calibration": __file__}, "no use for `calibration`.*takes no options"),
        ("kinect-v1", {"depth_filters": "spatial"}, "no use for `depth_filters`.*`mode`"),
        ("realsense", {"calibration": "absent.json"}, "no file absent.json.*`calibration`"),
        ("0", {}, "ordinary camera.*stereo:0"),
        ("/dev/video2", {}, "ordinary camera"),
        ("rtsp://camera/1", {}, "network address"),
        ("ros2", {"rate_hz": 10}, "no use for `rate_hz`"),
        (".", {"color_topic": "/a"}, "no use for `color_topic`"),
    ],
)
def test_mistakes_are_named(name, options, message):
    with pytest.raises(InputError, match=message):
        open_source(name, **options)


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a.MP4", b"", "ordinary video.*stereo:"),
        ("a.svo2", b"", "ZED recording"),
        ("a.ply", b"ply", "point cloud"),
        ("a.tar.gz", b"", "archive"),
        ("a.onnx", b"", "is a model"),
        ("a.bag.active", b"", "not closed"),
        ("a.bag", b"", "is empty"),
        ("a.bag", b"version https://git-lfs.github.com/spec/v1", "Git LFS pointer"),
        ("a.mcap", b"<html>", "not a ROS bag"),
        ("a.db3", b"#ROSBAG V2.0", "Rename it to end in .bag"),
    ],
)
def test_a_refusal_says_what_the_file_is(tmp_path, name, content, message):
    (tmp_path / name).write_bytes(content)
    with pytest.raises(InputError, match=message):
        open_source(tmp_path / name)


def test_drivers_are_imported_only_when_chosen():
    code = "import sys, rgbd_edge.sources; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert not {"rgbd_edge." + kind.driver.partition(":")[0] for kind in SOURCE_KINDS}.intersection(loaded)


def test_cameras_are_listed_with_no_sdk(tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "pyrealsense2", None)
    assert list_cameras(tmp_path)[0].startswith("No camera found")
    for port, ids in enumerate(["8086 0b07 RealSense\x1b[2J", "045e 02ae NUI", "045e 02ae NUI"]):
        fields = dict(zip(("idVendor", "idProduct", "product"), ids.split(), strict=True), speed="480")
        write_files(tmp_path / f"sys/bus/usb/devices/2-{port}", fields)
    lines = list_cameras(write_files(tmp_path, {"dev/video0": ""}))
    assert [line.split()[0] for line in lines] == ["realsense", "kinect-v1:0", "kinect-v1:1", "/dev/video0"]
    assert ["USB 3" in line for line in lines] == [True, False, False, False]
    assert all(line.isprintable() for line in lines)


def test_a_source_carries_its_name_and_tells_what_it_reads(tmp_path, monkeypatch):
    assert open_source("simulated:stills").name == "simulated:stills"
    monkeypatch.chdir(tmp_path)
    (tmp_path / "realsense").mkdir()
    (calibration := tmp_path / "camera.json").write_text("{}")
    assert source_paths("realsense") == []
    assert source_paths(bag := write_bag(tmp_path / "a.bag"), calibration=str(calibration)) == [
        calibration,
        bag,
    ]
