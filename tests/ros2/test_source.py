import json
import threading
import time
from contextlib import contextmanager
from itertools import islice
from pathlib import Path
from subprocess import PIPE
from types import SimpleNamespace

import numpy as np
import pytest
import ros_driver
from geometry_msgs.msg import TransformStamped
from ros_driver import BEST_EFFORT, LATCHED, RELIABLE, number_of
from sensor_msgs.msg import CompressedImage, Image

from rgbd_edge import open_source
from rgbd_edge.capture.ros import live, node
from rgbd_edge.capture.ros.messages import Transforms
from rgbd_edge.core.errors import CameraError, InputError

COLOR, DEPTH = "/cam/color/image_raw", "/cam/depth/image_rect_raw"


@contextmanager
def discovered(driver):
    """Hold the node until it has seen all of the driver, so that sources open or fail with no long wait."""
    with node.shared_node() as ours, pytest.MonkeyPatch.context() as patch:
        live._wait(lambda: all(map(ours.count_publishers, driver.topics)))
        patch.setattr(live, "SETTLE_S", 0)
        yield


def refusal(name="ros2", wait_s=0.1):
    with pytest.MonkeyPatch.context() as patch, pytest.raises(CameraError) as caught:
        patch.setattr(live, "STALL_S", wait_s)
        open_source(name)
    return caught


@pytest.fixture
def ros_arguments():
    yield lambda text: node.take_ros_arguments(["--ros-args", *text.split()])
    node.take_ros_arguments([])


def count_arrivals(start, size_px, qos, settings, *arguments):
    """Both ends are processes of their own, so that the images really travel."""
    start(ros_driver.__file__, *size_px, *qos, env=settings)
    reader = start(
        Path(__file__).with_name("count_arrivals.py"), *arguments, env=settings, stdout=PIPE, stderr=PIPE
    )
    printed, log = reader.communicate(timeout=120)
    assert reader.returncode == 0, log
    print(printed, log)
    return SimpleNamespace(**json.loads(printed), log=log)


@pytest.mark.parametrize(
    ("size_px", "qos", "settings"),
    [
        ((640, 480), (10, 1), {}),
        ((1280, 720), (10, 1), {node.PROFILE_VARIABLE: str(node.LARGE_MESSAGE_PROFILE)}),
    ],
    ids=["640x480", "1280x720 with the profile"],
)
def test_full_size_frames_arrive(start, size_px, qos, settings):
    counts = count_arrivals(start, size_px, qos, settings, 120, DEPTH)
    assert counts.size_px == list(size_px)
    # A machine that is too busy to read a frame passes it over, which is no fault of the transport.
    assert counts.whole + counts.dropped >= 0.95 * counts.sent and counts.whole > 0.5 * counts.sent


def test_images_that_are_lost_on_the_way_are_counted(start):
    # One image is twice Fast DDS's own shared memory, and this driver sends nothing again.
    counts = count_arrivals(start, (640, 480), (5, 0), {"FASTDDS_BUILTIN_TRANSPORTS": "DEFAULT"}, 60, "none")
    assert counts.lost == pytest.approx(counts.sent - counts.whole - counts.dropped, abs=0.2 * counts.sent)
    assert counts.lost < 15 or "large_messages.xml" in counts.log


@pytest.mark.parametrize("qos", [RELIABLE, BEST_EFFORT], ids=["reliable", "best effort"])
def test_topics_become_frames_that_name_their_optical_frame(driver, qos):
    driver.add_camera(qos=qos, info_qos=qos)
    driver.node.create_subscription(Image, "/rviz/wants/image", lambda _: None, 1)
    for topic in (COLOR, DEPTH):  # as image_transport's plugins do
        for transport in ("compressed", "compressedDepth", "zstd"):
            driver.node.create_publisher(CompressedImage, f"{topic}/{transport}", 1)
    driver.start()
    threads = threading.active_count()
    with open_source("ros2") as source:
        frame, later = islice(source, 2)
    assert source.live and source.description == f"ROS 2: color from {COLOR}, depth from {DEPTH}"
    assert frame.color[0, 0].tolist() == [255, 0, 0] and frame.depth[0, [0, 35]].tolist() == [3, 1]
    assert (frame.frame_id, frame.intrinsics.fx, source.lost) == ("color", 60, 0)
    assert frame.stamp_ns / 1e9 == pytest.approx(frame.timestamp_s, abs=1e-6)
    assert frame.timestamp_s < later.timestamp_s and frame.depth.flags.writeable
    assert next(source, None) is None and threading.active_count() == threads


