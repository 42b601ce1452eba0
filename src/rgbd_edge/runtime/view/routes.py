"""What each URL of the view answers: the page, its state and controls, and statistics for supervisors."""

import json
import threading
import time
from collections import deque
from collections.abc import Callable, Iterator
from dataclasses import asdict
from http import HTTPStatus
from importlib.resources import files
from typing import Annotated, Any
from urllib.parse import parse_qsl

import msgspec

from rgbd_edge.runtime.outputs.text import json_line
from rgbd_edge.runtime.result import MAX_SILENCE_S, Controls, Result, Stats
from rgbd_edge.runtime.view.clips import Clips
from rgbd_edge.runtime.view.scene import Scene
from rgbd_edge.runtime.view.server import MAX_STREAMS, Access, Refusal

MAX_BACKLOG = 256  # lines that wait for each reader of the stream
_FAREWELL_S = 0.3  # for readers to get the last lines, and for the page to learn that a clip is saved
_JSON = "application/json"
_PAGE_FILES = {
    "/": ("index.html", "text/html"),
    "/style.css": ("style.css", "text/css"),
    "/main.js": ("main.js", "text/javascript"),
    "/draw.js": ("draw.js", "text/javascript"),
    "/icon.svg": ("icon.svg", "image/svg+xml"),
}
_HEADERS = {
    "Content-Security-Policy": (
        "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; "
        "base-uri 'none'; form-action 'none'; frame-ancestors 'none'; require-trusted-types-for 'script'"
    ),
    "Cache-Control": "no-store",
    "Cross-Origin-Resource-Policy": "same-origin",
    "Referrer-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
}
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

Answer = tuple[HTTPStatus, str, bytes]  # with its media type


class _Change(msgspec.Struct, forbid_unknown_fields=True):
    threshold: Annotated[float, msgspec.Meta(ge=0, le=1)] | None = None
    blank_color: bool | None = None
    blank_depth: bool | None = None


class _Stream:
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


