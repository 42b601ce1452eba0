"""A camera that a ROS 2 driver node owns."""

import logging
import threading
import time
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import ExitStack, suppress
from functools import partial
from importlib.util import find_spec
from typing import Any, NamedTuple

import numpy as np

from rgbd_edge.capture.options import DEFAULT_MAX_SKEW_MS, SourceOptions
from rgbd_edge.capture.pairing import Pair
from rgbd_edge.capture.ros.messages import Transforms, stamp_ns
from rgbd_edge.capture.ros.node import (
    LARGE_MESSAGE_PROFILE,
    PROFILE_VARIABLE,
    message_class,
    resolve_topic,
    ros_module,
    shared_node,
)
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

logger = logging.getLogger(__name__)

SETTLE_S = 1.0  # discovery finds a node's topics one by one
MAX_WAIT_S = 0.05  # a frame that waited longer for its reader gives way to a newer one
_QUEUE = 30  # images of each topic, so that those sent again after a loss find room
_STATIC_TF = "/tf_static"
_REMEDY = "Check that the driver node runs, with this ROS_DOMAIN_ID and RMW_IMPLEMENTATION."
_LOSS_REMEDY = (
    f"With Fast DDS, start the driver and this program with {PROFILE_VARIABLE}={LARGE_MESSAGE_PROFILE}"
)


class _Arrival(NamedTuple):
    message: Any
    at_s: float