def test_a_slow_reader_gets_the_newest_frame(driver):
    driver.add_camera().start()
    with open_source("ros2") as source:
        first, before = number_of(next(source)), source.dropped
        time.sleep(0.3)
        driver.stop()
        time.sleep(0.5)
        assert number_of(next(source)) == driver.number
        assert source.dropped - before == driver.number - first - 1


def test_a_topic_that_is_discovered_late_is_waited_for(driver):
    driver.add_camera().start()
    publisher, info = driver.topics.pop("/cam/color/camera_info")
    others, _ = driver.topics.pop("/cam/depth/camera_info")
    time.sleep(0.1)  # for a round of sending to end
    driver.node.destroy_publisher(publisher), driver.node.destroy_publisher(others)
    threading.Timer(2, driver.add, ("/cam/color/camera_info", info)).start()
    with open_source("ros2") as source:
        assert next(source).intrinsics.fx == 60


def test_depth_is_registered_by_what_was_sent_once(driver, monkeypatch):
    # PyPI has no tf2_msgs, whose message is a list of these.
    add = Transforms.add
    monkeypatch.setattr(Transforms, "add", lambda self, link: add(self, SimpleNamespace(transforms=[link])))
    link = TransformStamped(child_frame_id="depth")
    link.header.frame_id, link.transform.translation.x = "color", 0.1
    driver.add("/tf_static", link, LATCHED)
    driver.add_camera(depth_frame="depth", info_qos=LATCHED).start()
    with open_source("ros2") as source:
        frame = next(source)
    assert np.flatnonzero(np.isclose(frame.depth[24], 1)).mean() == pytest.approx(34.5 + 6, abs=0.5)


def test_a_namespace_or_a_topic_chooses_between_cameras(driver):
    with discovered(driver.add_camera("/front").add_camera("/front2").start()):
        assert refusal().match(r"several.*/front/.*/front2/")
        with (
            open_source("ros2:front") as one,
            open_source("ros2", color_topic="/front2/color/image_raw") as two,
        ):
            assert "depth from /front/" in one.description and "depth from /front2/" in two.description
            one.close()
            assert next(two).depth is not None  # on the node that the two share


def test_ros_arguments_set_the_namespace_and_remap_the_topics(driver, ros_arguments):
    driver.add_camera("/one/cam").add_camera("/two/cam").start()
    ros_arguments("-r __ns:=/two")
    with discovered(driver), open_source("ros2") as source, open_source("ros2:cam") as relative:
        assert "color from /two/cam" in source.description and relative.description == source.description
        assert refusal("ros2:rear").match(r"/two/rear has no image topic.*/one/cam")
    ros_arguments(
        "-r __ns:=/three -r color:=/one/cam/color/image_raw -r depth:=/one/cam/depth/image_rect_raw"
    )
    with discovered(driver), open_source("ros2") as source:
        assert next(source).intrinsics.fx == 60 and "depth from /one/cam" in source.description
    ros_arguments("--no-such-flag")
    with pytest.raises(InputError, match="no-such-flag"):
        open_source("ros2")


def test_one_sensor_goes_on_alone_and_silence_is_a_camera_error(driver, monkeypatch):
    driver.add_camera().start()
    with open_source("ros2") as source:
        next(source)
        driver.silent.add(DEPTH)
        assert next(frame for frame in islice(source, 300) if frame.depth is None).frame_id == "color"
        driver.silent.add(COLOR)
        monkeypatch.setattr("rgbd_edge.capture.streams.STALL_S", 0.3)
        with pytest.raises(CameraError, match=r"sent nothing.*driver node"):
            list(source)


def test_a_missing_sensor_must_be_asked_for(driver):
    driver.add_camera(depth_frame="depth")
    driver.node.destroy_publisher(driver.topics.pop(COLOR)[0])
    with discovered(driver.start()):
        assert refusal().match("`color_topic` its name, or none")
        with open_source("ros2", color_topic="none") as source:
            frame = next(source)
    assert frame.color is None and frame.frame_id == "depth"


def test_silent_topics_are_named(driver):
    driver.silent = {DEPTH, "/cam/color/camera_info"}
    with discovered(driver.add_camera().start()):
        assert refusal().match(f"Nothing came on .*/cam/color/camera_info.*{DEPTH}")


def test_no_driver():
    assert refusal().match(r"no image topic.*ROS_DOMAIN_ID")
