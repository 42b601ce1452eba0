import time
from dataclasses import replace
from functools import partial

import numpy as np
import pytest
from rosbags.typesys import Stores, get_types_from_msg, get_typestore

from rgbd_edge import Detections, Frame, Intrinsics, Mount
from rgbd_edge.runtime.outputs.ros2 import detection_array
from rgbd_edge.runtime.result import Result

# The fields of vision_msgs 4.1, which PyPI lacks. tests/ros2 covers the way through the real rclpy.
VISION_MSGS = {
    "ObjectHypothesis": "string class_id, float64 score",
    "ObjectHypothesisWithPose": "ObjectHypothesis hypothesis, geometry_msgs/PoseWithCovariance pose",
    "BoundingBox3D": "geometry_msgs/Pose center, geometry_msgs/Vector3 size",
    "Detection3D": "std_msgs/Header header, ObjectHypothesisWithPose[] results, BoundingBox3D bbox,string id",
    "Detection3DArray": "std_msgs/Header header, Detection3D[] detections",
}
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


@pytest.fixture(scope="module")
def heard():
    """A result's message, after a trip through ROS's wire format."""
    store = get_typestore(Stores.ROS2_HUMBLE)
    for name, fields in VISION_MSGS.items():
        store.register(get_types_from_msg(fields.replace(",", "\n"), f"vision_msgs/msg/{name}"))

    def new(kind, /, **values):
        """As generated messages do, refuse a NumPy number or an int where a float belongs."""
        for field, (_, detail) in store.fielddefs[kind][1]:
            if wanted := {"float64": float, "string": str, "int32": int, "uint32": int}.get(detail[0]):
                assert isinstance(values[field], wanted), (kind, field)
        return store.types[kind](**values)

    def publish(frame=FRAME, found=FOUND, **more):
        message = detection_array(Result(0, frame, found, **more), lambda kind: partial(new, kind))
        return store.deserialize_cdr(store.serialize_cdr(message, message.__msgtype__), message.__msgtype__)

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


def test_bbox_is_the_3d_box_and_the_pose_stays_on_the_surface(heard):
    """A block of 0.4 by 0.2 by 0.3 m, seen from 1.5 m straight above, with its long side across."""
    depth_m, color = np.full((240, 320), 1.5, np.float32), np.full((240, 320, 3), 90, np.uint8)
    depth_m[95:145, 110:210], color[95:145, 110:210] = 1.2, (220, 40, 40)
    frame, mount = Frame(color, depth_m, Intrinsics(300, 300, 159.5, 119.5)), Mount.parse("0 0 1.5 0 90 0")
    top = replace(FOUND[:1], boxes=np.float32([[110, 95, 210, 145]]), positions=np.float32([[0, 0, 0.3]]))
    (one,) = heard(frame, replace(top, coordinate_frame="base_link"), mount=mount).detections
    assert xyz(one.bbox.size) == pytest.approx([0.4, 0.2, 0.3], abs=0.03)
    assert xyz(one.bbox.center.position) == pytest.approx([0, 0, 0.15], abs=0.02)
    turn = one.bbox.center.orientation
    assert [turn.x, turn.y, abs(turn.z), abs(turn.w)] == pytest.approx([0, 0, 0.707, 0.707], abs=0.03)
    assert xyz(one.results[0].pose.pose.position) == pytest.approx([0, 0, 0.3])
