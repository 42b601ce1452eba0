"""A live camera's picture size and rate."""

import re
from collections.abc import Collection
from typing import NamedTuple

from rgbd_edge.core.errors import InputError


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
        raise InputError(f"{text!r} is not a camera mode. Give the size and rate, as in --mode 640x480@30.")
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
