"""Histograms of oriented gradients (Dalal and Triggs, 2005), in operations that every back end has."""

import math

import torch
from torch import Tensor, nn
from torch.nn import functional as F

BINS = 9
CHANNELS = 4 * BINS  # a block is 2 x 2 cells
_CLIP = 0.2
_GAIN = 0.25  # keeps every sum of squares inside FP16's range
_LEAST_GRADIENT = 1e-4


class Hog(nn.Module):
    """Unsigned orientations, and blocks normalized by L2-Hys.

    Args:
        floor: Blocks whose gradients are weaker than this, in gray levels, fade out instead of being
            normalized, as they hold only noise.
        blend: The share of a bin's width over which a vote passes to the next bin. 1 is linear
            interpolation, with which no rounding error can move a whole vote.
    """

    def __init__(self, cell_px: int, floor: float = 0.1, blend: float = 1.0) -> None:
        super().__init__()
        self.cell_px, self.floor, self.blend = cell_px, floor, blend

    def forward(self, image: Tensor) -> Tensor:
        """(N, 1, H, W) gray levels to (N, 36, cell rows - 1, cell columns - 1): row, column, then bin."""
        image = image * _GAIN
        across = F.pad(image[..., 2:] - image[..., :-2], (1, 1))
        down = F.pad(image[:, :, 2:] - image[:, :, :-2], (0, 0, 1, 1))
        magnitude = (across * across + down * down).sqrt()
        slope = down / torch.where(across.abs() < _LEAST_GRADIENT, _LEAST_GRADIENT, across)
        centers = image.new_tensor([k + 0.5 - BINS * (k > BINS // 2) for k in range(BINS)])
        apart = (slope.atan() * (BINS / math.pi) - centers[:, None, None]).abs()
        apart = torch.minimum(apart, BINS - apart)
        if self.blend != 1:
            apart = (apart - 0.5) / self.blend + 0.5
        cells = F.avg_pool2d((1 - apart).clamp(0, 1) * magnitude, self.cell_px)
        halves = slice(None, -1), slice(1, None)
        blocks = torch.cat([cells[:, :, rows, columns] for rows in halves for columns in halves], dim=1)
        # The second floor is wide, or it would undo the first one's fading.
        return _unit(_unit(blocks, self.floor * _GAIN).clamp(max=_CLIP), self.floor)


def mirrored(windows: Tensor) -> Tensor:
    """The (n, 36, rows, columns) descriptors of the same windows flipped left to right."""
    return windows.unflatten(1, (2, 2, BINS)).flip(2, 3, 5).flatten(1, 3)


def _unit(blocks: Tensor, floor: float) -> Tensor:
    return blocks / ((blocks * blocks).sum(dim=1, keepdim=True) + floor**2).sqrt()
