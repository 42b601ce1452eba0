"""A strict stand-in for the part of rclpy (Humble) that is used. It opens no socket.

Every message passes through rosbags' CDR serializer, and a subscriber hears only a compatible publisher.
"""

import re
import sys
import time
from array import array
from collections import deque
from dataclasses import dataclass
from functools import partial
from itertools import count
from types import SimpleNamespace

import numpy as np
import pytest
from ros_bags import COLOR, DEPTH, Messages
from rosbags.typesys import get_types_from_msg

# The fields of vision_msgs 4.1.
VISION_MSGS = {
    "ObjectHypothesis": "string class_id, float64 score",
    "ObjectHypothesisWithPose": "ObjectHypothesis hypothesis, geometry_msgs/PoseWithCovariance pose",
    "BoundingBox3D": "geometry_msgs/Pose center, geometry_msgs/Vector3 size",
    "Detection3D": "std_msgs/Header header, ObjectHypothesisWithPose[] results, BoundingBox3D bbox,string id",
    "Detection3DArray": "std_msgs/Header header, Detection3D[] detections",
}


class InvalidTopicNameException(Exception):
    pass


@dataclass(frozen=True, kw_only=True)
class QoSProfile:
    depth: int
    reliability: str = "reliable"
    durability: str = "volatile"


SENSOR_DATA = QoSProfile(depth=5, reliability="best effort")
LATCHED = QoSProfile(depth=1, durability="transient local")


class Context:
    running = False

    def init(self, args=None):
        assert args == [] and not self.running  # None would read sys.argv
        self.running = True

    def try_shutdown(self):
        self.running = False


class Node:
    def __init__(self, graph, name, *, context, start_parameter_services=True):
        assert context.running
        self.graph, self.context, self.links, self.destroyed = graph, context, [], False
        graph.nodes.append(self)

    def get_topic_names_and_types(self):
        self.graph.queries += 1
        return [
            (name, [one.kind]) for name, one in self.graph.topics.items() if self.graph.queries > one.late
        ]

    def count_publishers(self, topic):
        return len(self.get_publishers_info_by_topic(topic))

    def get_publishers_info_by_topic(self, topic):
        return [SimpleNamespace(qos_profile=qos)] if (qos := self.graph.topics[topic].qos) else []

    def create_subscription(self, kind, topic, callback, qos):
        offer = self.graph.topics[topic]
        assert kind.args[0] == offer.kind
        assert qos.reliability != "reliable" or offer.qos.reliability == "reliable"
        assert qos.durability == "volatile" or offer.qos == LATCHED
        link = SimpleNamespace(topic=topic, callback=callback, queue=deque(maxlen=qos.depth))
        if qos.durability != "volatile":
            link.queue.append(offer.at(0))
        self.links.append(link)
        return link

    def destroy_subscription(self, link):
        self.links.remove(link)

    def create_publisher(self, kind, topic, qos):
        if not re.fullmatch(r"(~?/)?[A-Za-z_]\w*(/[A-Za-z_]\w*)*", topic):
            raise InvalidTopicNameException(topic)

        def publish(message):
            assert not self.destroyed and message.__msgtype__ == kind.args[0]
            self.graph.published.append((topic, self.graph.over_the_wire(message)))

        return SimpleNamespace(publish=publish)

    def destroy_node(self):
        assert self.context.running
        self.destroyed = True


class SingleThreadedExecutor:
    def __init__(self, *, context):
        self.context = context

    def add_node(self, node):
        assert node.context is self.context
        self.node = node

    def spin_once(self, timeout_sec):
        """One callback at most. When all is read, the camera takes its next picture."""
        assert self.context.running and not self.node.destroyed
        graph, links = self.node.graph, self.node.links
        if links and not any(link.queue for link in links):
            time_s = 1.7e9 + next(graph.ticks) / 30
            for link in links:
                if graph.topics[link.topic].qos != LATCHED and link.topic not in graph.silent:
                    link.queue.append(graph.topics[link.topic].at(time_s))
        if ready := next((link for link in links if link.queue), None):
            ready.callback(graph.over_the_wire(ready.queue.popleft()))
        else:
            time.sleep(0.001)

    def shutdown(self):
        assert self.context.running


class Graph:
    def __init__(self):
        self.make = Messages()
        for name, fields in VISION_MSGS.items():
            self.make.store.register(get_types_from_msg(fields.replace(",", "\n"), f"vision_msgs/msg/{name}"))
        self.topics, self.silent, self.nodes, self.published = {}, set(), [], []
        self.ticks, self.queries = count(1), 0

    def add(self, topic, at, qos=SENSOR_DATA, late=0):
        """`at` gives the message for a time. With no `qos`, the topic has no publisher."""
        self.topics[topic] = SimpleNamespace(at=at, kind=at(0).__msgtype__, qos=qos, late=late)

    def add_camera(self, name="cam", depth_frame="color", info_qos=SENSOR_DATA):
        """Red frames of a wall at 3 m, with a post at 1 m in columns 30 to 39."""
        red_bgr, depth_mm = np.full((48, 64, 3), (0, 0, 255), np.uint8), np.full((48, 64), 3000, np.uint16)
        depth_mm[:, 30:40] = 1000
        self.add(COLOR.replace("cam", name), partial(self.make.image, red_bgr, "bgr8"))
        self.add(DEPTH.replace("cam", name), partial(self.make.image, depth_mm, "16UC1", frame=depth_frame))
        for sensor in ("color", "depth"):
            self.add(f"/{name}/{sensor}/camera_info", lambda _: self.make.info(), info_qos)

    def over_the_wire(self, message):
        store, kind = self.make.store, message.__msgtype__
        message = store.deserialize_cdr(store.serialize_cdr(message, kind), kind)
        if hasattr(message, "data"):
            message.data = array("B", message.data.tobytes())
        return message

    def new(self, kind, /, **values):
        """As generated messages do, refuse a NumPy number or an int where a float belongs."""
        for field, (_, detail) in self.make.store.fielddefs[kind][1]:
            if wanted := {"float64": float, "string": str, "int32": int, "uint32": int}.get(detail[0]):
                assert isinstance(values[field], wanted), (kind, field)
        return self.make.store.types[kind](**values)

    @property
    def released(self):
        return self.nodes and all(node.destroyed and not node.context.running for node in self.nodes)


@pytest.fixture
def ros2(monkeypatch):
    graph = Graph()
    modules = {
        "rclpy": {"Context": Context, "create_node": partial(Node, graph)},
        "rclpy.executors": {"SingleThreadedExecutor": SingleThreadedExecutor},
        "rclpy.exceptions": {"InvalidTopicNameException": InvalidTopicNameException},
        "rclpy.qos": {
            "QoSProfile": QoSProfile,
            "qos_profile_sensor_data": SENSOR_DATA,
            "DurabilityPolicy": SimpleNamespace(TRANSIENT_LOCAL=LATCHED.durability),
        },
    }
    for kind in graph.make.store.types:
        package, _, name = kind.split("/")
        modules.setdefault(f"{package}.msg", {})[name] = partial(graph.new, kind)
    for name, members in modules.items():
        monkeypatch.setitem(sys.modules, name, SimpleNamespace(**members))
    monkeypatch.setattr("rgbd_edge.capture.ros.live.SETTLE_S", 0.02)
    monkeypatch.setattr("rgbd_edge.capture.ros.live.STALL_S", 0.3)
    monkeypatch.setattr("rgbd_edge.capture.streams.STALL_S", 0.3)
    return graph
