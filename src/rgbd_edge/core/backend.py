"""The contract between a detector and whatever runs its graph."""

from collections.abc import Mapping
from pathlib import Path
from typing import Protocol

import numpy as np

from rgbd_edge.core.errors import ModelError
from rgbd_edge.core.spec import ModelSpec

OUTPUT_NAMES = ("boxes", "scores", "class_ids")
ALL_OUTPUT_NAMES = (*OUTPUT_NAMES, "contributions")  # the last is (1, K, 2), and only gated models have it
Tensors = Mapping[str, np.ndarray]


class Backend(Protocol):
    """Runs one frame at a time, from buffers that it owns. Callers serialize access.

    Attributes:
        name: What really runs, as `--backend` spells it.
        inputs: Filled in place before `run`: `color` (1, H, W, 3) uint8 and `depth` (1, H, W) float32.
    """

    name: str
    spec: ModelSpec
    inputs: Tensors

    def run(self) -> Tensors:
        """Return `boxes` (1, K, 4), `scores` and `class_ids` (1, K). The next call may overwrite them."""

    def close(self) -> None: ...


def blank_inputs(spec: ModelSpec) -> dict[str, np.ndarray]:
    """Zeroed inputs for one frame, by name, in the order of the graph's."""
    width, height = spec.size_px
    inputs: dict[str, np.ndarray] = {}
    if spec.uses_color:
        inputs["color"] = np.zeros((1, height, width, 3), np.uint8)
    if spec.uses_depth:
        inputs["depth"] = np.zeros((1, height, width), np.float32)
    return inputs


def require_outputs(outputs: Tensors, path: Path) -> None:
    boxes, scores, class_ids = (outputs.get(name, np.empty(0)) for name in OUTPUT_NAMES)
    rows = (1, scores.size)
    shapes = boxes.shape, scores.shape, class_ids.shape
    if shapes != ((*rows, 4), rows, rows) or class_ids.dtype.kind != "i":
        raise ModelError(
            f"{path} does not give K boxes, scores and class_ids. Export it again with rgbd-export."
        )
