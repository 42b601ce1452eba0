"""The settings of rgbd-run that need more than one option: its config file, its cameras and its zones."""

import os
import re
from difflib import get_close_matches
from pathlib import Path
from typing import TYPE_CHECKING, Any

from typer import BadParameter, Context

from rgbd_edge.capture.options import SourceOptions
from rgbd_edge.core.errors import InputError

if TYPE_CHECKING:
    from rgbd_edge.runtime.pipeline import CameraConfig
    from rgbd_edge.runtime.zones import Zone

MAX_CONFIG_BYTES = 2**20
_NOT_SETTINGS = ("config", "doctor", "list_cameras", "version")
_ZONE_KEYS = ("polygon", "classes", "hold_s")
_NAMED = re.compile(r"([^\W\d][\w-]*)=(.+)", re.DOTALL)


def use_config(context: Context, path: Path | None) -> Path | None:
    """Make the file's values the command's defaults, so that the command line wins."""
    if path is None:
        return None
    import msgspec

    from rgbd_edge.core.files import read_text

    path = path.expanduser()
    try:
        settings = msgspec.toml.decode(read_text(path, MAX_CONFIG_BYTES))
    except (msgspec.DecodeError, RecursionError) as error:
        raise InputError(f'{path} is not TOML: {error}. Write lines such as source = "realsense".') from error
    if not settings:
        raise InputError(f'{path} sets nothing. Write lines such as source = "realsense".')
    known = {one.opts[0].lstrip("-").replace("-", "_"): one for one in context.command.params}
    known = {key: one for key, one in known.items() if key not in _NOT_SETTINGS}
    of_cameras = {
        key: one
        for key, one in known.items()
        if key in ("source", "mount") or one.name in SourceOptions.__annotations__
    }
    context.meta["zones"] = {
        name: _keyed(section, _ZONE_KEYS, f"{path} [zones.{name}]")
        for name, section in _sections(settings, "zones", path).items()
    }
    context.meta["cameras"] = {
        name: _values(context, section, of_cameras, f"{path} [cameras.{name}]")
        for name, section in _sections(settings, "cameras", path).items()
    }
    context.default_map = _values(context, settings, known, str(path))
    if context.meta["cameras"] and "source" in context.default_map:
        raise InputError(f"{path} has both a source and sections for cameras. Keep one of them.")
    return path


def _sections(settings: dict[str, Any], kind: str, path: Path) -> dict[str, dict]:
    sections = settings.pop(kind, {})
    if not isinstance(sections, dict) or not all(isinstance(one, dict) for one in sections.values()):
        raise InputError(f"{path}: give each of the {kind} a section of its own, headed [{kind}.NAME].")
    return sections


def _keyed(settings: dict[str, Any], known: Any, where: str) -> dict[str, Any]:
    """The settings by their keys with underscores, each of which must be known."""
    values = {}
    for key, value in settings.items():
        name = key.replace("-", "_")
        if isinstance(value, dict):
            raise InputError(
                f"{where} has a section {key!r}. Only [cameras.NAME] and [zones.NAME] are sections."
            )
        if name not in known:
            near = get_close_matches(name[:100], known, 1) or known
            below = " Put the general options above the first section." * where.endswith("]")
            raise InputError(
                f"{where}: {key!r} is not an option. Try {', '.join(near).replace('_', '-')}.{below}"
            )
        if name in values:
            raise InputError(f"{where} sets {key} twice. Keep one.")
        values[name] = value
    return values


def _values(context: Context, settings: dict[str, Any], known: dict[str, Any], where: str) -> dict[str, Any]:
    """By the names of the command's parameters, and checked as if they had been typed."""
    values = {}
    for key, value in _keyed(settings, known, where).items():
        option, texts = known[key], isinstance(value, list) and all(isinstance(one, str) for one in value)
        switch = getattr(option, "is_flag", False)
        if texts and (option.multiple or key == "classes"):
            typed = value if option.multiple else ",".join(value)
        elif isinstance(value, str | int | float) and (switch or not isinstance(value, bool)):
            typed = [str(value)] if option.multiple else str(value)  # 1.5 frames must not become 1
        else:
            wanted = "true or false" if switch else "one number or quoted text, as on the command line"
            raise InputError(f"{where}: {key} must be {wanted}.")
        try:
            values[option.name] = option.process_value(context, typed)
        except BadParameter as error:
            raise InputError(f"{where}: {key}: {error.message}") from error
    return values


def cameras_of(context: Context, sources: list[str], mounts: list[str]) -> "list[CameraConfig]":
    """From the options, or else from the config's sections. There may be none."""
    from rgbd_edge.runtime.pipeline import CameraConfig

    cameras = [CameraConfig(source, name) for name, source in map(_named, sources)]
    for name, section in () if sources else context.meta.get("cameras", {}).items():
        options = dict(section)
        source, mount = options.pop("source", ()), options.pop("mount", None) or [None]
        if len(source) != 1 or len(mount) != 1:
            raise InputError(f"The section [cameras.{name}] needs one source, and at most one mount.")
        cameras.append(CameraConfig(source[0], name, mount[0], **options))
    if not cameras:
        if context.meta.get("cameras") is not None:  # a robot would otherwise act on simulated scenes
            raise InputError('The config names no source. Add a line such as source = "realsense".')
        cameras = [CameraConfig("simulated")]
    typed = tuple(mounts) != tuple((context.default_map or {}).get("mount", ()))
    poses = list(map(_named, mounts))
    if unnamed := [pose for name, pose in poses if name is None]:
        if len(unnamed) not in (1, len(cameras)):
            raise InputError(
                f"There are {len(unnamed)} mounts for {len(cameras)} sources. Give `mount` once for each."
            )
        for camera, pose in zip(cameras, unnamed * len(cameras), strict=False):
            camera.mount = pose if typed else camera.mount or pose
    by_name = {camera.name or camera.source: camera for camera in cameras}
    for name, pose in poses:
        if name in by_name:
            by_name[name].mount = pose
        elif name:
            raise InputError(
                f"`mount` names {name}, and no source is called so. Give `source` as {name}=SOURCE."
            )
    return cameras


def _named(text: str) -> tuple[str | None, str]:
    """The two sides of NAME=VALUE, unless that is the name of a file."""
    match = None if os.path.exists(text) else _NAMED.fullmatch(text)  # noqa: PTH110 (Path raises on long text)
    return (match[1], match[2]) if match else (None, text)


def zones_of(context: Context, rectangles: list[str], hold_s: float) -> "list[Zone]":
    """A rectangle takes the place of the config's zone of the same name."""
    from rgbd_edge.runtime.zones import Zone

    zones = [Zone.parse(text, hold_s=hold_s) for text in rectangles]
    typed = {zone.name for zone in zones}
    for name, section in context.meta.get("zones", {}).items():
        if name not in typed:
            zones.append(Zone(name, **{"polygon": (), "hold_s": hold_s} | section))
    return zones
