"""Playing ROS 1 and ROS 2 bags, with no ROS installed."""

import logging
from collections.abc import Collection, Iterator
from contextlib import ExitStack, contextmanager
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np

from rgbd_edge.capture.options import SourceOptions
from rgbd_edge.capture.ros.messages import Transforms, encoding_of, stamp_ns
from rgbd_edge.capture.ros.topics import IMAGE_TYPES, INFO_TYPE, RosSource, Stream, choose_topics, info_topic
from rgbd_edge.capture.streams import Image
from rgbd_edge.core.errors import InputError, brief
from rgbd_edge.core.system import import_sdk

logger = logging.getLogger(__name__)

_MAX_TF_MESSAGES = 10_000  # of each topic
_SIGNATURES = {".bag": b"#ROSBAG V2.0", ".db3": b"SQLite format 3", ".mcap": b"\x89MCAP"}


class BagSource(RosSource):
    _patience_s = 2.0  # a busy recorder writes one topic well behind another

    def __init__(self, name: str, options: SourceOptions) -> None:
        super().__init__(name, options)
        highlevel, types = (
            import_sdk(f"rosbags.{part}", "A ROS bag", 'In the rgbd-edge checkout, run: pip install ".[ros]"')
            for part in ("highlevel", "typesys")
        )
        self._path = Path(name).expanduser()
        if self._path.name == "metadata.yaml":
            self._path = self._path.parent
        _check_signature(self._path)
        with ExitStack() as stack:
            with self._reading():
                # Bags from before ROS 2 Iron do not define their types.
                store = types.get_typestore(types.Stores.ROS2_HUMBLE)
                self._bag = stack.enter_context(highlevel.AnyReader([self._path], default_typestore=store))
            samples = {topic: one for topic in self._topics_of(IMAGE_TYPES) if (one := self._first(topic))}
            encodings = {topic: encoding_of(sample) for topic, sample in samples.items()}
            frame_ids = {topic: sample.header.frame_id.strip("/") for topic, sample in samples.items()}
            asked = options.get("color_topic"), options.get("depth_topic")
            topics = choose_topics(encodings, *asked, str(self._path), frame_ids)
            infos = self._topics_of([INFO_TYPE])
            streams = {
                sensor: Stream(topic, samples[topic], self._first(info_topic(topic, infos)))
                for sensor, topic in topics.items()
            }
            self._use(streams, str(self._path))
            self._cleanup = stack.pop_all()

    @staticmethod
    def paths(name: str, options: SourceOptions) -> list[Path]:
        path = Path(name).expanduser()
        return [path.parent if path.name == "metadata.yaml" else path]

    def close(self) -> None:
        super().close()
        self._cleanup.close()

    def _images(self) -> Iterator[Image]:
        sensors = {topic: sensor for sensor, topic in self._topics.items()}
        for topic, received_s, message in self._messages(sensors):
            yield sensors[topic], stamp_ns(message) / 1e9 or received_s, message  # some stamp nothing

    def _topics_of(self, types: Collection[str]) -> set[str]:
        return {link.topic for link in self._bag.connections if link.msgtype in types}

    def _first(self, topic: str | None) -> Any:
        return next((message for _, _, message in self._messages([topic])), None)

    def _messages(self, topics: Collection[str | None]) -> Iterator[tuple[str, float, Any]]:
        if links := [link for link in self._bag.connections if link.topic in topics]:  # none would mean all
            with self._reading():
                for link, received_ns, data in self._bag.messages(links):
                    yield link.topic, received_ns / 1e9, self._bag.deserialize(data, link.msgtype)

    def _transform(self, source: str, target: str) -> np.ndarray | None:
        transforms = Transforms()
        for ending in ("/tf_static", "/tf"):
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
                f"{self._path} cannot be read as a ROS bag ({brief(error)}). If its recording was cut "
                "short, repair it with rosbag reindex, ros2 bag reindex or mcap recover."
            ) from error


def _check_signature(path: Path) -> None:
    """The reader goes by a file's suffix, and would take any other content for damage."""
    if path.is_dir():
        return
    with path.open("rb") as file:
        head = file.read(32)
    suffix = next((suffix for suffix, start in _SIGNATURES.items() if head.startswith(start)), None)
    if suffix is None:
        what = "a Git LFS pointer" if head.startswith(b"version https://git-lfs") else "not a ROS bag"
        raise InputError(f"{path} is {what if head else 'empty'}. Copy or download the recording again.")
    if suffix != path.suffix:
        raise InputError(f"{path} is a {suffix} file under another name. Rename it to end in {suffix}.")
