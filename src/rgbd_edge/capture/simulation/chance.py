"""Random draws that the steps of the simulator share."""

import math
from collections.abc import Sequence
from functools import cache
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


@cache
def white_noise() -> np.ndarray:
    """Unit Gaussian noise to cut windows from, which is far faster than drawing it anew."""
    return np.random.default_rng(4).standard_normal((512, 512), np.float32)


def speckle(rng: Rng, size_px: tuple[int, int], across: int) -> np.ndarray:
    """Noise of about unit spread with `across` grains from side to side."""
    bank = white_noise()
    columns = min(across, 400)
    rows = min(max(1, columns * size_px[1] // size_px[0]), 400)
    x, y = rng.integers(0, len(bank) - 400, 2)
    return cv2.resize(bank[y : y + rows, x : x + columns], size_px)
