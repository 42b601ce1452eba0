"""Which pixels in a box belong to its object, from a small network that needs only the box."""

import threading
from collections.abc import Callable
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

import cv2
import numpy as np

from rgbd_edge.core.frame import Frame
from rgbd_edge.runtime.masks.crops import (
    BOX_CELLS,
    CHANNELS,
    GRID,
    MARGINS,
    MISSING,
    crop,
    known_depth,
    ranked,
    sample_lines,
    write_inputs,
)

if TYPE_CHECKING:
    from onnxruntime import InferenceSession

NETWORK_FILE = Path(__file__).with_name("masks.onnx")
BATCH = 128  # the crops that the graph holds; on a CPU its input `count` says how many of them to run
# From a buffer of inputs and how many of them are filled, to (n, GRID, GRID) probabilities.
MaskNetwork = Callable[[np.ndarray, int], np.ndarray]

_MEASURED_PARTS = 8  # if less than one such part of a mask has depth, that is too likely its surroundings
_NEAR_PARTS, _NEAR_RATIO = 4, 1.35  # what lies this far behind the nearest part of a mask does not count
_RIVAL_SAMPLES = 5
_THRESHOLDS = 0.45 + MARGINS  # under a half, so that a doubted near part still counts
_ONES = np.ones(GRID**2, np.float32)  # a product with these is the quickest way to count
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


class _Buffer(threading.local):
    """Each thread keeps its own, since a new one for each frame costs more than the network."""

    def __init__(self) -> None:
        self.inputs = np.zeros((BATCH, CHANNELS, GRID, GRID), np.float32)


_buffer = _Buffer()


@cache
def session() -> "InferenceSession":
    """One thread is the fastest for so little work. Threads may share the session."""
    from rgbd_edge.core.onnx_session import open_session

    return open_session(NETWORK_FILE, NETWORK_FILE, threads=1)


def on_cpu(inputs: np.ndarray, count: int) -> np.ndarray:
    return session().run(["masks"], {"crops": inputs, "count": np.array([count])})[0][:, 0]


def predict(
    frame: Frame, boxes: np.ndarray, all_boxes: np.ndarray, network: MaskNetwork
) -> tuple[np.ndarray, ...]:
    """For up to BATCH boxes: each sample's depth and probability, and what `write_inputs` returns."""
    crops, inputs = crop(frame, boxes, all_boxes), _buffer.inputs
    in_box_m, known = write_inputs(crops, inputs[: len(boxes)])
    return crops.depth_m, network(inputs, len(boxes)), in_box_m, known


def surface_depths(frame: Frame, boxes: np.ndarray, network: MaskNetwork) -> tuple[np.ndarray, np.ndarray]:
    """Each object's depth in meters, NaN where unknown, and the share of its box that has depth.

    `boxes` is (n, 4) float32. Each lies within the image and has an area.
    """
    if len(boxes) <= BATCH:
        return _median_under_masks(*predict(frame, boxes, boxes, network))
    parts = np.split(boxes, range(BATCH, len(boxes), BATCH))
    depths_m, shares = np.hstack(
        [_median_under_masks(*predict(frame, part, boxes, network)) for part in parts]
    )
    return depths_m, shares


def _median_under_masks(
    depth_m: np.ndarray, probability: np.ndarray, in_box_m: np.ndarray, known: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    own = probability > _THRESHOLDS
    ranked_m, first, measured = ranked(np.where(own, depth_m, MISSING))
    # In doubt between two surfaces, the nearer is the safe one.
    limit_m = ranked_m.take(first + measured // _NEAR_PARTS) * _NEAR_RATIO
    median_m = ranked_m.take(first + (ranked_m > limit_m[:, None]).argmax(axis=1) // 2)
    # What little has depth may be the background. If something in the box is much nearer, half must have it.
    parts = np.where(in_box_m[:, _RIVAL_SAMPLES] * _NEAR_RATIO < median_m, 2, _MEASURED_PARTS)
    median_m[(measured - 1) * parts <= own.reshape(len(own), -1).dot(_ONES)] = np.nan
    return median_m, np.divide(known, BOX_CELLS**2, dtype=np.float32)


def fine_samples(frame: Frame, boxes: np.ndarray) -> list[Samples]:
    """Run the network on crops that are shifted by parts of a cell, and interleave its answers."""
    steps = ((np.arange(_STEPS) + 0.5) / _STEPS - 0.5) / BOX_CELLS
    shifts = np.tile(np.dstack(np.meshgrid(steps, steps)).reshape(-1, 2), 2)
    found, per_call = list[Samples](), BATCH // _STEPS**2
    for part in np.split(boxes, range(per_call, len(boxes), per_call)) if len(boxes) else ():
        moved = part[:, None] + shifts * np.tile(part[:, 2:] - part[:, :2], 2)[:, None]
        moved = moved.reshape(-1, 4).astype(np.float32)
        depth_m, probability, *_ = predict(frame, moved, boxes, on_cpu)
        depth_m, probability = (
            one.reshape(-1, _STEPS, _STEPS, GRID, GRID)
            .transpose(0, 3, 1, 4, 2)
            .reshape(len(part), -1, _STEPS * GRID)
            for one in (depth_m, probability)
        )
        diagonal = sample_lines(moved).reshape(len(part), -1, 2, GRID)[:, :: _STEPS + 1]
        lines = diagonal.transpose(0, 2, 3, 1).reshape(len(part), 2, -1)
        found += map(Samples, part, lines, depth_m, probability)
    return found
