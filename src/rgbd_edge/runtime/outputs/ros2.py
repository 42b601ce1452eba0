"""Detections as vision_msgs/Detection3DArray."""

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np

from rgbd_edge.capture.ros.node import message_class, own_node, ros_module
from rgbd_edge.core.detections import OPTICAL_FRAME
from rgbd_edge.core.errors import InputError
from rgbd_edge.runtime.outputs import Sink
from rgbd_edge.runtime.result import Result

ARRAY_TYPE = "vision_msgs/msg/Detection3DArray"
_QUEUE = 10
_UNIX_TIMES_S = (1e9, 2**31)  # below is a device's or a file's own clock; above does not fit a stamp


@contextmanager
def detections_topic(topic: str) -> Iterator[Sink]:
    """Publish each result, empty ones too. Delivery is reliable, which suits any volatile subscriber."""
    with own_node("rgbd_edge") as node:
        try:
            publisher = node.create_publisher(message_class(ARRAY_TYPE), topic, _QUEUE)
        except ros_module("rclpy.exceptions").InvalidTopicNameException as error:
            raise InputError(
                f"{topic!r} is not a ROS topic name. Use letters, digits, _ and /, as in /detections."
            ) from error
        yield lambda result: publisher.publish(detection_array(result))


def detection_array(result: Result, class_of: Callable[[str], Any] = message_class) -> Any:
    """An unknown position or size is NaN: zero would be a place, and leaving it out a clear path."""

    def new(name: str, **fields: Any) -> Any:
        return class_of(name.replace("/", "/msg/"))(**fields)

    def xyz(name: str, values: np.ndarray) -> Any:
        return new(name, **dict(zip("xyz", values.tolist(), strict=True)))

    found = result.found
    optical = found.coordinate_frame == OPTICAL_FRAME
    sec, nanosec = divmod(_stamp_ns(result), 10**9)
    header = new(
        "std_msgs/Header",
        stamp=new("builtin_interfaces/Time", sec=sec, nanosec=nanosec),
        frame_id=(result.frame.frame_id or OPTICAL_FRAME) if optical else found.coordinate_frame,
    )
    sizes_m = np.full((len(found), 2), np.nan) if found.sizes_m is None else found.sizes_m
    sizes_m = sizes_m[:, [0, 1, 0] if optical else [0, 0, 1]]  # the unseen side is taken to equal the width
    unturned = new("geometry_msgs/Quaternion", x=0.0, y=0.0, z=0.0, w=1.0)
    detections = []
    for row, label in enumerate(found.labels):
        point = xyz("geometry_msgs/Point", found.positions[row])
        pose = new("geometry_msgs/Pose", position=point, orientation=unturned)
        guess = new(
            "vision_msgs/ObjectHypothesisWithPose",
            hypothesis=new("vision_msgs/ObjectHypothesis", class_id=label, score=float(found.scores[row])),
            pose=new("geometry_msgs/PoseWithCovariance", pose=pose, covariance=np.zeros(36)),
        )
        box = new("vision_msgs/BoundingBox3D", center=pose, size=xyz("geometry_msgs/Vector3", sizes_m[row]))
        track = "" if found.track_ids is None else str(found.track_ids[row] or "")
        detections.append(new("vision_msgs/Detection3D", header=header, results=[guess], bbox=box, id=track))
    return new("vision_msgs/Detection3DArray", header=header, detections=detections)


def _stamp_ns(result: Result) -> int:
    frame = result.frame
    if frame.stamp_ns is not None:
        return frame.stamp_ns
    if _UNIX_TIMES_S[0] <= frame.timestamp_s < _UNIX_TIMES_S[1]:
        return round(frame.timestamp_s * 1e6) * 1000
    # tf could do nothing with another clock's time, so give that of the frame's arrival.
    age_s = time.monotonic() - result.arrived_s if result.arrived_s else 0
    return time.time_ns() - round(age_s * 1e9)
