"""What a training run is asked to do. Imports no torch, so that the command can show its help without it."""

from typing import Any, Literal

import msgspec

from rgbd_edge.core.spec import Inputs

DEFAULT_MINUTES = 15.0
Adaptation = Literal["mixed", "pooled"]


class Recipe(msgspec.Struct, frozen=True, kw_only=True):
    """Everything that decides the weights. A run resumes only under the recipe that started it.

    The run ends at `steps` or after `minutes`, whichever comes first, and its schedule fits that end.
    Left as None, the architecture's settings come from `init` or from their defaults.
    """

    architecture: str | None = None
    options: dict[str, Any] = {}
    inputs: Inputs | None = None
    size_px: tuple[int, int] | None = None
    init: str | None = None  # a checkpoint, "starter", or "random" for no pretrained weights
    darknet: str | None = None  # Darknet-19's weights, for yolov2
    depth_from: str | None = None  # a depth-only yolov2 checkpoint, for the depth stream of a fused one
    steps: int | None = None
    minutes: float | None = None
    batch_size: int = 16
    learning_rate: float = 3e-3
    drop_depth: float = 0.3  # the share of pictures without it; color has more to learn than depth
    freeze: bool = True  # the first color stages, where they start from trained weights
    seed: int = 0
    gray_as_depth: bool = False  # the depth stream is shown the color image instead
    adaptation: Adaptation = "mixed"  # how combo-hod uses color images for depth, if it is given some

    @property
    def budget_s(self) -> float:
        if self.minutes is None and self.steps is not None:
            return float("inf")
        return 60 * (DEFAULT_MINUTES if self.minutes is None else self.minutes)

    def progress(self, step: int, elapsed_s: float) -> float:
        return max(step / self.steps if self.steps else 0.0, elapsed_s / self.budget_s)
