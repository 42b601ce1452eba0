"""What programs read from the view's server: its health, its metrics and the stream of results."""

import threading
from collections import deque
from collections.abc import Callable, Iterator
from http import HTTPStatus

from rgbd_edge.runtime.outputs.text import json_line
from rgbd_edge.runtime.result import MAX_SILENCE_S, Result, Stats
from rgbd_edge.runtime.view.server import MAX_STREAMS, Refusal

MAX_BACKLOG = 256  # lines that wait for each reader of the stream
_METRICS = (  # name, field of Stats, help
    ("frames_total", "frames", "Frames that went through the detector."),
    ("dropped_frames_total", "dropped", "Frames of a live source that were passed over."),
    ("unpaired_frames_total", "unpaired", "Images skipped for want of a partner."),
    ("lost_images_total", "lost", "Images that a camera sent and that never arrived."),
    ("output_drops_total", "output_drops", "Results that a slow output did not get."),
    ("reopens_total", "reopens", "Times that the source was opened again."),
    ("frames_per_second", "fps", "Recent rate of results."),
    ("silent_seconds", "silent_s", "Time since the last result."),
)
_LABEL_ESCAPES = str.maketrans({"\\": r"\\", '"': r"\"", "\n": r"\n"})


class Stream:
    """JSON lines for any who listen. A reader that falls behind loses its oldest, and holds up nobody."""

    def __init__(self) -> None:
        self._backlogs: dict[object, deque[bytes]] = {}
        self._changed = threading.Condition()
        self._closed = False

    def add(self, result: Result) -> None:
        if self._backlogs:
            line = (json_line(result) + "\n").encode()
            with self._changed:
                for backlog in self._backlogs.values():
                    backlog.append(line)
                self._changed.notify_all()

    def lines(self, start: Callable[[], None], has_left: Callable[[], bool]) -> Iterator[bytes]:
        with self._changed:
            if len(self._backlogs) >= MAX_STREAMS:
                raise Refusal(HTTPStatus.TOO_MANY_REQUESTS, f"At most {MAX_STREAMS} may read the stream.")
            backlog = self._backlogs[reader := object()] = deque(maxlen=MAX_BACKLOG)
        try:
            start()
            while (backlog or not self._closed) and not has_left():
                with self._changed:
                    self._changed.wait_for(lambda: backlog or self._closed, 0.5)
                    waiting = b"".join(backlog)
                    backlog.clear()
                yield waiting
        finally:
            with self._changed:
                del self._backlogs[reader]

    def close(self) -> bool:
        """End each reader's stream after its backlog, and tell whether there are any."""
        with self._changed:
            self._closed = True
            self._changed.notify_all()
            return bool(self._backlogs)


def health(stats: Stats) -> str:
    if not stats.frames:
        return "starting"
    if stats.silent_s > MAX_SILENCE_S:
        return "silent"
    return "ok" if all(health(one) == "ok" for one in stats.sources.values()) else "degraded"


def metrics(stats: Stats, sensors: tuple[str, ...], healthy: bool) -> str:
    """Prometheus's text format."""
    families = [(name, text, {"": getattr(stats, field)}) for name, field, text in _METRICS]
    stages = {_labels(stage=name): ms / 1e3 for name, ms in stats.stages_ms.items()}
    used = {_labels(sensor=name): name in sensors for name in ("color", "depth")}
    zones = {
        _labels(zone=name, state=state): state == now
        for name, now in stats.zones.items()
        for state in ("clear", "occupied", "unknown")
    }
    cameras = {_labels(source=name): one for name, one in stats.sources.items()}
    families += [
        ("stage_seconds", "Recent time for one frame in each stage.", stages),
        ("sensor_used", "Whether the last result came from this sensor.", used),
        ("healthy", "Whether /health answers 200.", {"": healthy}),
        ("zone_state", "Whether the zone is in this state.", zones),
        ("source_frames_total", "Frames of this camera.", {key: one.frames for key, one in cameras.items()}),
        (
            "source_silent_seconds",
            "Time since its last result.",
            {key: one.silent_s for key, one in cameras.items()},
        ),
    ]
    lines = []
    for name, text, samples in (family for family in families if family[2]):
        kind = "counter" if name.endswith("_total") else "gauge"
        lines += [f"# HELP rgbd_{name} {text}", f"# TYPE rgbd_{name} {kind}"]
        lines += [f"rgbd_{name}{labels} {float(value)}" for labels, value in samples.items()]
    return "\n".join(lines) + "\n"


def _labels(**values: str) -> str:
    pairs = (f'{name}="{value.translate(_LABEL_ESCAPES)}"' for name, value in values.items())
    return "{" + ",".join(pairs) + "}"
