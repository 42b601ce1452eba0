"""How a file from elsewhere wants its input, and how its output is read."""

from functools import cache
from pathlib import Path
from typing import Annotated, Any, Literal, TypeVar

import cv2
import msgspec
import numpy as np
from msgspec import Meta

from rgbd_edge.core.errors import InputError
from rgbd_edge.core.files import StrPath, read_text
from rgbd_edge.core.resize import MAX_DEPTH_M
from rgbd_edge.core.spec import MAX_CANDIDATES, ChannelOrder, DepthScale, Resize

_MAX_BYTES = 2**20
_CAN_BE_OFF = ("color", "depth", "nms_iou")  # TOML has no null, so `false` stands for it
_Number = Annotated[float, Meta(ge=-1e9, le=1e9)]
_Positive = Annotated[float, Meta(gt=0, le=1e9)]
_Meters = Annotated[float, Meta(ge=0, lt=MAX_DEPTH_M)]
_THREE = Meta(min_length=3, max_length=3)  # msgspec 0.23 crashes on a bounded number or a fixed tuple
Column = Literal["box", "objectness", "classes", "score", "class"]
_Self = TypeVar("_Self", bound="_Part")


class _Part(msgspec.Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    def replace(self: _Self, **changes: Any) -> _Self:
        return msgspec.structs.replace(self, **changes)


class Sensor(_Part, frozen=True, kw_only=True):
    """The file gets (value * scale - mean) / std, where a value runs from 0 to 1 or is in meters."""

    input: str | None = None
    scale: _Positive
    mean: _Number | Annotated[tuple[_Number, ...], _THREE] = 0.0
    std: _Positive | Annotated[tuple[_Positive, ...], _THREE] = 1.0

    @property
    def gain_and_offset(self) -> tuple[np.ndarray, np.ndarray]:
        return np.divide(self.scale, self.std), -np.divide(self.mean, self.std)


class Color(Sensor, frozen=True, kw_only=True):
    channel_order: ChannelOrder

    def reversed(self) -> "Color":
        """The same planes in the other order."""
        mean, std = (one[::-1] if isinstance(one, tuple) else one for one in (self.mean, self.std))
        return self.replace(channel_order=self.channel_order[::-1], mean=mean, std=std)


class Depth(Sensor, frozen=True, kw_only=True):
    encoding: Literal["meters", "range", "reversed", "inverse", "colors"]
    range_m: tuple[_Meters, _Meters] | None = None
    as_image: bool = False
    colormap: str | None = None
    channel_order: ChannelOrder | None = None

    def __post_init__(self) -> None:
        if self.encoding == "meters":
            if self.range_m or self.as_image:
                raise ValueError("depth in meters has no range and is no image")
        elif self.range_m is None:
            raise ValueError("the meters at the ends of its depth are missing. Add `depth_range_m`")
        elif self.range_m[0] >= self.range_m[1] or (self.encoding == "inverse" and not self.range_m[0]):
            raise ValueError("range_m takes the nearer end first, which is above 0 for inverse depth")
        colors = self.encoding == "colors"
        if colors != bool(self.colormap) or colors != bool(self.channel_order) or (colors and self.as_image):
            raise ValueError(
                "depth as colors, and no other, has a colormap and a channel_order and no as_image"
            )
        if self.colormap and not hasattr(cv2, f"COLORMAP_{self.colormap.upper()}"):
            raise ValueError(f"OpenCV has no color map {self.colormap!r}. It has jet and turbo, among others")

    @property
    def depth_scale(self) -> DepthScale:
        assert self.range_m
        zero_m, one_m = self.range_m if self.encoding in ("range", "colors") else self.range_m[::-1]
        return DepthScale(zero_m, one_m, inverse=self.encoding == "inverse")

    @property
    def palette(self) -> np.ndarray:
        """(256, 3) from 0 to 1, in the file's order of channels."""
        code = getattr(cv2, f"COLORMAP_{str(self.colormap).upper()}")
        bgr = cv2.applyColorMap(np.arange(256, dtype=np.uint8)[None], code)[0] / 255
        return bgr if self.channel_order == "bgr" else bgr[:, ::-1]


class Coordinates(_Part, frozen=True, kw_only=True):
    unit: Literal["pixel", "input", "cell"] = "pixel"
    activation: Literal["none", "sigmoid", "tanh", "exp"] = "none"


class Output(_Part, frozen=True, kw_only=True):
    names: tuple[str, ...] = ()
    values: Literal["first", "last"] = "last"
    columns: tuple[Column, ...]
    box: Literal["corners", "center-size", "distances"]
    position: Coordinates = Coordinates()
    size: Coordinates = Coordinates()
    strides: Annotated[tuple[Annotated[int, Meta(gt=0)], ...], Meta(max_length=16)] = ()
    cell_origin: _Number = 0.0
    bins: Annotated[int, Meta(ge=1, le=256)] = 1
    scores: Literal["none", "sigmoid", "softmax"] = "none"
    background: Literal["none", "first", "last"] = "none"
    powers: tuple[_Positive, _Positive] = (1.0, 1.0)  # of the objectness and of the class's score
    nms_iou: Annotated[float, Meta(ge=0, le=1)] | None

    def __post_init__(self) -> None:
        if sorted(self.columns) not in (
            ["box", "classes"],
            ["box", "classes", "objectness"],
            ["box", "class", "score"],
        ):
            raise ValueError(
                "columns are box and classes with or without objectness, or box, score and class"
            )
        if self.has_grid != bool(self.strides):
            raise ValueError("boxes that count in cells or are distances need strides, and no others do")

    @property
    def has_grid(self) -> bool:
        return self.box == "distances" or "cell" in (self.position.unit, self.size.unit)


class Description(_Part, frozen=True, kw_only=True):
    """`family` is the ready description that this one is or builds on."""

    family: str = "onnx"
    layout: Literal["nchw", "nhwc"] = "nchw"
    resize: Resize
    pad_value: Annotated[int, Meta(ge=0, le=255)] | None = None
    color: Color | None = None
    depth: Depth | None = None
    fill: dict[str, _Number | list[_Number]] = {}  # constant values for the file's other inputs
    max_candidates: Annotated[int, Meta(ge=1, le=MAX_CANDIDATES)] = 1000
    output: Output

    def __post_init__(self) -> None:
        if not (self.color or self.depth):
            raise ValueError("it has neither [color] nor [depth]")
        if self.pad_value is None and self.resize != "stretch":
            raise ValueError("the gray of the margins is missing. Add `pad_value`")


@cache
def families() -> dict[str, dict[str, Any]]:
    return msgspec.toml.decode(Path(__file__).with_name("families.toml").read_bytes())


def family_file(family: StrPath | None) -> Path | None:
    return None if family is None or str(family).lower() in families() else Path(family).expanduser()


def read_family(family: StrPath, *, alone: bool = False) -> dict[str, Any]:
    """The keys of a ready description or of a user's file, laid over those of the family that it names.

    With `alone`, only those that the user wrote.
    """
    choices = f"The families are {', '.join(families())}"
    if (path := family_file(family)) is None:
        keys, own_name = families()[str(family).lower()], {"family": str(family).lower()}
    elif not path.is_file():
        raise InputError(f"`family` {family} is no family and no file. {choices}.")
    else:
        try:
            keys, own_name = msgspec.toml.decode(read_text(path, _MAX_BYTES)), {}
        except (msgspec.DecodeError, RecursionError) as error:
            raise InputError(
                f'{path} is not TOML: {error}. Write lines such as resize = "stretch".'
            ) from error
    if (base := keys.get("family")) is not None and family_file(str(base)):
        raise InputError(f"{family} builds on {base!r}, which is no family. {choices}.")
    if alone:
        return keys if path else {}
    return merged(read_family(base) if base else {}, keys | own_name)


def merged(base: dict[str, Any], changes: dict[str, Any]) -> dict[str, Any]:
    result = dict(base)
    for key, value in changes.items():
        if isinstance(value, dict):
            result[key] = merged(base[key] if isinstance(base.get(key), dict) else {}, value)
        else:
            result[key] = None if value is False and key in _CAN_BE_OFF else value
    return result


def describe(keys: dict[str, Any], path: Path) -> Description:
    try:
        return msgspec.convert(keys, Description)
    except msgspec.ValidationError as error:
        # Only our own arguments stand in backticks, as the commands turn those into options.
        cause, _, place = str(error).partition(" - at ")
        cause = cause if "Add `" in cause else f"{cause.replace('`', '')} {place and f'in [{place[3:-1]}]'}"
        raise InputError(f"The description of {path} cannot be used: {cause.strip()}.") from error
