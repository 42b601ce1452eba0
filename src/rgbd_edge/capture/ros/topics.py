"""Which topics hold a camera's color and depth, and how their messages become aligned frames."""

import re
from abc import abstractmethod
from collections.abc import Collection, Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from rgbd_edge.calibrate.rig import Rig
from rgbd_edge.capture.depth_units import confirm_distances
from rgbd_edge.capture.ros.messages import color_rgb, depth_m, encoding_of, intrinsics_of, stamp_ns
from rgbd_edge.capture.source import Aligner
from rgbd_edge.capture.streams import StreamSource
from rgbd_edge.core.errors import InputError
from rgbd_edge.core.frame import Frame, Intrinsics

IMAGE_TYPES = ("sensor_msgs/msg/Image", "sensor_msgs/msg/CompressedImage")
INFO_TYPE = "sensor_msgs/msg/CameraInfo"
NO_TOPIC = "none"
# What image_transport puts below an image topic, and which of those each sensor reads, the most exact first.
_TRANSPORT = re.compile("/(compressedDepth|compressed|zstd)$")
_READABLE = {"color": ("", "/compressed"), "depth": ("", "/compressedDepth", "/compressed")}
_SENSOR_WORDS = re.compile("color|colour|rgb|depth|aligned|registered|image", re.IGNORECASE)
_NOT_A_VIEW = re.compile(r"confidence|disparity|(^|[/_])(ir|infra\w*)($|[/_])", re.IGNORECASE)
_ALIGNED = re.compile(r"(?<!un)(aligned|registered)|depth_to_(rgb|color)", re.IGNORECASE)
_RECTIFIED = re.compile(r"(^|[/_])rect(ified)?($|[/_])")


@dataclass(frozen=True)
class Stream:
    """An image topic, one of its messages, and its CameraInfo if it has one."""

    topic: str
    sample: Any
    info: Any = None

    @property
    def frame_id(self) -> str:
        return self.sample.header.frame_id.strip("/")

    @property
    def intrinsics(self) -> Intrinsics | None:
        # A RealSense D405's color is image_rect_raw, and still has its distortion.
        raw_color = "rect_raw" in self.topic and not _is_depth(self.topic, encoding_of(self.sample))
        rectified = bool(_RECTIFIED.search(self.topic)) and not raw_color
        return self.info and intrinsics_of(self.info, self.topic, rectified)


class RosSource(StreamSource):
    """What a bag and a running driver share. Its images are messages, decoded only once they are paired."""

    @abstractmethod
    def _transform(self, source: str, target: str) -> np.ndarray | None:
        """As `Transforms.between`."""

    def _use(self, streams: Mapping[str, Stream], where: str) -> None:
        """`streams` holds "color", "depth" or both."""
        self._sensors = self._topics = {sensor: stream.topic for sensor, stream in streams.items()}
        chosen = ", ".join(f"{sensor} from {topic}" for sensor, topic in sorted(self._topics.items()))
        self.description = f"{where}: {chosen}"
        color, depth, units = streams.get("color"), streams.get("depth"), self._units_per_meter
        if depth:
            in_meters = "FC1" in encoding_of(depth.sample) and not units
            standard = f"{'meters' if in_meters else 'millimeters'} (the ROS standard)"
            scale = f"{units:g} units per meter (as given)" if units else standard
            confirm_distances([depth_m(depth.sample, depth.topic, units)], depth.topic, scale, in_meters)
        if color and depth:
            rig = self._rig(color, depth)
        else:
            given = self._given_rig
            rig = given if given.first else Rig((color or streams["depth"]).intrinsics)
        self._aligner = Aligner(rig, self._options)
        seen_from = color or (None if rig.second else depth)
        self._frame_id = (seen_from.frame_id or None) if seen_from else None

    def _rig(self, color: Stream, depth: Stream) -> Rig:
        given = self._given_rig
        one_camera = _camera(color.topic) == _camera(depth.topic) and _may_match(
            color.frame_id, depth.frame_id
        )
        named_aligned = one_camera and _ALIGNED.search(depth.topic)
        if given.second and not named_aligned:
            return given
        first, second = given.first or color.intrinsics, depth.intrinsics
        if named_aligned or color.frame_id == depth.frame_id:
            # From one viewpoint, the two may still differ in size or in being rectified.
            alike = given.first or not first or not second or _same_view(first, second)
            return Rig(first or second, None if alike else second)
        matrix = self._transform(color.frame_id, depth.frame_id) if first and second else None
        if matrix is None:
            lacking = "no fixed tf between the two" if first and second else "not both cameras' CameraInfo"
            raise InputError(
                f"{depth.topic} (frame {depth.frame_id!r}) is not aligned to {color.topic} (frame "
                f"{color.frame_id!r}), and the source has {lacking}. Give a `calibration` with both cameras, "
                "or an aligned `depth_topic`, or set `color_topic` to none."
            )
        return Rig(first, second, matrix[:3, :3], matrix[:3, 3])

    def _frame(self, time_s: float, color: Any, depth: Any) -> Frame:
        rgb = color and color_rgb(color, self._topics["color"])
        meters = depth and depth_m(depth, self._topics["depth"], self._units_per_meter)
        stamp = stamp_ns(color or depth) or None
        return replace(super()._frame(time_s, rgb, meters), frame_id=self._frame_id, stamp_ns=stamp)


