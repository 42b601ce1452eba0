"""Errors that a user can act on. Each message names the cause, then the remedy.

A message names an argument by its Python name in backticks, as in `size_px`. The commands show that as
their own option, so that the library never speaks of flags.
"""

import math
import textwrap
from collections.abc import Collection
from numbers import Integral, Real


class RgbdError(Exception):
    """The base of every error that rgbd-edge raises. The commands print these without a traceback."""


class InputError(RgbdError, ValueError):
    """A frame, dataset, calibration or option that cannot be used as given."""


class ModelError(RgbdError):
    """A model file that is missing, damaged, foreign or too new."""


class BackendError(RgbdError):
    """A back end or optional library that was asked for and cannot be had."""


class ParityError(RgbdError):
    """A converted model that does not give the detections of its original."""


class CameraError(RgbdError):
    """A live camera that is absent, stalled or lost. Opening it again may help."""


def require_number(
    name: str, value: object, least: float = -math.inf, most: float = math.inf, *, whole: bool = False
) -> None:
    """Check an argument that is a finite number, or None for one that was left out."""
    if value is None:
        return
    if isinstance(value, Integral if whole else Real) and not isinstance(value, bool):
        number = float(value)
        if math.isfinite(number) and least <= number <= most:
            return
    span = f"from {least:g} to {most:g}" if most < math.inf else f"of at least {least:g}"
    raise InputError(f"`{name}` must be a {'whole ' * whole}number {span}, not {value!r}.")


def require_choice(name: str, value: object, choices: Collection[object]) -> None:
    """Check an argument that is one of a few, or None for one that was left out."""
    if value is not None and value not in tuple(choices):
        raise InputError(f"`{name}` must be one of {', '.join(map(str, choices))}, not {value!r}.")


def printable(text: str) -> str:
    """Escape what cannot be printed, so that text from files and devices cannot steer a terminal."""
    return text if text.isprintable() else "".join(c if c.isprintable() else ascii(c)[1:-1] for c in text)


def brief(error: object) -> str:
    """Another library's error, as one line that fits into a message of ours."""
    return textwrap.shorten(str(error), 300, placeholder=" ...") or type(error).__name__
