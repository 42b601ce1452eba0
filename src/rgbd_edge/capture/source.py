"""What every camera and recording looks like to the rest of the program."""

import math
from abc import abstractmethod
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from rgbd_edge.capture.reader import Reader
from rgbd_edge.core.errors import InputError
from rgbd_edge.core.frame import Frame

NOMINAL_RATE_HZ = 30.0  # the clock of frames that carry no time


@dataclass(frozen=True)
class SourceOptions:
    """The command line's source options.

    Attributes:
        depth_units_per_meter: The scale of integer depth. It wins over what the files state.
        calibration: A file to use in place of the source's own calibration.
        max_skew_ms: Color and depth taken further apart than this are not a pair.
        mode: A live camera's size and rate, as in "640x480@30".
        depth_filters: The RealSense SDK's filters to run, separated by commas.
        stereo_quality: "fast", "default" or "best".
        nearest_m: The nearest distance that stereo must measure.
        color_topic, depth_topic: Which topics of a ROS source to read.
        depth_detail_px: The width and height of the input that will read the frames. A source that computes
            or registers depth may do so at that scale and enlarge it, which is faster.
    """

    depth_units_per_meter: float | None = None
    calibration: Path | None = None
    max_skew_ms: float = 20.0
    mode: str | None = None
    depth_filters: str | None = None
    stereo_quality: str = "default"
    nearest_m: float | None = None
    color_topic: str | None = None
    depth_topic: str | None = None
    depth_detail_px: tuple[int, int] | None = None

    def __post_init__(self) -> None:
        if not 0 <= self.max_skew_ms < math.inf:
            raise InputError(f"The skew limit must be 0 or more milliseconds, not {self.max_skew_ms}.")
        if self.calibration is not None:
            object.__setattr__(self, "calibration", Path(self.calibration).expanduser())


class Source(Reader[Frame]):
    """One pass over frames.

    Each frame owns its arrays. A driver writes `_frames`, and extends `close` if it holds a device.

    Attributes:
        live: Frames arrive whether or not they are read, so a slow reader should drop some.
        description: One line that tells the user what was opened.
        unpaired: How many lone color or depth images were skipped so far.
    """

    live = False

    def __init__(self, description: str) -> None:
        self.description = description
        self.unpaired = 0
        self._stream = self._frames()

    @abstractmethod
    def _frames(self) -> Iterator[Frame]:
        """A generator of the frames, in the order of their timestamps."""