class Site:
    """A WSGI application."""

    def __init__(self, access: Access, clips: Clips, controls: Controls, stats: Callable[[], Stats]) -> None:
        self.access, self.clips, self.controls, self.stats = access, clips, controls, stats
        self._scenes: dict[str | None, Scene] = {}  # by source
        self._stream = _Stream()

    def show(self, result: Result) -> None:
        self._stream.add(result)
        if not result.silent:
            if result.source not in self._scenes:
                self._scenes = self._scenes | {result.source: Scene()}  # other threads are reading the old
            self._scenes[result.source].show(result)
            self.clips.add(result.frame, result.source)

    def close(self) -> None:
        listened = self._stream.close()
        if self.clips.close() or listened:
            time.sleep(_FAREWELL_S)

    def __call__(self, request: dict[str, Any], start_response: Callable) -> Iterator[bytes]:
        def start_stream() -> None:
            headers = _HEADERS | {"Content-Type": "application/x-ndjson"}
            start_response("200 OK", list(headers.items()))(b"")  # the headers go out at once

        try:
            self.access.require_own_site(request, is_page=request["PATH_INFO"] == "/")
            if (request["REQUEST_METHOD"], request["PATH_INFO"]) == ("GET", "/stream"):
                self.access.require_token(request)
                yield from self._stream.lines(start_stream, request["waitress.client_disconnected"])
                return
            status, kind, body = self._answer(request)
        except Refusal as refusal:
            status, kind, body = _json({"error": str(refusal)}, refusal.status)
        headers = _HEADERS | {"Content-Type": f"{kind}; charset=utf-8", "Content-Length": str(len(body))}
        if status == HTTPStatus.UNAUTHORIZED:
            headers["WWW-Authenticate"] = "Bearer"
        start_response(f"{status.value} {status.phrase}", list(headers.items()))
        if request["REQUEST_METHOD"] != "HEAD":
            yield body

    def _answer(self, request: dict[str, Any]) -> Answer:
        path, reads = request["PATH_INFO"], request["REQUEST_METHOD"] in ("GET", "HEAD")
        if reads and path in _PAGE_FILES:  # the same for everyone, so no token
            name, kind = _PAGE_FILES[path]
            return HTTPStatus.OK, kind, (files(__package__) / "page" / name).read_bytes()
        self.access.require_token(request)
        if reads:
            return self._report(path, dict(parse_qsl(request["QUERY_STRING"])))
        if request["REQUEST_METHOD"] != "POST":
            raise Refusal(HTTPStatus.NOT_IMPLEMENTED, "Use GET or POST.")
        # A form on another site cannot send this type.
        if request.get("CONTENT_TYPE", "").partition(";")[0].strip().lower() != _JSON:
            raise Refusal(HTTPStatus.UNSUPPORTED_MEDIA_TYPE, f"Send 'Content-Type: {_JSON}'.")
        return self._change(path, request["wsgi.input"].read())

    def _report(self, path: str, query: dict[str, str]) -> Answer:
        stats, scenes = self.stats(), self._scenes
        latest = [scene.latest.sensors for scene in scenes.values() if scene.latest]
        sensors = tuple(name for name in ("color", "depth") if latest and all(name in one for one in latest))
        status = health(stats)
        if path == "/health":
            code = HTTPStatus.OK if status == "ok" else HTTPStatus.SERVICE_UNAVAILABLE
            return _json({"status": status, "sensors": sensors, **asdict(stats)}, code)
        if path == "/metrics":
            return (
                HTTPStatus.OK,
                "text/plain; version=0.0.4",
                metrics(stats, sensors).encode(errors="replace"),
            )
        if path != "/state":
            raise Refusal(HTTPStatus.NOT_FOUND, "Ask for /, /health, /metrics or /stream.")
        shown = scenes.get(query.get("source")) or next(iter(scenes.values()), None)
        scene = shown and shown.describe()
        state = {
            "status": status,
            "stats": asdict(stats),
            "controls": asdict(self.controls),
            "clip": self.clips.status(),
            "scene": None if scene and query.get("have") == scene["key"] else scene,
        }
        return _json(state)

    def _change(self, path: str, body: bytes) -> Answer:
        if path == "/clips":
            self.clips.save()
            return _json(self.clips.status(), HTTPStatus.ACCEPTED)
        if path != "/controls":
            raise Refusal(HTTPStatus.NOT_FOUND, "Post to /controls or /clips.")
        _apply(body, self.controls)
        return _json(asdict(self.controls))


def _json(value: dict, status: HTTPStatus = HTTPStatus.OK) -> Answer:
    return status, _JSON, json.dumps(value).encode()


def _apply(body: bytes, controls: Controls) -> None:
    try:
        change = msgspec.json.decode(body, type=_Change)
    except (msgspec.DecodeError, UnicodeError) as error:
        raise Refusal(HTTPStatus.BAD_REQUEST, f"Cannot set the controls: {error}.") from error
    if change.blank_color and change.blank_depth:
        raise Refusal(HTTPStatus.BAD_REQUEST, "The detector needs a sensor. Blank color or depth, not both.")
    if change.threshold is not None:
        controls.threshold = change.threshold
    for name, other in (("blank_color", "blank_depth"), ("blank_depth", "blank_color")):
        if (blank := getattr(change, name)) is not None:
            if blank:  # first, so that no frame sees both
                setattr(controls, other, False)
            setattr(controls, name, blank)


def health(stats: Stats) -> str:
    if not stats.frames:
        return "starting"
    if stats.silent_s > MAX_SILENCE_S:
        return "silent"
    return "ok" if all(health(one) == "ok" for one in stats.sources.values()) else "degraded"


def metrics(stats: Stats, sensors: tuple[str, ...]) -> str:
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
        ("healthy", "Whether /health answers 200.", {"": health(stats) == "ok"}),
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
