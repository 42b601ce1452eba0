"""Results as ROS 2 messages: detections as a Detection3DArray, and zones as a DiagnosticArray."""

import re
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from functools import cache, partial
from typing import Any

import numpy as np

from rgbd_edge.capture.ros.node import NODE_NAME, message_class, resolve_topic, shared_node
from rgbd_edge.core.detections import OPTICAL_FRAME
from rgbd_edge.core.errors import InputError
from rgbd_edge.runtime.outputs import Sink
from rgbd_edge.runtime.result import Result

ARRAY_TYPE = "vision_msgs/msg/Detection3DArray"
ZONES_TYPE = "diagnostic_msgs/msg/DiagnosticArray"
_ZONE_LEVELS = {"clear": b"\0", "occupied": b"\2", "unknown": b"\3"}  # OK, ERROR and STALE
_UNTURNED = np.array([0.0, 0, 0, 1])
_QUEUE = 10
_UNIX_TIMES_S = (1e9, 2**31)  # below is a device's or a file's own clock; above does not fit a stamp


@contextmanager
def detections_topic(topic: str, sources: Mapping[str, str] | None = None) -> Iterator[Sink]:
    """Yield a function that publishes a result, an empty one too. Zones go to `topic`/zones.

    Delivery is reliable, which suits any volatile subscriber.

    Args:
        topic: In the node's namespace, unless it starts with a slash.
        sources: With several cameras, the name below `topic` for each, by the name that its results carry.
            Each has its own topic, since one camera's empty array must not seem to clear another's.
    """
    with shared_node() as node, ExitStack() as stack:

        @cache
        def publisher(kind: str, name: str) -> Any:
            made = node.create_publisher(message_class(kind), resolve_topic(node, name, False), _QUEUE)
            stack.callback(node.destroy_publisher, made)
            return made

        topics = {source: f"{topic}/{_topic_word(name)}" for source, name in (sources or {}).items()}
        if len(set(topics.values())) < len(topics):
            raise InputError(f"The sources {', '.join(topics)} need names that differ in letters or digits.")
        for name in topics.values() or [topic]:
            publisher(ARRAY_TYPE, name)

        def publish(result: Result) -> None:
            if result.zones:
                publisher(ZONES_TYPE, f"{topic}/zones").publish(zone_array(result))
            if not result.silent:
                publisher(ARRAY_TYPE, topics.get(result.source or "", topic)).publish(detection_array(result))

        yield publish


def zone_array(result: Result) -> Any:
    """A status for each zone. Only a clear one is OK."""
    new = partial(_new, message_class)
    statuses = [
        new(
            "diagnostic_msgs/DiagnosticStatus",
            level=_ZONE_LEVELS[state],
            name=name,
            message=state,
            hardware_id=NODE_NAME,
            values=[],
        )
        for name, state in result.zones.items()
    ]
    return new("diagnostic_msgs/DiagnosticArray", header=_header(result, new), status=statuses)


def detection_array(result: Result, class_of: Callable[[str], Any] = message_class) -> Any:
    """An unknown position or size is NaN: zero would be a place, and leaving it out a clear path."""
    new = partial(_new, class_of)

    def vector(kind: str, values: np.ndarray) -> Any:
        return new(f"geometry_msgs/{kind}", **dict(zip("xyzw", values.tolist(), strict=False)))

    def pose(position_m: np.ndarray, quaternion: np.ndarray = _UNTURNED) -> Any:
        return new(
            "geometry_msgs/Pose",
            position=vector("Point", position_m),
            orientation=vector("Quaternion", quaternion),
        )

    found = result.found
    optical = found.coordinate_frame == OPTICAL_FRAME
    header = _header(result, new)
    sizes_m = np.full((len(found), 2), np.nan) if found.sizes_m is None else found.sizes_m
    sizes_m = sizes_m[:, [0, 1, 0] if optical else [0, 0, 1]]  # the unseen side is taken to equal the width
    # Without its mount, a result's shapes would be in another frame than its positions.
    has_shapes = found.shapes is not None or optical == (result.mount is None)
    boxes = [shape.box for shape in result.shapes] if has_shapes else [None] * len(found)
    detections = []
    for row, (label, box) in enumerate(zip(found.labels, boxes, strict=True)):
        seen = pose(found.positions[row])
        guess = new(
            "vision_msgs/ObjectHypothesisWithPose",
            hypothesis=new("vision_msgs/ObjectHypothesis", class_id=label, score=float(found.scores[row])),
            pose=new("geometry_msgs/PoseWithCovariance", pose=seen, covariance=np.zeros(36)),
        )
        center, size_m = (pose(box.center_m, box.quaternion), box.size_m) if box else (seen, sizes_m[row])
        bbox = new("vision_msgs/BoundingBox3D", center=center, size=vector("Vector3", size_m))
        track = "" if found.track_ids is None else str(found.track_ids[row] or "")
        detections.append(new("vision_msgs/Detection3D", header=header, results=[guess], bbox=bbox, id=track))
    return new("vision_msgs/Detection3DArray", header=header, detections=detections)


def _new(class_of: Callable[[str], Any], kind: str, /, **fields: Any) -> Any:
    return class_of(kind.replace("/", "/msg/"))(**fields)


def _header(result: Result, new: Callable[..., Any]) -> Any:
    frame_id = result.found.coordinate_frame
    if frame_id == OPTICAL_FRAME:
        frame_id = result.frame.frame_id or frame_id
    sec, nanosec = divmod(_stamp_ns(result), 10**9)
    stamp = new("builtin_interfaces/Time", sec=sec, nanosec=nanosec)
    return new("std_msgs/Header", stamp=stamp, frame_id=frame_id)


def _topic_word(name: str) -> str:
    """ROS allows letters, digits and single underscores, and no digit first."""
    word = re.sub(r"[^A-Za-z0-9]+", "_", name).strip("_")
    return word if word[:1].isalpha() and word != "zones" else f"camera_{word}".rstrip("_")


def _stamp_ns(result: Result) -> int:
    frame = result.frame
    if frame.stamp_ns is not None:
        return frame.stamp_ns
    if frame.timestamp_s and _UNIX_TIMES_S[0] <= frame.timestamp_s < _UNIX_TIMES_S[1]:
        return round(frame.timestamp_s * 1e6) * 1000
    # tf could do nothing with another clock's time, so give that of the frame's arrival.
    age_s = time.monotonic() - result.arrived_s if result.arrived_s else 0
    return time.time_ns() - round(age_s * 1e9)
