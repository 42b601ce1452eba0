"""What a running pipeline hands out, and what may be changed while it runs."""

import threading
import time
from collections import Counter, deque
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, Literal

from rgbd_edge.core.detections import Detections
from rgbd_edge.core.frame import Frame
from rgbd_edge.runtime.mount import Mount
from rgbd_edge.runtime.shapes import Shape, find_shapes

MAX_SILENCE_S = 2.0  # a source that gives nothing for longer is reported as silent
UNTIMED_STEP_S = 1 / 30  # frames without real times are played and followed as if they came so often
_RECENT_S, _MAX_RECENT = 1.0, 256

ZoneState = Literal["clear", "occupied", "unknown"]


def time_between(earlier_s: float | None, later_s: float | None) -> float:
    """From one frame to the next, for playing them: a nominal step where their times do not tell."""
    if earlier_s is None or later_s is None or not later_s > earlier_s:
        return UNTIMED_STEP_S
    return later_s - earlier_s


@dataclass(frozen=True, eq=False)
class Result:
    """One frame's detections.

    Attributes:
        index: Counts results from 0, over all sources.
        frame: As the source gave it, whatever `Controls` blanked.
        sensors: Those that the detector saw: "color", "depth" or both.
        arrived_s: `time.monotonic()` when the source gave the frame.
        stages_ms: The time that each stage took for this frame, in order.
        dropped: Frames of a live source that were passed over since the last result.
        gap_s: How long the source was down before this frame, or 0.
        source: The name of the camera or recording that gave the frame.
        zones: The state of each zone, by what all cameras know.
        mount: The pose of this frame's camera on the robot, if it is known.
        complete: False when an object may be missing from `found` because the model's own sensor was out,
            or because its candidates ran out.
        silent: This result only says that zones are unknown because `source` gives no frames. Its `frame` is
            blank. A pipeline without zones has no such results.
    """

    index: int
    frame: Frame
    found: Detections
    sensors: tuple[str, ...] = ("color", "depth")
    arrived_s: float = 0.0
    stages_ms: dict[str, float] = field(default_factory=dict)
    dropped: int = 0
    gap_s: float = 0.0
    source: str | None = None
    zones: dict[str, ZoneState] = field(default_factory=dict)
    mount: Mount | None = None
    complete: bool = True
    silent: bool = False

    @cached_property
    def shapes(self) -> Sequence[Shape]:
        """Each detection's mask, points, nearest point and 3D box. Each is worked out when first read."""
        if self.found.shapes is not None:
            return list(self.found.shapes)
        frame = self.frame
        if frame.color is not None and "depth" not in self.sensors:
            frame = replace(frame, depth=None)
        return find_shapes(frame, self.found.boxes, self.mount)


@dataclass(frozen=True)
class Stats:
    """A snapshot. Counts are since the start; `fps` and `stages_ms` cover the last second or so.

    Attributes:
        output_drops: Results that a slow output did not get.
        silent_s: Time since the last result, or since the start.
        gaps_s: The sum of the results' `gap_s`.
        lost: Images that a camera sent and that never arrived.
        zones: The state of each zone now.
        sources: Each camera's own statistics, by name, when there are several.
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
    lost: int = 0
    zones: dict[str, ZoneState] = field(default_factory=dict)
    sources: dict[str, "Stats"] = field(default_factory=dict)


@dataclass
class Controls:
    """Any thread may set these. They hold from the next frame on."""

    threshold: float
    blank_color: bool = False
    blank_depth: bool = False


class Meter:
    """Turns results into `Stats`, in constant memory."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._frames = self._dropped = 0
        self._first_s = self._last_s = time.monotonic()
        self._recent: deque[tuple[float, dict[str, float]]] = deque(maxlen=_MAX_RECENT)
        self._totals_ms: Any = Counter()

    def add(self, result: Result) -> None:
        with self._lock:
            self._last_s = time.monotonic()
            if not self._frames:
                self._first_s = result.arrived_s - result.stages_ms["capture"] / 1000
            self._frames += 1
            self._dropped += result.dropped
            self._totals_ms.update(result.stages_ms)
            self._recent.append((self._last_s, result.stages_ms))
            while len(self._recent) > 2 and self._recent[0][0] < self._last_s - _RECENT_S:
                self._recent.popleft()

    def stats(self, whole_run: bool) -> Stats:
        with self._lock:
            silent_s = time.monotonic() - self._last_s
            count, span_s, totals_ms = self._frames, self._last_s - self._first_s, self._totals_ms
            steps = count
            if self._recent and not whole_run:
                steps = len(self._recent) - 1
                count, span_s, totals_ms = len(self._recent), self._last_s - self._recent[0][0], Counter()
                for _, stages_ms in self._recent:
                    totals_ms.update(stages_ms)
            silent = not whole_run and silent_s > max(_RECENT_S, 2 * span_s)
            fps = steps / span_s if span_s and not silent else 0.0
            stages_ms = {stage: total_ms / count for stage, total_ms in totals_ms.items()}
            return Stats(self._frames, self._dropped, fps=fps, stages_ms=stages_ms, silent_s=silent_s)
