import time
from dataclasses import replace

import numpy as np
import pytest
from fake_rclpy import ros2  # noqa: F401

from rgbd_edge import Detections, Frame, RgbdError
from rgbd_edge.runtime.outputs.ros2 import detections_topic
from rgbd_edge.runtime.result import Result

FRAME = Frame(depth=np.ones((2, 2)), frame_id="front_optical", stamp_ns=1_700_000_000_123_456_789)
FOUND = Detections(
    np.zeros((2, 4), np.float32),
    np.float32([0.75, 0.5]),
    np.array([1, 0]),
    np.float32([[1, 2, 3], [np.nan] * 3]),
    ("box", "tasse à café"),
    sizes_m=np.float32([[0.25, 0.5], [np.nan] * 2]),
    track_ids=np.array([7, 0]),
)


@pytest.fixture
def heard(ros2):  # noqa: F811
    def publish(frame=FRAME, found=FOUND, **more):
        with detections_topic("/found") as sink:
            sink(Result(0, frame, found, **more))
        topic, message = ros2.published.pop()
        assert topic == "/found" and ros2.released
        return message

    return publish


def xyz(vector):
    return [vector.x, vector.y, vector.z]


def test_a_detection_has_the_image_s_exact_header_and_its_own_values(heard):
    message = heard()
    header, first = message.header, message.detections[0]
    assert (header.stamp.sec, header.stamp.nanosec) == (1_700_000_000, 123_456_789)
    assert header.frame_id == "front_optical" and first.header == header
    (guess,) = first.results
    assert (guess.hypothesis.class_id, guess.hypothesis.score, first.id) == ("tasse à café", 0.75, "7")
    assert xyz(guess.pose.pose.position) == xyz(first.bbox.center.position) == [1, 2, 3]
    assert xyz(first.bbox.size) == [0.25, 0.5, 0.25] and first.bbox.center.orientation.w == 1


def test_a_detection_with_no_position_is_kept_as_nan(heard):
    second = heard().detections[1]
    assert second.id == "" and np.isnan(xyz(second.bbox.center.position) + xyz(second.bbox.size)).all()


def test_a_mount_names_the_frame_and_height_is_z(heard):
    message = heard(found=replace(FOUND, coordinate_frame="base_link"))
    assert message.header.frame_id == "base_link"
    assert xyz(message.detections[0].bbox.size) == [0.25, 0.25, 0.5]


def test_other_sources_give_unix_capture_time_or_else_their_arrival(heard):
    message = heard(Frame(depth=FRAME.depth, timestamp_s=1.7e9 + 0.1), FOUND[:0])
    assert (message.header.frame_id, message.detections) == ("camera_optical", [])
    assert (message.header.stamp.sec, message.header.stamp.nanosec) == (1_700_000_000, 100_000_000)
    bare = replace(FOUND, sizes_m=None, track_ids=None)
    stamp = heard(
        Frame(depth=FRAME.depth, timestamp_s=12), bare, arrived_s=time.monotonic() - 100
    ).header.stamp
    assert stamp.sec == pytest.approx(time.time() - 100, abs=10)


def test_a_bad_topic_name_is_refused_at_the_start(ros2):  # noqa: F811
    with pytest.raises(RgbdError, match="not a ROS topic name"), detections_topic("my-topic"):
        pytest.fail("opened")
    assert ros2.released
