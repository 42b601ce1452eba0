"""Building blocks that the architectures share."""

import torch
from torch import Tensor, nn


def conv_block(
    in_channels: int, out_channels: int, kernel: int = 3, stride: int = 1, groups: int = 1
) -> nn.Sequential:
    """Convolution, batch norm and ReLU: one INT8 kernel on every back end."""
    return nn.Sequential(
        nn.Conv2d(in_channels, out_channels, kernel, stride, kernel // 2, groups=groups, bias=False),
        nn.BatchNorm2d(out_channels),
        nn.ReLU(inplace=True),
    )


def separable_block(channels: int) -> nn.Sequential:
    return nn.Sequential(conv_block(channels, channels, groups=channels), conv_block(channels, channels, 1))


class Fuse(nn.Module):
    """The fuse layer of Ophoff et al. (2019): stack both streams, and mix them back to the width of color."""

    def __init__(self, color_channels: int, depth_channels: int) -> None:
        super().__init__()
        self.mix = nn.Conv2d(color_channels + depth_channels, color_channels, 1, bias=False)
        with torch.no_grad():
            # Color starts unchanged, so pretrained layers downstream get the features that they know.
            self.mix.weight[:, :color_channels, 0, 0] = torch.eye(color_channels)

    def forward(self, color: Tensor, depth: Tensor) -> Tensor:
        return self.mix(torch.cat([color, depth], dim=1))
