"""Which pixels in a box belong to its object, from a small network that needs only the box."""

from collections.abc import Callable, Sequence
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

import cv2
import numpy as np

from rgbd_edge.core.frame import Frame
from rgbd_edge.runtime.masks.crops import BOX_CELLS, GRID, Crops, crop, known_depth, sample_lines

if TYPE_CHECKING:
    from onnxruntime import InferenceSession

NETWORK_FILE = Path(__file__).with_name("masks.onnx")
OUTPUT_NAMES = ("masks", "median_m", "shares")
# To each crop's probabilities (n, 1, GRID, GRID), its object's depth (n, 1) and its share of depth (n, 1).
MaskGraph = Callable[[Crops], Sequence[np.ndarray]]

BATCH = 128  # the crops of one call, which bounds the memory of a crowd
_SURE = 0.8  # the probability that a pixel without depth needs
_STEPS = 3  # a mask is this many times finer than a crop, from as many shifted crops each way


class Samples(NamedTuple):
    """A fine grid over one box: the x of its columns and y of its rows, and each sample's values."""

    box: np.ndarray
    lines: np.ndarray
    depth_m: np.ndarray
    probability: np.ndarray

    def mask(self, frame: Frame) -> tuple[tuple[slice, slice], np.ndarray]:
        """The rows and columns of the box's pixels, and which of them are on the object."""
        left, top = np.floor(self.box[:2] + 0.01).astype(int).tolist()
        right, bottom = np.maximum(np.ceil(self.box[2:] - 0.01), (left + 1, top + 1)).astype(int).tolist()
        right, bottom = min(right, frame.size_px[0]), min(bottom, frame.size_px[1])
        left, top = min(left, right - 1), min(top, bottom - 1)
        step_x, step_y = (self.box[2:] - self.box[:2]) / (_STEPS * BOX_CELLS)
        to_pixels = [[step_x, 0, self.lines[0, 0] - 0.5 - left], [0, step_y, self.lines[1, 0] - 0.5 - top]]
        smooth = cv2.blur(self.probability, (_STEPS, _STEPS))  # each shifted crop errs in its own way
        probability = cv2.warpAffine(
            smooth, np.array(to_pixels), (right - left, bottom - top), borderMode=cv2.BORDER_REPLICATE
        )
        window = np.s_[top:bottom, left:right]
        has_depth = self.depth_m[self.probability > 0.5] < np.inf
        if frame.depth is None or 2 * has_depth.sum() <= has_depth.size:
            return window, probability > 0.5
        # Missing depth at an outline is mostly the object's shadow, on what lies behind it.
        return window, probability > np.where(known_depth(frame.depth[window]) < np.inf, 0.5, _SURE)


@cache
def session() -> "InferenceSession":
    """One thread is the fastest for so little work. Threads may share the session."""
    from rgbd_edge.core.onnx_session import open_session

    return open_session(NETWORK_FILE, NETWORK_FILE, threads=1)


def on_cpu(crops: Crops) -> Sequence[np.ndarray]:
    return session().run(OUTPUT_NAMES, crops._asdict())


def surface_depths(frame: Frame, boxes: np.ndarray, graph: MaskGraph) -> tuple[np.ndarray, np.ndarray]:
    """Each object's depth in meters, NaN where unknown, and the share of its box that has depth.

    `boxes` is (n, 4) float32. Each lies within the image and has an area.
    """
    if len(boxes) <= BATCH:
        _, depths_m, shares = graph(crop(frame, boxes, boxes))
    else:
        parts = np.split(boxes, range(BATCH, len(boxes), BATCH))
        depths_m, shares = np.hstack([graph(crop(frame, part, boxes))[1:] for part in parts])
    return depths_m[:, 0], shares[:, 0]


def fine_samples(frame: Frame, boxes: np.ndarray) -> list[Samples]:
    """Run the network on crops that are shifted by parts of a cell, and interleave its answers."""
    steps = ((np.arange(_STEPS) + 0.5) / _STEPS - 0.5) / BOX_CELLS
    shifts = np.tile(np.dstack(np.meshgrid(steps, steps)).reshape(-1, 2), 2)
    found, per_call = list[Samples](), BATCH // _STEPS**2
    for part in np.split(boxes, range(per_call, len(boxes), per_call)) if len(boxes) else ():
        moved = part[:, None] + shifts * np.tile(part[:, 2:] - part[:, :2], 2)[:, None]
        moved = moved.reshape(-1, 4).astype(np.float32)
        crops = crop(frame, moved, boxes)
        depth_m, probability = (
            one.reshape(-1, _STEPS, _STEPS, GRID, GRID)
            .transpose(0, 3, 1, 4, 2)
            .reshape(len(part), -1, _STEPS * GRID)
            for one in (known_depth(crops.depth_m), on_cpu(crops)[0])
        )
        diagonal = sample_lines(moved).reshape(len(part), -1, 2, GRID)[:, :: _STEPS + 1]
        lines = diagonal.transpose(0, 2, 3, 1).reshape(len(part), 2, -1)
        found += map(Samples, part, lines, depth_m, probability)
    return found
