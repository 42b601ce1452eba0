"""What each URL answers."""

import json
import re
from collections.abc import Callable
from dataclasses import asdict, dataclass
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler
from importlib.resources import files
from io import BytesIO
from typing import Annotated, Any

import msgspec

from rgbd_edge.runtime.result import Controls, Stats
from rgbd_edge.runtime.view.access import Access, Refusal
from rgbd_edge.runtime.view.clips import Clips
from rgbd_edge.runtime.view.monitoring import health, metrics
from rgbd_edge.runtime.view.scene import Scene

MAX_HEAD_BYTES = 32 * 1024  # a browser sends the cookies of every other server on localhost
MAX_BODY_BYTES = 1024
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


@dataclass(frozen=True)
class Site:
    access: Access
    scene: Scene
    clips: Clips
    controls: Controls
    stats: Callable[[], Stats]


class _Change(msgspec.Struct, forbid_unknown_fields=True):
    threshold: Annotated[float, msgspec.Meta(ge=0, le=1)] | None = None
    blank_color: bool | None = None
    blank_depth: bool | None = None


class Handler(BaseHTTPRequestHandler):
    """One request on one connection."""

    disable_nagle_algorithm = True
    raw_requestline: bytes

    def __init__(self, site: Site, *connection: Any) -> None:
        self._site = site
        super().__init__(*connection)

    def parse_request(self) -> bool:
        """Bound the headers, of which the base class would take 6 MB."""
        head, room = BytesIO(), MAX_HEAD_BYTES - len(self.raw_requestline)
        while head.tell() < room and (line := self.rfile.readline(room - head.tell())).strip():
            head.write(line)
        too_long = head.tell() >= room
        body, self.rfile = self.rfile, BytesIO(head.getvalue())
        parsed = super().parse_request()
        self.rfile = body
        if parsed and too_long:
            self.send_error(HTTPStatus.REQUEST_HEADER_FIELDS_TOO_LARGE)
        return parsed and not too_long

    def do_GET(self) -> None:
        path, _, query = self.path.partition("?")
        try:
            self._site.access.require_own_site(self.headers, is_page=path == "/")
            if self.command != "POST" and path in _PAGE_FILES:  # the same for everyone, so no token
                name, kind = _PAGE_FILES[path]
                self._send(HTTPStatus.OK, kind, (files(__package__) / "page" / name).read_bytes())
                return
            self._site.access.require_token(self.headers)
            if self.command == "POST":
                self._change(path)
            else:
                self._report(path, query)
        except Refusal as refusal:
            self._send_json(refusal.status, {"error": str(refusal)})

    do_HEAD = do_POST = do_GET

    def end_headers(self) -> None:
        for name, value in _HEADERS.items():
            self.send_header(name, value)
        super().end_headers()

    def version_string(self) -> str:
        return "rgbd-edge"

    def log_message(self, format: str, *args: Any) -> None:
        """A page asks many times a second."""

    def _report(self, path: str, query: str) -> None:
        site, stats = self._site, self._site.stats()
        status, latest = health(stats), site.scene.latest
        sensors = latest.sensors if latest else ()
        if path == "/health":
            code = HTTPStatus.OK if status == "ok" else HTTPStatus.SERVICE_UNAVAILABLE
            self._send_json(code, {"status": status, "sensors": sensors, **asdict(stats)})
        elif path == "/metrics":
            self._send(HTTPStatus.OK, "text/plain; version=0.0.4", metrics(stats, sensors).encode())
        elif path == "/state":
            scene = site.scene.describe()
            state = {
                "status": status,
                "stats": asdict(stats),
                "controls": asdict(site.controls),
                "clip": site.clips.status(),
                "scene": None if scene and query == f"have={scene['key']}" else scene,
            }
            self._send_json(HTTPStatus.OK, state)
        else:
            raise Refusal(HTTPStatus.NOT_FOUND, "Ask for /, /health or /metrics.")

    def _change(self, path: str) -> None:
        body = self._body()
        if path == "/clips":
            self._site.clips.save()
            self._send_json(HTTPStatus.ACCEPTED, self._site.clips.status())
        elif path == "/controls":
            _apply(body, self._site.controls)
            self._send_json(HTTPStatus.OK, asdict(self._site.controls))
        else:
            raise Refusal(HTTPStatus.NOT_FOUND, "Post to /controls or /clips.")

    def _body(self) -> bytes:
        length = self.headers.get("Content-Length", "0")
        if not re.fullmatch("[0-9]{1,9}", length) or int(length) > MAX_BODY_BYTES:
            raise Refusal(HTTPStatus.REQUEST_ENTITY_TOO_LARGE, f"Send at most {MAX_BODY_BYTES} bytes.")
        body = self.rfile.read(int(length))
        if self.headers.get_content_type() != _JSON:  # which a form on another site cannot send
            raise Refusal(HTTPStatus.UNSUPPORTED_MEDIA_TYPE, f"Send 'Content-Type: {_JSON}'.")
        return body

    def _send_json(self, status: HTTPStatus, value: dict) -> None:
        self._send(status, _JSON, json.dumps(value).encode())

    def _send(self, status: HTTPStatus, kind: str, body: bytes) -> None:
        self.send_response(status)
        self.send_header("Content-Type", f"{kind}; charset=utf-8")
        self.send_header("Content-Length", str(len(body)))
        if status == HTTPStatus.UNAUTHORIZED:
            self.send_header("WWW-Authenticate", "Bearer")
        self.end_headers()
        if self.command != "HEAD":
            self.wfile.write(body)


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
