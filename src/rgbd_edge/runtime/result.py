"""What a running pipeline hands out, and what may be changed while it runs."""

from dataclasses import dataclass, field

from rgbd_edge.core.detections import Detections
from rgbd_edge.core.frame import Frame


@dataclass(frozen=True, eq=False)
class Result:
    """One frame's detections.

    Attributes:
        index: Counts results from 0.
        frame: As the source gave it, whatever `Controls` blanked.
        sensors: Those that the detector saw: "color", "depth" or both.
        arrived_s: `time.monotonic()` when the source gave the frame.
        stages_ms: The time that each stage took for this frame, in order.
        dropped: Frames of a live source that were passed over since the last result.
        gap_s: How long the source was down before this frame, or 0.
    """

    index: int
    frame: Frame
    found: Detections
    sensors: tuple[str, ...] = ("color", "depth")
    arrived_s: float = 0.0
    stages_ms: dict[str, float] = field(default_factory=dict)
    dropped: int = 0
    gap_s: float = 0.0


@dataclass(frozen=True)
class Stats:
    """A snapshot. Counts are since the start; `fps` and `stages_ms` cover the last second or so.

    Attributes:
        output_drops: Results that a slow output did not get.
        silent_s: Time since the last result, or since the start.
        gaps_s: The sum of the results' `gap_s`.
    """

    frames: int = 0
    dropped: int = 0
    unpaired: int = 0
    output_drops: int = 0
    reopens: int = 0
    fps: float = 0.0
    stages_ms: dict[str, float] = field(default_factory=dict)
    silent_s: float = 0.0
    gaps_s: float = 0.0


@dataclass
class Controls:
    """Any thread may set these. They hold from the next frame on."""

    threshold: float
    blank_color: bool = False
    blank_depth: bool = False
