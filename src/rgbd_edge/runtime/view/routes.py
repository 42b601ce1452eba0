"""What each URL of the view answers: the page, its state and controls, and statistics for supervisors."""

import json
from collections.abc import Callable, Iterable
from dataclasses import asdict, dataclass
from http import HTTPStatus
from importlib.resources import files
from typing import Annotated, Any

import msgspec

from rgbd_edge.runtime.result import MAX_SILENCE_S, Controls, Stats
from rgbd_edge.runtime.view.clips import Clips
from rgbd_edge.runtime.view.scene import Scene
from rgbd_edge.runtime.view.server import Access, Refusal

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


@dataclass(frozen=True)
class Site:
    """A WSGI application."""

    access: Access
    scene: Scene
    clips: Clips
    controls: Controls
    stats: Callable[[], Stats]

    def __call__(self, request: dict[str, Any], start_response: Callable) -> Iterable[bytes]:
        try:
            status, kind, body = self._answer(request)
        except Refusal as refusal:
            status, kind, body = _json({"error": str(refusal)}, refusal.status)
        headers = _HEADERS | {"Content-Type": f"{kind}; charset=utf-8", "Content-Length": str(len(body))}
        if status == HTTPStatus.UNAUTHORIZED:
            headers["WWW-Authenticate"] = "Bearer"
        start_response(f"{status.value} {status.phrase}", list(headers.items()))
        return [] if request["REQUEST_METHOD"] == "HEAD" else [body]

    def _answer(self, request: dict[str, Any]) -> Answer:
        path, reads = request["PATH_INFO"], request["REQUEST_METHOD"] in ("GET", "HEAD")
        self.access.require_own_site(request, is_page=path == "/")
        if reads and path in _PAGE_FILES:  # the same for everyone, so no token
            name, kind = _PAGE_FILES[path]
            return HTTPStatus.OK, kind, (files(__package__) / "page" / name).read_bytes()
        self.access.require_token(request)
        if reads:
            return self._report(path, request["QUERY_STRING"])
        if request["REQUEST_METHOD"] != "POST":
            raise Refusal(HTTPStatus.NOT_IMPLEMENTED, "Use GET or POST.")
        # A form on another site cannot send this type.
        if request.get("CONTENT_TYPE", "").partition(";")[0].strip().lower() != _JSON:
            raise Refusal(HTTPStatus.UNSUPPORTED_MEDIA_TYPE, f"Send 'Content-Type: {_JSON}'.")
        return self._change(path, request["wsgi.input"].read())

    def _report(self, path: str, query: str) -> Answer:
        stats = self.stats()
        status, sensors = health(stats), self.scene.latest.sensors if self.scene.latest else ()
        if path == "/health":
            code = HTTPStatus.OK if status == "ok" else HTTPStatus.SERVICE_UNAVAILABLE
            return _json({"status": status, "sensors": sensors, **asdict(stats)}, code)
        if path == "/metrics":
            return HTTPStatus.OK, "text/plain; version=0.0.4", metrics(stats, sensors).encode()
        if path != "/state":
            raise Refusal(HTTPStatus.NOT_FOUND, "Ask for /, /health or /metrics.")
        scene = self.scene.describe()
        state = {
            "status": status,
            "stats": asdict(stats),
            "controls": asdict(self.controls),
            "clip": self.clips.status(),
            "scene": None if scene and query == f"have={scene['key']}" else scene,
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
    return "silent" if stats.silent_s > MAX_SILENCE_S else "ok"


def metrics(stats: Stats, sensors: tuple[str, ...]) -> str:
    """Prometheus's text format."""
    families = [(name, text, {"": getattr(stats, field)}) for name, field, text in _METRICS]
    stages = {
        f'{{stage="{name.translate(_LABEL_ESCAPES)}"}}': ms / 1e3 for name, ms in stats.stages_ms.items()
    }
    used = {f'{{sensor="{name}"}}': name in sensors for name in ("color", "depth")}
    families += [
        ("stage_seconds", "Recent time for one frame in each stage.", stages),
        ("sensor_used", "Whether the last result came from this sensor.", used),
        ("healthy", "Whether /health answers 200.", {"": health(stats) == "ok"}),
    ]
    lines = []
    for name, text, samples in families:
        kind = "counter" if name.endswith("_total") else "gauge"
        lines += [f"# HELP rgbd_{name} {text}", f"# TYPE rgbd_{name} {kind}"]
        lines += [f"rgbd_{name}{labels} {float(value)}" for labels, value in samples.items()]
    return "\n".join(lines) + "\n"
