"""From pairs of image messages to aligned frames."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from rgbd_edge.calibrate.rig import Lens, Rig
from rgbd_edge.calibrate.rig_files import read_rig
from rgbd_edge.capture.aligned import Aligner
from rgbd_edge.capture.depth_units import check_units_per_meter, confirm_distances
from rgbd_edge.capture.ros.messages import color_rgb, depth_m, encoding_of, lens_of, stamp_ns
from rgbd_edge.capture.ros.topics import says_aligned, says_rectified
from rgbd_edge.capture.source import SourceOptions
from rgbd_edge.core.errors import InputError
from rgbd_edge.core.frame import Frame

FindTransform = Callable[[str, str], np.ndarray | None]  # as Transforms.between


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
    def lens(self) -> Lens | None:
        return None if self.info is None else lens_of(self.info, self.topic, says_rectified(self.topic))


class FrameMaker:
    """`streams` holds "color", "depth" or both."""

    def __init__(self, streams: Mapping[str, Stream], between: FindTransform, options: SourceOptions) -> None:
        self._topics = {sensor: stream.topic for sensor, stream in streams.items()}
        self._units_per_meter = units = options.depth_units_per_meter
        check_units_per_meter(units)
        if depth := streams.get("depth"):
            floating = "FC1" in encoding_of(depth.sample)
            scale = f"{units:g} units per meter (as given)" if units else "millimeters (the ROS standard)"
            sample_m = depth_m(depth.sample, depth.topic, units)
            confirm_distances(
                [sample_m], depth.topic, "floating-point meters" if floating else scale, floating
            )
        rig = _rig(streams, between, read_rig(options.calibration) if options.calibration else None)
        self._aligner = Aligner(rig, options) if rig else None
        seen_from = streams.get("color") or (None if rig and rig.second else depth)
        self._frame_id = (seen_from.frame_id or None) if seen_from else None

    def frame(self, time_s: float, color: Any, depth: Any) -> Frame:
        """Either message may be None."""
        rgb = None if color is None else color_rgb(color, self._topics["color"])
        meters = None if depth is None else depth_m(depth, self._topics["depth"], self._units_per_meter)
        made = self._aligner.frame(rgb, meters, time_s) if self._aligner else Frame(rgb, meters, None, time_s)
        stamp = stamp_ns(depth if color is None else color)
        return replace(made, frame_id=self._frame_id, stamp_ns=stamp or None)


def _rig(streams: Mapping[str, Stream], between: FindTransform, given: Rig | None) -> Rig | None:
    color, depth = streams.get("color"), streams.get("depth")
    named_aligned = depth is not None and says_aligned(depth.topic)
    if given and given.second and not named_aligned:
        return given
    first = given.first if given else (color or streams["depth"]).lens
    if not color or not depth:
        return Rig(first) if first else None
    second = depth.lens
    if named_aligned or color.frame_id == depth.frame_id:
        first = first or second
        if first is None:
            return None
        # From one viewpoint, the two may still differ in size or in being rectified.
        own = (color.lens if color.info and not given else None) or second
        return Rig(first) if not second or not own or _same_view(own, second) else Rig(first, second)
    matrix = between(color.frame_id, depth.frame_id) if first and second else None
    if first is None or second is None or matrix is None:
        lacking = "no fixed tf between the two" if first and second else "not both cameras' CameraInfo"
        raise InputError(
            f"{depth.topic} (frame {depth.frame_id!r}) is not aligned to {color.topic} (frame "
            f"{color.frame_id!r}), and the source has {lacking}. Give --calibration with both cameras, an "
            "aligned --depth-topic, or --color-topic none."
        )
    return Rig(first, second, matrix[:3, :3], matrix[:3, 3])


def _same_view(first: Lens, second: Lens) -> bool:
    """Distortion is left out: drivers often state none for depth that they aligned to a raw image."""
    return first.size_px == second.size_px and np.allclose(first.matrix, second.matrix, atol=0.01)
