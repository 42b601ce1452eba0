import sys
from itertools import islice

import numpy as np
import pytest
from fake_rclpy import LATCHED
from ros_bags import COLOR, DEPTH

from rgbd_edge import open_source
from rgbd_edge.core.errors import BackendError, CameraError


def test_topics_become_frames_that_name_their_optical_frame(ros2):
    ros2.add_camera()
    ros2.add("/rviz/wants/image", ros2.topics[COLOR].at, qos=None)
    with open_source("ros2") as source:
        frame = next(source)
    assert source.live and ros2.released
    assert frame.color[0, 0].tolist() == [255, 0, 0] and frame.depth[0, [0, 35]].tolist() == [3, 1]
    assert (frame.frame_id, frame.intrinsics.fx) == ("color", 60)
    assert frame.stamp_ns / 1e9 == pytest.approx(frame.timestamp_s, abs=1e-6)


def test_a_topic_that_is_discovered_late_is_used(ros2):
    ros2.add_camera()
    ros2.add(DEPTH, ros2.topics[DEPTH].at, late=40)
    with open_source("ros2") as source:
        assert next(source).depth is not None


def test_depth_is_registered_by_what_was_sent_once(ros2):
    ros2.add_camera(depth_frame="depth", info_qos=LATCHED)
    ros2.add("/tf_static", lambda _: ros2.make.link("color", "depth", 0.1), LATCHED)
    with open_source("ros2") as source:
        frame = next(source)
    assert np.flatnonzero(np.isclose(frame.depth[24], 1)).mean() == pytest.approx(34.5 + 6, abs=0.5)


def test_a_namespace_chooses_between_cameras(ros2):
    ros2.add_camera("front")
    ros2.add_camera("front2")
    with pytest.raises(CameraError, match=r"several.*/front/.*/front2/"):
        open_source("ros2")
    with open_source("ros2:front") as source:
        assert "/front/color" in source.description


def test_one_sensor_goes_on_alone_and_silence_is_a_camera_error(ros2):
    ros2.add_camera()
    with open_source("ros2") as source:
        next(source)
        ros2.silent.add(DEPTH)
        *_, frame = islice(source, 3)
        assert frame.depth is None and frame.frame_id == "color"
        ros2.silent.add(COLOR)
        with pytest.raises(CameraError, match=r"sent nothing.*driver node"):
            list(source)
    assert ros2.released


def test_a_missing_sensor_must_be_asked_for(ros2):
    ros2.add_camera(depth_frame="depth")
    del ros2.topics[COLOR]
    with pytest.raises(CameraError, match="`color_topic` its name, or none"):
        open_source("ros2")
    with open_source("ros2", color_topic="none") as source:
        frame = next(source)
    assert frame.color is None and frame.frame_id == "depth"


@pytest.mark.parametrize("topic", [DEPTH, "/cam/color/camera_info"])
def test_a_silent_topic_is_named(ros2, topic):
    ros2.add_camera()
    ros2.silent.add(topic)
    with pytest.raises(CameraError, match=f"Nothing came on {topic}"):
        open_source("ros2")
    assert ros2.released


def test_no_driver(ros2):
    with pytest.raises(CameraError, match=r"no image topic.*ROS_DOMAIN_ID"):
        open_source("ros2")


def test_no_ros(monkeypatch):
    monkeypatch.setitem(sys.modules, "rclpy", None)
    with pytest.raises(BackendError, match=r"setup\.bash"):
        open_source("ros2")
