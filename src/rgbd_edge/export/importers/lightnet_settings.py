"""What a Lightnet checkpoint does not record. Reading these needs no torch."""

import math
import re
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from rgbd_edge.core.errors import InputError
from rgbd_edge.core.resize import MAX_DEPTH_M

ChannelOrder = Literal["rgb", "bgr"]


@dataclass(frozen=True)
class LightnetSettings:
    """None stands for not given. Anchors are widths and heights in cells of 32 pixels."""

    labels: tuple[str, ...] | None = None
    depth_range_m: tuple[float, float] | None = None
    anchors: tuple[tuple[float, float], ...] | None = None
    channel_order: ChannelOrder | None = None
    fuse_at: int | None = None

    def required(self, path: Path) -> tuple[tuple[str, ...], tuple[float, float]]:
        """The labels and the depth range, for which no default is safe."""
        if self.labels is None or self.depth_range_m is None:
            asks = {
                "--labels A,B (the classes, in their training order)": self.labels,
                "--depth-range MIN MAX (the meters that training mapped to 0 and 1)": self.depth_range_m,
            }
            missing = " and ".join(ask for ask, value in asks.items() if value is None)
            raise InputError(f"{path} holds only weights. Add {missing}.")
        if not all(self.labels) or len(set(self.labels)) < len(self.labels):
            raise InputError("--labels has an empty or repeated name. Name each class once, as in cup,box.")
        low_m, high_m = self.depth_range_m
        if not 0 <= low_m < high_m < MAX_DEPTH_M:
            raise InputError(
                f"--depth-range takes meters from 0 to under {MAX_DEPTH_M:g}, the nearer first, "
                f"not {low_m:g} {high_m:g}."
            )
        return self.labels, self.depth_range_m


def parse_anchors(text: str) -> tuple[tuple[float, float], ...]:
    """Read W,H,W,H, as in a Darknet .cfg file, or a Python list of pairs."""
    try:
        sides = [float(side) for side in re.findall(r"[^\s,()\[\]]+", text)]
    except ValueError:
        sides = []
    if not sides or len(sides) % 2 or not all(0 < side < math.inf for side in sides):
        raise InputError(
            f"--anchors takes widths and heights in cells of 32 pixels, as in 1.3,1.7,3.2,4, not {text!r}."
        )
    return tuple(zip(sides[::2], sides[1::2], strict=True))
