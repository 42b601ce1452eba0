"""What every camera and recording looks like to the rest of the program."""

from abc import abstractmethod
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any, TypeVar

import numpy as np

from rgbd_edge.calibrate.registration import Registration
from rgbd_edge.calibrate.rig import Rig
from rgbd_edge.capture.depth_units import StoredDepth, integer_meters
from rgbd_edge.capture.options import SourceOptions
from rgbd_edge.core.frame import Frame, Intrinsics
from rgbd_edge.core.progress import SETUP, lap

NOMINAL_RATE_HZ = 30.0  # the clock of frames that carry no time
ORDINARY_VIDEO = (
    "an ordinary video, which holds no depth. If it shows a stereo pair side by side, put stereo: before its "
    "name. Otherwise give a depth camera's own recording, or a folder of the video's frames."
)

_Item = TypeVar("_Item")
_Self = TypeVar("_Self", bound="Reader[Any]")


class Reader(Iterator[_Item]):
    """Read once and closed, as a file is: a second loop goes on where the first one stopped."""

    _stream: Iterator[_Item]

    def close(self) -> None:
        """End the iteration. Closing twice is harmless."""
        self._stream = iter(())

    def __next__(self) -> _Item:
        return next(self._stream)

    def __enter__(self: _Self) -> _Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()


class Source(Reader[Frame]):
    """One pass over frames.

    Each frame owns its arrays. A driver writes `_frames`, and extends `close` if it holds a device.

    Attributes:
        live: Frames arrive whether or not they are read, so a slow reader should drop some.
        name: The source as it was given to `open_source`, which results carry.
        options: Those that it was given there.
        description: One line that tells the user what was opened.
        unpaired: How many lone color or depth images were skipped so far.
        lost: How many images were sent to this source and never arrived. Only ROS 2 reports them.
        dropped: How many frames a ROS 2 source passed over, because its reader was slower than the camera.
    """

    live = False
    options: SourceOptions | None = None
    lost = dropped = 0

    def __init__(self, description: str) -> None:
        self.name = self.description = description
        self.unpaired = 0
        self._stream = self._frames()

    @staticmethod
    def paths(name: str, options: SourceOptions) -> list[Path]:
        """The files and folders that opening `name` would read, apart from a given calibration."""
        return [Path(name).expanduser()]

    @abstractmethod
    def _frames(self) -> Iterator[Frame]:
        """A generator of the frames, in the order of their timestamps."""


class Aligner:
    """Makes frames from a rig's raw images. Its tables are built once for each image size.

    Color stays as the camera took it, so boxes fit the user's own copy; its distortion goes into the frame's
    intrinsics. With no second camera in `rig`, depth must be aligned already. Arrays are not copied.
    """

    def __init__(self, rig: Rig, options: SourceOptions) -> None:
        self._rig, self._detail_px = rig, options.get("depth_detail_px")
        self._intrinsics: Intrinsics | None = None
        self._registrations: dict[tuple[int, int], Registration] = {}

    def frame(
        self,
        color: np.ndarray | None,
        depth: np.ndarray | StoredDepth | None,
        time_s: float | None,
        name: str | None = None,
    ) -> Frame:
        """`depth` is in meters, unless it is a `StoredDepth`."""
        rig, fitted = self._rig, self._intrinsics
        if rig.first is None:
            return Frame(color, _in_meters(depth), None, time_s, name)
        size_px = _size_px(color if color is not None else depth)
        if color is None and rig.second:
            size_px = (fitted or rig.first).size_px or size_px
        if fitted is None or fitted.size_px != size_px:
            self._intrinsics, self._registrations = rig.first.fitted(size_px), {}
        if depth is not None and rig.second:
            depth_size_px = _size_px(depth)
            if depth_size_px not in self._registrations:
                rig = replace(rig, first=self._intrinsics)
                with lap(SETUP):
                    registration = Registration(rig, depth_size_px, size_px, self._detail_px)
                self._registrations = {depth_size_px: registration}
            with lap("align"):
                depth = _registered(self._registrations[depth_size_px], depth)
        return Frame(color, _in_meters(depth), self._intrinsics, time_s, name)


def _in_meters(depth: np.ndarray | StoredDepth | None) -> np.ndarray | None:
    return integer_meters(*depth) if isinstance(depth, StoredDepth) else depth


def _registered(registration: Registration, depth: np.ndarray | StoredDepth) -> np.ndarray:
    if not isinstance(depth, StoredDepth):
        return registration.register(depth)
    return registration.project(integer_meters(registration.sample(depth.values), depth.units_per_meter))


def _size_px(image: Any) -> tuple[int, int]:
    return image.shape[1], image.shape[0]
