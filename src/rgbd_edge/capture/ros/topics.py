"""Which topics hold the color, the depth and their cameras."""

import re
from collections.abc import Collection, Mapping

from rgbd_edge.capture.source import SourceOptions
from rgbd_edge.core.errors import InputError

IMAGE_TYPES = ("sensor_msgs/msg/Image", "sensor_msgs/msg/CompressedImage")
INFO_TYPE = "sensor_msgs/msg/CameraInfo"
NO_TOPIC = "none"
_TRANSPORTS = ("/compressedDepth", "/compressed")
_NOT_A_VIEW = re.compile(r"confidence|disparity|(^|[/_])(ir|infra\w*)($|[/_])", re.IGNORECASE)
_ALIGNED = re.compile(r"(?<!un)(aligned|registered)|depth_to_(rgb|color)", re.IGNORECASE)


def choose_topics(encodings: Mapping[str, str], options: SourceOptions, where: str) -> dict[str, str]:
    """The topic of "color" and of "depth", where there is one, given each image topic's encoding or ""."""
    views = [topic for topic in encodings if not _NOT_A_VIEW.search(topic)]
    depth = [topic for topic in views if _is_depth(topic, encodings[topic])]
    color = [topic for topic in views if topic not in depth and not _names_depth(topic)]
    color = [topic for topic in color if not re.match("mono|8UC1", encodings[topic])] or color
    chosen = {}
    for sensor, asked, candidates in (
        ("depth", options.depth_topic, [topic for topic in depth if says_aligned(topic)] or depth),
        ("color", options.color_topic, color),
    ):
        if asked == NO_TOPIC:
            continue
        if asked is not None:
            candidates = [topic for topic in encodings if topic.strip("/") == asked.strip("/")]
            if not candidates:
                raise InputError(f"{where} has no images on {asked}. {_choices(sensor, encodings)}")
        # Of one stream in several transports, the most exact.
        bases = {_base(topic): topic for topic in sorted(candidates, key=_loss, reverse=True)}
        if len(bases) > 1:
            raise InputError(f"{where} has several {sensor} topics. {_choices(sensor, bases.values())}")
        if bases:
            chosen[sensor] = bases.popitem()[1]
    if not chosen:
        remedy = _choices("color", encodings) if encodings else "Record Image or CompressedImage topics."
        raise InputError(f"{where} has no color or depth topic. {remedy}")
    return chosen


def info_topic(image_topic: str, info_topics: Collection[str]) -> str | None:
    """The CameraInfo topic under or beside an image topic."""
    base = _base(image_topic)
    names = (f"{base}/camera_info", re.sub("[^/]*$", "camera_info", base, count=1))
    return next((name for name in names if name in info_topics), None)


def says_aligned(depth_topic: str) -> bool:
    return bool(_ALIGNED.search(depth_topic))


def says_rectified(topic: str) -> bool:
    return bool(re.search(r"(^|[/_])rect(ified)?($|[/_])", topic))


def _is_depth(topic: str, encoding: str) -> bool:
    if encoding in ("", "mono16", "png"):
        return _names_depth(topic)
    return encoding in ("16UC1", "32FC1", "64FC1")


def _names_depth(topic: str) -> bool:
    """/depth_camera/color/image is color."""
    words = re.findall("(?:aligned_)?depth(?:_to_[a-z]+)?|(?:color|rgb)(?:_to_depth)?", topic.lower())
    return bool(words) and not words[-1].startswith(("color", "rgb"))


def _base(topic: str) -> str:
    return re.sub(f"({'|'.join(_TRANSPORTS)})$", "", topic)


def _loss(topic: str) -> int:
    return next((rank for rank, suffix in enumerate(_TRANSPORTS, 1) if topic.endswith(suffix)), 0)


def _choices(sensor: str, topics: Collection[str]) -> str:
    return f"Give --{sensor}-topic one of: {', '.join([*sorted(topics), NO_TOPIC])}."
