"""Playing ROS 1 and ROS 2 bags, with no ROS installed."""

import logging
from collections.abc import Collection, Iterator
from contextlib import ExitStack, contextmanager
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np

from rgbd_edge.capture.pairing import pair_stream
from rgbd_edge.capture.ros.frames import FrameMaker, Stream
from rgbd_edge.capture.ros.messages import encoding_of, stamp_s
from rgbd_edge.capture.ros.topics import IMAGE_TYPES, INFO_TYPE, choose_topics, info_topic
from rgbd_edge.capture.ros.transforms import TF_TOPICS, Transforms
from rgbd_edge.capture.source import Source, SourceOptions
from rgbd_edge.core.errors import InputError
from rgbd_edge.core.frame import Frame
from rgbd_edge.core.system import import_sdk

logger = logging.getLogger(__name__)

_PATIENCE_S = 2.0  # a busy recorder writes one topic well behind another
_MAX_TF_MESSAGES = 10_000  # of each topic


class BagSource(Source):
    def __init__(self, source: str, options: SourceOptions) -> None:
        highlevel, types = (
            import_sdk(f"rosbags.{part}", "A ROS bag", 'In the rgbd-edge checkout, run: pip install ".[ros]"')
            for part in ("highlevel", "typesys")
        )
        self._path = Path(source).expanduser()
        self._max_skew_ms = options.max_skew_ms
        with ExitStack() as stack:
            with self._reading():
                # Bags from before ROS 2 Iron do not define their types.
                store = types.get_typestore(types.Stores.ROS2_HUMBLE)
                self._bag = stack.enter_context(highlevel.AnyReader([self._path], default_typestore=store))
            samples = {topic: one for topic in self._topics_of(IMAGE_TYPES) if (one := self._first(topic))}
            encodings = {topic: encoding_of(sample) for topic, sample in samples.items()}
            self._topics = choose_topics(encodings, options, str(self._path))
            infos = self._topics_of([INFO_TYPE])
            streams = {
                sensor: Stream(topic, samples[topic], self._first(info_topic(topic, infos)))
                for sensor, topic in self._topics.items()
            }
            self._maker = FrameMaker(streams, self._between, options)
            self._cleanup = stack.pop_all()
        chosen = ", ".join(f"{sensor} from {topic}" for sensor, topic in sorted(self._topics.items()))
        super().__init__(f"{self._path}: {chosen}")

    def close(self) -> None:
        super().close()
        self._cleanup.close()

    def _frames(self) -> Iterator[Frame]:
        sensors = {topic: sensor for sensor, topic in self._topics.items()}
        items = (
            (sensors[topic], stamp_s(message) or received_s, message)  # some publishers stamp nothing
            for topic, received_s, message in self._messages(sensors)
        )
        if len(sensors) == 1:
            for sensor, time_s, message in items:
                yield self._maker.frame(time_s, **{"color": None, "depth": None, sensor: message})
            return
        pairs = 0
        for time_s, color, depth in pair_stream(items, self._max_skew_ms / 1000, self._count, _PATIENCE_S):
            pairs += color is not None and depth is not None
            yield self._maker.frame(time_s, color, depth)
        if not pairs:
            raise InputError(
                f"No color image in {self._path} has a depth image within {self._max_skew_ms:g} ms. "
                "Raise --max-skew-ms, or check that both topics are stamped by one clock."
            )

    def _count(self) -> None:
        self.unpaired += 1

    def _topics_of(self, types: Collection[str]) -> set[str]:
        return {link.topic for link in self._bag.connections if link.msgtype in types}

    def _first(self, topic: str | None) -> Any:
        return next((message for _, _, message in self._messages([topic])), None)

    def _messages(self, topics: Collection[str | None]) -> Iterator[tuple[str, float, Any]]:
        if links := [link for link in self._bag.connections if link.topic in topics]:  # none would mean all
            with self._reading():
                for link, received_ns, data in self._bag.messages(links):
                    yield link.topic, received_ns / 1e9, self._bag.deserialize(data, link.msgtype)

    def _between(self, source: str, target: str) -> np.ndarray | None:
        transforms = Transforms()
        for ending in TF_TOPICS:
            topics = [link.topic for link in self._bag.connections if f"/{link.topic}".endswith(ending)]
            for _, _, message in islice(self._messages(topics), _MAX_TF_MESSAGES):
                transforms.add(message)
            if (matrix := transforms.between(source, target)) is not None:
                logger.info("Registering depth from %s to %s by the bag's tf.", target, source)
                return matrix
        return None

    @contextmanager
    def _reading(self) -> Iterator[None]:
        try:
            yield
        except Exception as error:  # each storage and codec under rosbags raises its own kinds
            raise InputError(
                f"{self._path} cannot be read as a ROS bag ({error}). If its recording was cut short, repair "
                "it with rosbag reindex, ros2 bag reindex or mcap recover."
            ) from error