class Ros2Source(RosSource, SdkSource):
    """The source ros2 looks at the topics in the node's namespace, and ros2:/front at those under /front."""

    _stall_remedy = _REMEDY

    def __init__(self, name: str, options: SourceOptions) -> None:
        super().__init__(name, options)
        self._types: dict[str, str] = {}
        self._first: dict[str | None, Any] = {}  # by topic
        self._newest: dict[str, _Arrival] = {}  # by sensor
        self._queue: deque[Image] = deque(maxlen=2 * _QUEUE)
        self._arrived = threading.Condition()
        self._received, self._loss_told = 0, False
        with ExitStack() as self._links:
            self._node = self._links.enter_context(shared_node())
            self._use(self._listen(self._discover(name.partition(":")[2])), "ROS 2")
            self._links = self._links.pop_all()
        # One topic connects before the other, and its first images never had a partner.
        start_s = max(stamp_ns(self._first[topic]) for topic in self._topics.values()) / 1e9
        with self._arrived:
            while self._queue and self._queue[0][1] < start_s - DEFAULT_MAX_SKEW_MS / 1000:
                self._queue.popleft()

    def _discover(self, namespace: str) -> dict[str, str]:
        own = self._node.get_namespace()
        prefix = (
            resolve_topic(self._node, namespace.rstrip("/"), False)
            if namespace.strip("/")
            else namespace or own
        )
        asked = {sensor: self._asked(sensor) for sensor in ("color", "depth")}
        changed_s = time.monotonic()

        def chosen() -> bool:
            nonlocal changed_s
            listed = self._node.get_topic_names_and_types()  # with those that are only listened to
            types = {
                topic: kind
                for topic, (kind, *_) in listed
                if (kind in (*IMAGE_TYPES, INFO_TYPE) or topic == _STATIC_TF)
                and self._node.count_publishers(topic)
            }
            if types != self._types:
                self._types, changed_s = types, time.monotonic()
            with suppress(CameraError):
                topics = self._choose(prefix, asked).values()
                # Without a CameraInfo there are no positions, so one that may yet come is waited for.
                calibrated = self._given_rig.first or any(info_topic(one, types) for one in topics)
                return bool(calibrated) and time.monotonic() - changed_s >= SETTLE_S
            return False

        _wait(chosen)
        return self._choose(prefix, asked)

    def _asked(self, sensor: str) -> str | None:
        """The topic that an option names, or that the name "color" or "depth" is remapped to."""
        if stated := self._options.get(f"{sensor}_topic"):
            return NO_TOPIC if stated == NO_TOPIC else resolve_topic(self._node, str(stated))
        remapped = resolve_topic(self._node, sensor)
        return None if remapped == resolve_topic(self._node, sensor, False) else remapped

    def _choose(self, namespace: str, asked: dict[str, str | None]) -> dict[str, str]:
        """By name alone, since listening to a topic makes its driver start computing it."""
        where = "ROS 2" if namespace == "/" else f"The ROS 2 namespace {namespace}"
        images = sorted(topic for topic, kind in self._types.items() if kind in IMAGE_TYPES)
        inside = [
            one for one in images if one.startswith(f"{namespace.rstrip('/')}/") or one in asked.values()
        ]
        if not inside:
            elsewhere = f"Give the source ros2:/NAMESPACE of one of: {', '.join(images)}."
            raise CameraError(f"{where} has no image topic. {elsewhere if images else _REMEDY}")
        try:
            topics = choose_topics(dict.fromkeys(inside, ""), asked["color"], asked["depth"], where)
        except InputError as error:  # a driver that is restarting looks the same, so trying again may help
            raise CameraError(str(error)) from error
        for sensor, topic in asked.items():
            if sensor not in topics and topic != NO_TOPIC:
                raise CameraError(
                    f"{where} has no {sensor} topic. Give `{sensor}_topic` its name, or {NO_TOPIC} to run "
                    f"without. Found: {', '.join(inside)}."
                )
        return topics

    def _listen(self, topics: dict[str, str]) -> dict[str, Stream]:
        """Subscribe to the images, and wait for a first one of each and for their CameraInfo."""
        known = [topic for topic, kind in self._types.items() if kind == INFO_TYPE]
        infos = {topic: info for topic in topics.values() if (info := info_topic(topic, known))}
        wanted = {*infos.values(), *topics.values()}
        for sensor, topic in topics.items():
            self._subscribe(self._links, topic, partial(self._receive, sensor, topic))
        with ExitStack() as links:
            for topic in set(infos.values()):
                self._subscribe(links, topic, partial(self._first.__setitem__, topic))
            _wait(lambda: wanted <= self._first.keys())
        needed = set(topics.values()) if self._given_rig.first else wanted
        if silent := sorted(needed - self._first.keys()):
            remedy = f"Its images are lost on the way. {_LOSS_REMEDY}" if self.lost else _REMEDY
            raise CameraError(f"Nothing came on {', '.join(silent)} in {STALL_S:g} s. {remedy}")
        return {
            sensor: Stream(topic, self._first[topic], self._first.get(infos.get(topic)))
            for sensor, topic in topics.items()
        }

    def _transform(self, source: str, target: str) -> np.ndarray | None:
        transforms = Transforms()
        if _STATIC_TF in self._types:
            with ExitStack() as links:
                self._subscribe(links, _STATIC_TF, transforms.add)
                _wait(lambda: transforms.between(source, target) is not None)
        return transforms.between(source, target)

    def _subscribe(self, links: ExitStack, topic: str, callback: Callable[[Any], object]) -> None:
        """Ask for as much as every publisher offers. Asking for more would bring nothing at all."""
        qos, kind = ros_module("rclpy.qos"), self._types[topic]
        offers = [publisher.qos_profile for publisher in self._node.get_publishers_info_by_topic(topic)]
        profile, latched = qos.QoSProfile(depth=_QUEUE), qos.DurabilityPolicy.TRANSIENT_LOCAL
        # What is sent once reaches only those who ask for the past. Old images are never wanted.
        if kind not in IMAGE_TYPES and any(offer.durability == latched for offer in offers):
            profile = qos.QoSProfile(depth=100, durability=latched)
        # A large message goes in pieces. Unless a lost piece is sent again, few images arrive whole.
        if any(offer.reliability == qos.ReliabilityPolicy.BEST_EFFORT for offer in offers):
            profile.reliability = qos.ReliabilityPolicy.BEST_EFFORT
        events = ros_module("rclpy.event_handler" if find_spec("rclpy.event_handler") else "rclpy.qos_event")
        subscribe = partial(
            self._node.create_subscription, message_class(kind), topic, lambda one: callback(one), profile
        )
        try:
            on_lost = self._count_lost if kind in IMAGE_TYPES else None
            link = subscribe(event_callbacks=events.SubscriptionEventCallbacks(message_lost=on_lost))
        except events.UnsupportedEventTypeError:
            logger.warning("This ROS middleware does not report the images that it loses on %s.", topic)
            link = subscribe()
        links.callback(self._node.destroy_subscription, link)

    def _receive(self, sensor: str, topic: str, message: Any) -> None:
        self._first.setdefault(topic, message)
        with self._arrived:
            self._received += 1
            self._newest[sensor] = arrival = _Arrival(message, time.monotonic())
            if len(self._queue) == self._queue.maxlen and self._queue[0][0] == min(self._sensors):
                self.dropped += 1  # a frame counts once, by its color
            self._queue.append(
                (sensor, stamp_ns(message) / 1e9 or time.time(), arrival)
            )  # some stamp nothing
            self._arrived.notify()

    def _count_lost(self, event: Any) -> None:
        self.lost += event.total_count_change
        if not self._loss_told and self.lost > max(10, 0.05 * self._received):
            self._loss_told = True
            sent = self.lost + self._received
            logger.warning("%s lost %d of %d images on the way. %s", self.name, self.lost, sent, _LOSS_REMEDY)

    def _poll(self) -> list[Image]:
        with self._arrived:
            self._arrived.wait_for(lambda: self._queue, POLL_MS / 1000)
            return [self._queue.popleft() for _ in range(len(self._queue))]

    def _pairs(self) -> Iterator[Pair]:
        """A reader that is slower than the camera gets the newest frame."""
        asked_s = time.monotonic()
        for time_s, color, depth in super()._pairs():
            taken = {sensor: one for sensor, one in (("color", color), ("depth", depth)) if one}
            waited_s = asked_s - max(one.at_s for one in taken.values())
            if waited_s > MAX_WAIT_S and all(
                self._newest[sensor] is not one for sensor, one in taken.items()
            ):
                self.dropped += 1
            else:
                yield time_s, color and color.message, depth and depth.message
                asked_s = time.monotonic()

    def _stop(self) -> None:
        self._links.close()


def _wait(done: Callable[[], bool]) -> None:
    end_s = time.monotonic() + STALL_S
    while not done() and time.monotonic() < end_s:
        time.sleep(0.02)
