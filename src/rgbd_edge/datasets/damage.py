"""Frames as a failed sensor would deliver them."""

from collections.abc import Iterable, Iterator
from dataclasses import replace
from typing import Literal

import numpy as np

from rgbd_edge.core.errors import InputError
from rgbd_edge.core.frame import Frame
from rgbd_edge.core.spec import ModelSpec


def without_sensor(frame: Frame, sensor: Literal["color", "depth"]) -> Frame:
    """The frame with black color, or with all of its depth missing."""
    width, height = frame.size_px
    if sensor == "color":
        return replace(frame, color=np.zeros((height, width, 3), np.uint8))
    if sensor == "depth":
        return replace(frame, depth=np.zeros((height, width), np.float32))
    raise InputError(f"{sensor!r} is not a sensor. Choose color or depth.")


def with_sensors_out(frames: Iterable[Frame], spec: ModelSpec) -> Iterator[Frame]:
    """Each frame, and for a fused model also a copy of it without color or, in turn, without depth."""
    for index, frame in enumerate(frames):
        yield frame
        if spec.inputs == "both":
            sensor: Literal["color", "depth"] = "depth" if index % 2 else "color"
            yield replace(without_sensor(frame, sensor), name=f"{frame.name or index} without {sensor}")
