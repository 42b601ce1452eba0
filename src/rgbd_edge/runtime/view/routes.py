"""What each URL of the view answers: the page, its state and its controls."""

import json
import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import asdict
from http import HTTPStatus
from importlib.resources import files
from typing import Annotated, Any, TypeVar
from urllib.parse import parse_qsl

import msgspec

from rgbd_edge.core.errors import InputError
from rgbd_edge.runtime.outputs import Sink
from rgbd_edge.runtime.playback import Action, Playback
from rgbd_edge.runtime.result import Controls, Result, Stats
from rgbd_edge.runtime.view.clips import Clips
from rgbd_edge.runtime.view.monitoring import Stream, health, metrics
from rgbd_edge.runtime.view.scene import Scene
from rgbd_edge.runtime.view.server import Access, Refusal
from rgbd_edge.runtime.zones import Zone

_FAREWELL_S = 0.3  # for readers to get the last lines, and for the page to learn of the end
_SENSORS = ("color", "depth")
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

T = TypeVar("T")
Answer = tuple[HTTPStatus, str, bytes]  # with its media type


class _Change(msgspec.Struct, forbid_unknown_fields=True):
    threshold: Annotated[float, msgspec.Meta(ge=0, le=1)] | None = None
    blank_color: bool | None = None
    blank_depth: bool | None = None


class _Order(msgspec.Struct, forbid_unknown_fields=True):
    action: Action


class Site:
    """A WSGI application."""

    def __init__(
        self,
        access: Access,
        clips: Clips,
        controls: Controls,
        stats: Callable[[], Stats],
        playback: Playback,
        zones: Sequence[Zone],
    ) -> None:
        self.playback, self._zones = playback, zones
        self.access, self.clips, self.controls, self.stats = access, clips, controls, stats
        self._scenes: dict[str | None, Scene] = {}  # by source
        self._stream, self._listened = Stream(), False

    def show(self, result: Result) -> None:
        self._stream.add(result)
        self._display(result)

    def _display(self, result: Result) -> None:
        if not result.silent:
            if result.source not in self._scenes:  # a new dict, since other threads are reading the old
                self._scenes = self._scenes | {result.source: Scene(self._zones)}
            self._scenes[result.source].show(result)
            self.clips.add(result.frame, result.source)

    def hold(self) -> None:
        """Replays go to the page alone, so that no program gets a frame twice."""

        def new_pass() -> Sink:
            self.clips.clear()
            return self._display

        self._listened = self._stream.close()
        self.playback.hold(new_pass)

    def close(self) -> None:
        self._listened |= self._stream.close()
        self.clips.close()
        if self._listened or time.monotonic() < self.playback.asked_s + 1:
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

    def _latest(self) -> list[Result]:
        return [scene.latest for scene in self._scenes.values() if scene.latest]

    def _report(self, path: str, query: dict[str, str]) -> Answer:
        stats, scenes = self.stats(), self._scenes
        latest = self._latest()
        sensors = tuple(name for name in _SENSORS if latest and all(name in one.sensors for one in latest))
        status = self.playback.state if self.playback.state in ("paused", "ended") else health(stats)
        if status == "ok" and any(not (one.complete or one.found.truncated) for one in latest):
            status = "blind"
        if path == "/health":
            code = HTTPStatus.OK if status == "ok" else HTTPStatus.SERVICE_UNAVAILABLE
            return _json({"status": status, "sensors": sensors, **asdict(stats)}, code)
        if path == "/metrics":
            return (
                HTTPStatus.OK,
                "text/plain; version=0.0.4",
                metrics(stats, sensors, status == "ok").encode(errors="replace"),
            )
        if path != "/state":
            raise Refusal(HTTPStatus.NOT_FOUND, "Ask for /, /health, /metrics or /stream.")
        self.playback.asked_s = time.monotonic()
        shown = scenes.get(query.get("source")) or next(iter(scenes.values()), None)
        scene = shown.describe() if shown and "hidden" not in query else None
        state = {
            "status": status,
            "stats": asdict(stats),
            "controls": asdict(self.controls),
            "sources": list(scenes),
            "playback": {"state": self.playback.state, "can_replay": bool(self.playback.replay)},
            "clip": self.clips.status(),
            "scene": None if scene and query.get("have") == scene["key"] else scene,
        }
        return _json(state)

    def _change(self, path: str, body: bytes) -> Answer:
        if path == "/clips":
            self.clips.save()
            return _json(self.clips.status(), HTTPStatus.ACCEPTED)
        if path == "/playback":
            try:
                self.playback.order(_decoded(body, _Order).action)
            except InputError as error:
                raise Refusal(HTTPStatus.CONFLICT, str(error)) from error
            return _json({"state": self.playback.state})
        if path != "/controls":
            raise Refusal(HTTPStatus.NOT_FOUND, "Post to /controls, /playback or /clips.")
        _apply(_decoded(body, _Change), self.controls, self._latest())
        return _json(asdict(self.controls))


def _json(value: dict, status: HTTPStatus = HTTPStatus.OK) -> Answer:
    return status, _JSON, json.dumps(value).encode()


def _decoded(body: bytes, shape: type[T]) -> T:
    try:
        return msgspec.json.decode(body, type=shape)
    except (msgspec.DecodeError, UnicodeError) as error:
        raise Refusal(HTTPStatus.BAD_REQUEST, f"Cannot follow the request: {error}.") from error


def _apply(change: _Change, controls: Controls, latest: list[Result]) -> None:
    for name, other in _SENSORS, _SENSORS[::-1]:
        if getattr(change, f"blank_{name}") and any(getattr(one.frame, other) is None for one in latest):
            raise Refusal(
                HTTPStatus.CONFLICT, f"The source gives no {other}, so the detector needs its {name}."
            )
    if change.blank_color and change.blank_depth:
        raise Refusal(HTTPStatus.BAD_REQUEST, "The detector needs a sensor. Blank color or depth, not both.")
    if change.threshold is not None:
        controls.threshold = change.threshold
    for name, other in (("blank_color", "blank_depth"), ("blank_depth", "blank_color")):
        if (blank := getattr(change, name)) is not None:
            if blank:  # first, so that no frame sees both
                setattr(controls, other, False)
            setattr(controls, name, blank)
