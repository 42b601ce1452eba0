"""The mask network: a U-Net of under a million multiply-adds for each box."""

import torch
from torch import Tensor, nn
from torch.nn import functional

from rgbd_edge.train.masks.graph import CHANNELS

_FINE, _MIDDLE, _COARSE = 8, 16, 32  # channels at each resolution; CPUs work in blocks of 8 or 16


def _layer(before: int, after: int, side: int = 3, stride: int = 1, groups: int = 1) -> nn.Sequential:
    convolution = nn.Conv2d(before, after, side, stride, side // 2, groups=groups, bias=False)
    return nn.Sequential(convolution, nn.BatchNorm2d(after))


def _doubled(features: Tensor) -> Tensor:
    return functional.interpolate(features, scale_factor=2.0)


class MaskNetwork(nn.Module):
    """From (n, CHANNELS, GRID, GRID) crops to (n, 1, GRID, GRID) logits.

    The box needs no input of its own, since it always lies at the same place in its crop.
    """

    def __init__(self) -> None:
        super().__init__()
        self.down, self.further = _layer(CHANNELS, _MIDDLE, stride=2), _layer(_MIDDLE, _COARSE, stride=2)
        wide = nn.Sequential(_layer(_COARSE, _COARSE, 5, groups=_COARSE), _layer(_COARSE, _COARSE, 1))
        self.blocks = nn.ModuleList([_layer(_COARSE, _COARSE), wide])
        self.up, self.mix = _layer(_COARSE, _MIDDLE, 1), _layer(_MIDDLE, _MIDDLE)
        self.last_up, self.pixel = nn.Conv2d(_MIDDLE, _FINE, 1), nn.Conv2d(CHANNELS, _FINE, 1)
        self.logit = nn.Conv2d(_FINE, 1, 1)

    def forward(self, crops: Tensor) -> Tensor:
        middle = torch.relu(self.down(crops))
        coarse = torch.relu(self.further(middle))
        for block in self.blocks:
            coarse = torch.relu(block(coarse) + coarse)
        middle = torch.relu(self.mix(torch.relu(_doubled(self.up(coarse)) + middle)))
        return self.logit(torch.relu(self.pixel(crops) + _doubled(self.last_up(middle))))
