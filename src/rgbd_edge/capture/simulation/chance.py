"""Random draws that the steps of the simulator share."""

import math
from collections.abc import Sequence
from typing import TypeVar

import cv2
import numpy as np

Rng = np.random.Generator
T = TypeVar("T")


def pick(rng: Rng, options: Sequence[T]) -> T:
    return options[int(rng.random() * len(options))]


def log_uniform(rng: Rng, low: float, high: float) -> float:
    return low * math.pow(high / low, rng.random())


def smooth_noise(rng: Rng, cells: tuple[int, int], size_px: tuple[int, int]) -> np.ndarray:
    """A field of about unit spread that varies `cells` times across and down."""
    coarse = rng.standard_normal((cells[1], cells[0]), np.float32)
    return cv2.resize(coarse, size_px, interpolation=cv2.INTER_CUBIC)
