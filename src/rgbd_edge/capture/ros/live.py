"""A camera that a ROS 2 driver node owns."""

import time
from collections.abc import Callable
from contextlib import ExitStack
from functools import partial
from typing import Any

import numpy as np

from rgbd_edge.capture.options import SourceOptions
from rgbd_edge.capture.ros.messages import Transforms, stamp_ns
from rgbd_edge.capture.ros.node import message_class, own_node, ros_module
from rgbd_edge.capture.ros.topics import (
    IMAGE_TYPES,
    INFO_TYPE,
    NO_TOPIC,
    RosSource,
    Stream,
    choose_topics,
    info_topic,
)
from rgbd_edge.capture.streams import POLL_MS, STALL_S, Image, SdkSource
from rgbd_edge.core.errors import CameraError, InputError

SETTLE_S = 1.0  # discovery finds a node's topics one by one
_STATIC_TF = "/tf_static"
_REMEDY = "Check that the driver node runs, with this ROS_DOMAIN_ID and RMW_IMPLEMENTATION."


class Ros2Source(RosSource, SdkSource):
    """The source ros2 looks at every topic, and ros2:/front at those under /front."""

    _stall_remedy = _REMEDY

    def __init__(self, name: str, options: SourceOptions) -> None:
        super().__init__(name, options)
        self._arrived: list[Image] = []
        with ExitStack() as stack:
            self._node = stack.enter_context(own_node("rgbd_edge_camera"))
            self._executor = ros_module("rclpy.executors").SingleThreadedExecutor(context=self._node.context)
            stack.callback(self._executor.shutdown)
            self._executor.add_node(self._node)
            self._types: dict[str, str] = {}
            self._topics = self._discover(name.partition(":")[2])
            self._use(self._first_messages(), "ROS 2")
            for sensor, topic in self._topics.items():
                self._subscribe(topic, partial(self._receive, sensor))
            self._cleanup = stack.pop_all()

    def _discover(self, namespace: str) -> dict[str, str]:
        prefix = f"/{namespace.strip('/')}/".replace("//", "/")
        changed_s = time.monotonic()

        def settled() -> bool:
            nonlocal changed_s
            listed = self._node.get_topic_names_and_types()  # with those that are only listened to
            types = {topic: kinds[0] for topic, kinds in listed if self._node.count_publishers(topic)}
            if types != self._types:
                self._types, changed_s = types, time.monotonic()
            return time.monotonic() - changed_s >= SETTLE_S

        def chosen() -> bool:
            try:
                return settled() and bool(self._choose(prefix))
            except CameraError:
                return False

        self._wait(chosen)
        return self._choose(prefix)

    def _choose(self, prefix: str) -> dict[str, str]:
        """By name alone, since listening to a topic makes its driver start computing it."""
        where = "ROS 2" if prefix == "/" else f"The ROS 2 namespace {prefix}"
        images = [name for name, kind in self._types.items() if kind in IMAGE_TYPES]
        if not (encodings := {name: "" for name in images if name.startswith(prefix)}):
            raise CameraError(f"{where} has no image topic. {_REMEDY}")
        try:
            topics = choose_topics(encodings, self._options, where)
        except InputError as error:  # a driver that is restarting looks the same, so trying again may help
            raise CameraError(str(error)) from error
        for sensor in ("color", "depth"):
            if sensor not in topics and self._options.get(f"{sensor}_topic") != NO_TOPIC:
                raise CameraError(
                    f"{where} has no {sensor} topic. Give `{sensor}_topic` its name, or {NO_TOPIC} to run "
                    f"without. Found: {', '.join(sorted(encodings))}."
                )
        return topics

    def _first_messages(self) -> dict[str, Stream]:
        known = [topic for topic, kind in self._types.items() if kind == INFO_TYPE]
        infos = {topic: info for topic in self._topics.values() if (info := info_topic(topic, known))}
        wanted = {*infos.values(), *self._topics.values()}
        got: dict[str | None, Any] = {}
        links = [self._subscribe(topic, partial(got.__setitem__, topic)) for topic in sorted(wanted)]
        self._wait(lambda: wanted <= got.keys())
        for link in links:
            self._node.destroy_subscription(link)
        needed = set(self._topics.values()) if self._given_rig else wanted
        if silent := sorted(needed - got.keys()):
            raise CameraError(f"Nothing came on {', '.join(silent)} in {STALL_S:g} s. {_REMEDY}")
        return {
            sensor: Stream(topic, got[topic], got.get(infos.get(topic)))
            for sensor, topic in self._topics.items()
        }

    def _transform(self, source: str, target: str) -> np.ndarray | None:
        if _STATIC_TF not in self._types:
            return None
        transforms = Transforms()
        link = self._subscribe(_STATIC_TF, transforms.add)
        self._wait(lambda: transforms.between(source, target) is not None)
        self._node.destroy_subscription(link)
        return transforms.between(source, target)

    def _subscribe(self, topic: str, callback: Callable[[Any], object]) -> Any:
        qos = ros_module("rclpy.qos")
        profile, latched = qos.qos_profile_sensor_data, qos.DurabilityPolicy.TRANSIENT_LOCAL
        offers = [publisher.qos_profile for publisher in self._node.get_publishers_info_by_topic(topic)]
        # What is sent once reaches only those who ask for the past. Old images are never wanted.
        if self._types[topic] not in IMAGE_TYPES and any(offer.durability == latched for offer in offers):
            profile = qos.QoSProfile(depth=100, durability=latched)
        return self._node.create_subscription(message_class(self._types[topic]), topic, callback, profile)

    def _wait(self, done: Callable[[], bool]) -> None:
        end_s = time.monotonic() + STALL_S
        while not done() and time.monotonic() < end_s:
            self._executor.spin_once(timeout_sec=POLL_MS / 1000)

    def _receive(self, sensor: str, message: Any) -> None:
        self._arrived.append((sensor, stamp_ns(message) / 1e9 or time.time(), message))  # some stamp nothing

    def _poll(self) -> list[Image]:
        self._executor.spin_once(timeout_sec=POLL_MS / 1000)
        arrived, self._arrived = self._arrived, []
        return arrived

    def _stop(self) -> None:
        self._cleanup.close()
