"""The options of sources, defined once for Python and for the commands.

Standard library only, since the commands read it before they know whether NumPy works.
"""

import math
import os
import re
from collections.abc import Collection, Mapping
from numbers import Real
from pathlib import Path
from typing import Annotated, Any, NamedTuple, TypedDict, cast, get_args

from rgbd_edge.core.errors import InputError, require_number

DEFAULT_MAX_SKEW_MS = 20.0


class Help(NamedTuple):
    """How a command shows an option. Its flag is its name with dashes, unless `flag` says otherwise."""

    metavar: str
    text: str
    flag: str | None = None


class SourceOptions(TypedDict, total=False):
    """The keywords of `open_source`. None stands for the default, and a source refuses what it cannot use.

    Attributes:
        calibration: A calibration file. What it states replaces the source's own calibration.
        calibration_unit: The unit of the distance between that file's two cameras, where the file does not
            state it: "mm", "cm", "m", or the side of a chessboard's square, as in "40mm".
        depth_units_per_meter: The stored value of one meter, such as 1000 for millimeters. It wins over
            what the files or the camera state.
        max_skew_ms: Color and depth taken further apart than this are not a pair. The default is 20, and
            more for cameras and their recordings that run below 30 FPS.
        rate_hz: The rate at which a folder's or a video's frames were taken. It gives them their times.
        split: The part of a dataset to play, such as "train".
        mode: A live camera's size and rate, as in "640x480@30".
        depth_filters: The RealSense SDK's filters to run, separated by commas.
        stereo_quality: "fast", "default" or "best".
        nearest_m: The nearest distance that stereo must measure.
        color_topic: The ROS topic of the color images, or "none".
        depth_topic: The ROS topic of the depth images, or "none".
        depth_detail_px: The width and height of the model that will read the frames. Every source takes
            this hint. One that computes or registers depth may do so at that scale, which is faster.
    """

    calibration: Annotated[
        str | Path | None, Help("FILE", "camera.json, or an OpenCV, ROS, Kalibr or KITTI file.")
    ]
    calibration_unit: Annotated[
        str | None, Help("UNIT", "That file's unit of length: mm, cm, m, or a board's square, as in 40mm.")
    ]
    depth_units_per_meter: Annotated[float | None, Help("N", "The stored value of one meter: 1000 for mm.")]
    max_skew_ms: Annotated[float | None, Help("MS", "The most time between two images that still pair up.")]
    rate_hz: Annotated[float | None, Help("HZ", "The rate of the files' frames, for velocities.", "--rate")]
    split: Annotated[str | None, Help("NAME", "The part of a dataset to play, such as train.")]
    mode: Annotated[str | None, Help("WxH@FPS", "The mode of a live camera, as in 640x480@30.")]
    depth_filters: Annotated[
        str | None, Help("A,B", "RealSense filters: decimation, spatial, temporal, hole-filling.")
    ]
    stereo_quality: Annotated[str | None, Help("NAME", "fast, default or best.")]
    nearest_m: Annotated[float | None, Help("M", "The nearest distance that stereo must measure.")]
    color_topic: Annotated[str | None, Help("TOPIC", "The color topic of a ROS source, or none.")]
    depth_topic: Annotated[str | None, Help("TOPIC", "The depth topic of a ROS source, or none.")]
    depth_detail_px: tuple[int, int] | None


def option_types(name: str) -> tuple[Any, ...]:
    """The types that an option may have, apart from None."""
    hint = SourceOptions.__annotations__[name]
    return get_args(hint.__origin__ if hasattr(hint, "__metadata__") else hint)[:-1]


def check_options(options: Mapping[str, Any]) -> SourceOptions:
    """The options that are set, once their names and values are checked. `calibration` becomes a Path."""
    known = SourceOptions.__annotations__
    if unknown := sorted(options.keys() - known.keys()):
        raise InputError(f"{unknown[0]} is not a source option. Choose from: {', '.join(known)}.")
    given = {name: value for name, value in options.items() if value is not None}
    for name, value in given.items():
        if name == "max_skew_ms":
            require_number(name, value, 0)
        elif option_types(name) == (float,):
            if not (isinstance(value, Real) and 0 < float(value) < math.inf):
                raise InputError(f"`{name}` must be a number above 0, not {value!r}.")
        elif name == "calibration" and isinstance(value, str | os.PathLike):
            given[name] = Path(value).expanduser()
            if value == "" or not given[name].exists():
                raise InputError(
                    f"There is no file {value}, which was given as `calibration`. Check the path."
                )
        elif name != "depth_detail_px" and not isinstance(value, str):
            raise InputError(f"`{name}` must be text, not {value!r}.")
    return cast(SourceOptions, given)


class Mode(NamedTuple):
    """`rate_hz` is None where any rate will do."""

    width_px: int
    height_px: int
    rate_hz: int | None = None

    @property
    def size_px(self) -> tuple[int, int]:
        return self.width_px, self.height_px

    def accepts(self, offered: "Mode") -> bool:
        return self.size_px == offered.size_px and self.rate_hz in (None, offered.rate_hz)

    def __str__(self) -> str:
        return f"{self.width_px}x{self.height_px}" + (f"@{self.rate_hz}" if self.rate_hz else "")


def parse_mode(text: str) -> Mode:
    """Read "640x480@30" or "640x480"."""
    number = r"\s*([1-9][0-9]{0,4})\s*"
    match = re.fullmatch(rf"{number}[x\u00d7]{number}(?:@{number}(?:fps|hz)?\s*)?", text, re.IGNORECASE)
    if match is None:
        raise InputError(f"{text!r} is not a camera mode. Give the size and rate, as in 640x480@30.")
    return Mode(int(match[1]), int(match[2]), int(match[3]) if match[3] else None)


def choose_mode(
    asked: str | None, offered: Collection[Mode], default: Mode, camera: str, advice: str = ""
) -> Mode:
    """The mode asked for, or else the one closest to `default`, which keeps the rate before the size."""
    wanted = parse_mode(asked) if asked else None
    fitting = [mode for mode in offered if wanted is None or wanted.accepts(mode)]
    if not fitting:
        listed = ", ".join(map(str, sorted(offered))) or "none"
        raise InputError(
            f"{camera} does not offer {wanted or 'color with depth'}. Its modes: {listed}. {advice}".strip()
        )

    def distance(mode: Mode) -> tuple[int, int]:
        pixels = mode.width_px * mode.height_px - default.width_px * default.height_px
        rate_hz = (mode.rate_hz or 0) - (default.rate_hz or 0)
        return abs(rate_hz), abs(pixels)

    return min(sorted(fitting), key=distance)
