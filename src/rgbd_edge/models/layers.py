"""Building blocks that the architectures share."""

import torch
from torch import Tensor, nn
from torch.nn import functional as F

LEAK = 0.1
NEAREST_M = 0.01  # less is missing depth
_CHANNEL_STEP = 8  # what vector units and tensor cores work in


def scaled_channels(channels: int, width: float) -> int:
    return max(1, round(channels * width / _CHANNEL_STEP)) * _CHANNEL_STEP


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


class CellLinear(nn.Conv2d):
    """A 1x1 convolution that exports as a matrix product, which stays FP32 after the last convolution."""

    def forward(self, input: Tensor) -> Tensor:
        return F.linear(input.permute(0, 2, 3, 1), self.weight.flatten(1), self.bias).permute(0, 3, 1, 2)


class Fuse(nn.Module):
    """The fuse layer of Ophoff et al. (2019): stack both streams, and mix them back to the width of color."""

    def __init__(
        self,
        color_channels: int,
        depth_channels: int,
        activation: bool = False,
        mixer: type[nn.Conv2d] = nn.Conv2d,
    ) -> None:
        super().__init__()
        self.mix = mixer(color_channels + depth_channels, color_channels, 1, bias=False)
        self.activation = nn.LeakyReLU(LEAK, inplace=True) if activation else nn.Identity()
        with torch.no_grad():
            # Color starts unchanged, so pretrained layers downstream get the features that they know.
            self.mix.weight[:, :color_channels, 0, 0] = torch.eye(color_channels)

    def forward(self, color: Tensor, depth: Tensor) -> Tensor:
        return self.activation(self.mix(torch.cat([color, depth], dim=1)))


def jet(share: Tensor, depth_m: Tensor) -> Tensor:
    """RGB from blue at 0 through green to red at 1. Only missing depth is black."""
    peaks = share.new_tensor([3.0, 2.0, 1.0])[:, None, None]
    return (1.5 - (4 * share - peaks).abs()).clamp(0.0, 1.0) * (depth_m > NEAREST_M).float()