def choose_topics(
    encodings: Mapping[str, str],
    color: str | None,
    depth: str | None,
    where: str,
    frame_ids: Mapping[str, str] | None = None,
) -> dict[str, str]:
    """The topic of "color" and of "depth", where there is one.

    Args:
        encodings: Of each image topic, or "" where that is not known.
        color: The topic that was asked for, NO_TOPIC, or None to find one.
        depth: The same for depth.
        where: The bag or the namespace, for messages.
        frame_ids: Of each image topic, where they are known.
    """
    asked, offered, frames = {"color": color, "depth": depth}, _by_sensor(encodings), frame_ids or {}
    chosen: dict[str, str] = {}
    # What was asked for comes first, since it decides which camera the other sensor is of.
    for sensor in sorted(asked, key=lambda sensor: asked[sensor] is None):
        name, candidates = asked[sensor], offered[sensor]
        if name == NO_TOPIC:
            continue
        if name is not None:
            candidates = [topic for topic in encodings if topic.strip("/") == name.strip("/")]
            if not candidates:
                raise InputError(f"{where} has no images on {name}. {_choices(sensor, encodings)}")
        elif chosen and candidates:
            ((other, partner),) = chosen.items()
            if not (candidates := _of_same_camera(partner, offered[other], candidates, frames)):
                raise InputError(
                    f"{where} has no {sensor} of the camera of {partner}. {_choices(sensor, offered[sensor])}"
                )
        if sensor == "depth":
            candidates = [topic for topic in candidates if _ALIGNED.search(topic)] or candidates
        if len(candidates) > 1:
            raise InputError(f"{where} has several {sensor} topics. {_choices(sensor, candidates)}")
        if candidates:
            chosen[sensor] = candidates[0]
    if not chosen:
        remedy = _choices("color", encodings) if encodings else "Record Image or CompressedImage topics."
        raise InputError(f"{where} has no color or depth topic. {remedy}")
    if packed := next((topic for topic in chosen.values() if topic.endswith("/zstd")), None):
        raise InputError(
            f"{packed} is compressed with zstd, which is not read. Use the raw or compressed topic."
        )
    return chosen


def _by_sensor(encodings: Mapping[str, str]) -> dict[str, list[str]]:
    """The image streams of each sensor, each in its most exact transport."""
    views = [topic for topic in encodings if not _NOT_A_VIEW.search(topic)]
    depth = [topic for topic in views if _is_depth(topic, encodings[topic])]
    color = [topic for topic in views if topic not in depth and not _names_depth(topic)]
    color = [topic for topic in color if not re.match("mono|8UC1", encodings[topic])] or color
    offered: dict[str, list[str]] = {"color": [], "depth": []}
    for sensor, topics in (("color", color), ("depth", depth)):
        for base in sorted(set(map(_base, topics))):
            transports = [base + end for end in (*_READABLE[sensor], "/zstd") if base + end in topics]
            offered[sensor] += transports[:1]
    return offered


def _of_same_camera(
    partner: str, rivals: Collection[str], candidates: Collection[str], frames: Mapping[str, str]
) -> list[str]:
    """Those of `candidates` that best fit `partner`. `rivals` are all the topics of the partner's sensor."""

    def kinship(topic: str, other: str) -> tuple[bool, ...]:
        """Two drivers may give the same frame ids, so the topics' names break a tie."""
        frame, others = frames.get(topic, ""), frames.get(other, "")
        return _may_match(frame, others), _camera(topic) == _camera(other), bool(frame) and frame == others

    free = {
        topic: kinship(topic, partner)
        for topic in candidates
        if all(kinship(topic, rival)[:2] <= kinship(topic, partner)[:2] for rival in rivals)
    }
    return [topic for topic, kin in free.items() if kin == max(free.values())]


def _camera(name: str) -> str:
    """What comes before the sensor: "front" for the topic /front/color/image or front_depth_frame."""
    return _SENSOR_WORDS.split(name, maxsplit=1)[0].strip("/_")


def _may_match(frame_id: str, other: str) -> bool:
    return not frame_id or not other or _camera(frame_id) == _camera(other)


def info_topic(image_topic: str, info_topics: Collection[str]) -> str | None:
    """The CameraInfo topic under or beside an image topic."""
    base = _base(image_topic)
    names = (f"{base}/camera_info", re.sub("[^/]*$", "camera_info", base, count=1))
    return next((name for name in names if name in info_topics), None)


def _is_depth(topic: str, encoding: str) -> bool:
    if encoding in ("", "mono16", "png"):
        return _names_depth(topic)
    return encoding in ("16UC1", "32FC1", "64FC1")


def _names_depth(topic: str) -> bool:
    """/depth_camera/color/image is color."""
    words = re.findall("(?:aligned_)?depth(?:_to_[a-z]+)?|(?:color|rgb)(?:_to_depth)?", _base(topic).lower())
    return bool(words) and not words[-1].startswith(("color", "rgb"))


def _base(topic: str) -> str:
    return _TRANSPORT.sub("", topic)


def _choices(sensor: str, topics: Collection[str]) -> str:
    return f"Give `{sensor}_topic` one of: {', '.join([*sorted(topics), NO_TOPIC])}."


def _same_view(first: Intrinsics, second: Intrinsics) -> bool:
    """Distortion is left out: drivers often state none for depth that they aligned to a raw image."""
    return first.size_px == second.size_px and np.allclose(first.matrix, second.matrix, atol=0.01)
