"""The anchor-free head of `compact`: a top-down pyramid that predicts one box for each cell."""

import math
from functools import lru_cache

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional as F

from rgbd_edge.models.layers import conv_block, separable_block

STRIDES_PX = (8, 16, 32)
_WIDTH = 64
_FINE_WIDTH = 32  # stride 8 has three quarters of all cells
_PRIOR_SCORE = 0.01
_REACH_CELLS = 3  # how far outward a raw output of 0 moves each side


class Pyramid(nn.Module):
    """Features at strides 8 and 16 to one map for each of `STRIDES_PX`."""

    widths = (_FINE_WIDTH, _WIDTH, _WIDTH)

    def __init__(self, fine_channels: int, coarse_channels: int) -> None:
        super().__init__()
        self.context = nn.Sequential(
            conv_block(coarse_channels, _WIDTH, stride=2), conv_block(_WIDTH, _WIDTH)
        )
        self.lateral16 = conv_block(coarse_channels, _WIDTH, 1)
        self.merge16 = conv_block(_WIDTH, _WIDTH)
        self.narrow16 = conv_block(_WIDTH, _FINE_WIDTH, 1)
        self.lateral8 = conv_block(fine_channels, _FINE_WIDTH, 1)
        self.tower8 = separable_block(_FINE_WIDTH)
        self.tower16 = conv_block(_WIDTH, _WIDTH)
        self.tower32 = conv_block(_WIDTH, _WIDTH)

    def forward(self, fine: Tensor, coarse: Tensor) -> list[Tensor]:
        at32 = self.context(coarse)
        at16 = self.merge16(self.lateral16(coarse) + F.interpolate(at32, scale_factor=2.0))
        at8 = self.lateral8(fine) + F.interpolate(self.narrow16(at16), scale_factor=2.0)
        return [self.tower8(at8), self.tower16(at16), self.tower32(at32)]


class Decoder(nn.Module):
    """Pyramid maps to boxes in input pixels and class logits."""

    def __init__(self, class_count: int) -> None:
        super().__init__()
        self.sides = nn.ModuleList(_linear(width, 4, 0.0) for width in Pyramid.widths)
        prior = math.log(_PRIOR_SCORE / class_count)
        self.classes = nn.ModuleList(_linear(width, class_count, prior) for width in Pyramid.widths)

    def forward(self, maps: list[Tensor]) -> tuple[Tensor, Tensor]:
        cells = [features.permute(0, 2, 3, 1).flatten(1, 2) for features in maps]
        sides, logits = (
            torch.cat([layer(level) for layer, level in zip(layers, cells, strict=True)], dim=1)
            for layers in (self.sides, self.classes)
        )
        rows, columns = maps[0].shape[2:]
        centers_px, strides_px = cell_grid((columns * STRIDES_PX[0], rows * STRIDES_PX[0]))
        outward_px = strides_px * np.array([-1, -1, 1, 1], np.float32)
        # Sides start half a cell inward, so that a box smaller than a cell need not cover its center.
        origins_px = sides.new_tensor(np.tile(centers_px, 2) - outward_px / 2)
        return origins_px + sides.clamp(max=5).exp() * sides.new_tensor(outward_px * _REACH_CELLS), logits


@lru_cache
def cell_grid(size_px: tuple[int, int]) -> tuple[np.ndarray, np.ndarray]:
    """The centers (cells, 2) and strides (cells, 1) of all cells, in the order of the outputs."""
    levels = []
    for stride in STRIDES_PX:
        x, y = np.meshgrid(*(np.arange(stride / 2, side, stride) for side in size_px))
        levels.append(np.stack([x, y, np.full_like(x, stride)], axis=2).reshape(-1, 3))
    cells = np.concatenate(levels).astype(np.float32)
    return cells[:, :2], cells[:, 2:]


def _linear(inputs: int, outputs: int, bias: float) -> nn.Linear:
    layer = nn.Linear(inputs, outputs)
    nn.init.normal_(layer.weight, std=0.01)
    nn.init.constant_(layer.bias, bias)
    return layer
