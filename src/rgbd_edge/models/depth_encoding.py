"""From meters to what a network reads. It runs in FP32 at every precision."""

import math

import torch
from torch import Tensor, nn
from torch.nn import functional as F

_NEAREST_M = 0.01
_WHITE_M = 10.0  # a Kinect's range; farther surfaces keep their gradients, above 255
_BLUE_M, _RED_M = 0.25, 64.0  # from a wrist camera to a street
_SLOPE_GAIN = 40.0  # a 45 degree surface comes to about 0.3, and a 5% step to 0.96


class LogSlope(nn.Module):
    """Log depth, a validity mask and the two slopes of log depth, at half the input's resolution.

    Slopes are taken here because eight bits of depth would erase them. Those of log depth do not depend on
    range, so a shape looks the same near and far.
    """

    channels = 4

    def forward(self, depth_m: Tensor) -> Tensor:
        """(N, H, W) meters to (N, 4, H/2, W/2), each channel in about -1..1."""
        # The farthest of four pixels is a real surface, and is missing only if all four are.
        depth_m = F.max_pool2d(depth_m[:, None], 2)
        valid = (depth_m > _NEAREST_M).float()
        log_depth = depth_m.clamp(min=_NEAREST_M).log()
        across = (log_depth[..., 1:] - log_depth[..., :-1]) * (valid[..., 1:] * valid[..., :-1])
        down = (log_depth[:, :, 1:] - log_depth[:, :, :-1]) * (valid[:, :, 1:] * valid[:, :, :-1])
        slopes = torch.cat([F.pad(across, (0, 1)), F.pad(down, (0, 0, 0, 1))], dim=1)
        # This is tanh, whose own operator takes OpenVINO 4 times as long.
        squashed = 2 * (slopes * (2 * _SLOPE_GAIN)).sigmoid() - 1
        return torch.cat([(log_depth * valid * 0.4), valid, squashed], dim=1)


class LogColors(nn.Module):
    """Colorized log depth, at half the input's resolution."""

    channels = 3

    def forward(self, depth_m: Tensor) -> Tensor:
        depth_m = F.max_pool2d(depth_m[:, None], 2)
        share = (depth_m.clamp(_BLUE_M, _RED_M) / _BLUE_M).log() / math.log(_RED_M / _BLUE_M)
        return _jet(share, depth_m)


class LinearDepth(nn.Module):
    """(N, H, W) meters to (N, channels, H, W), from 0 to 1 over `range_m`. Missing depth is 0."""

    def __init__(self, range_m: tuple[float, float], colors: bool) -> None:
        super().__init__()
        self.near_m, self.far_m = range_m
        self.channels = 3 if colors else 1

    def forward(self, depth_m: Tensor) -> Tensor:
        depth_m = depth_m[:, None]
        share = ((depth_m - self.near_m) / (self.far_m - self.near_m)).clamp(0.0, 1.0)
        return share if self.channels == 1 else _jet(share, depth_m)


def _jet(share: Tensor, depth_m: Tensor) -> Tensor:
    """RGB from blue at 0 through green to red at 1. Only missing depth is black."""
    peaks = share.new_tensor([3.0, 2.0, 1.0])[:, None, None]
    return (1.5 - (4 * share - peaks).abs()).clamp(0.0, 1.0) * (depth_m > _NEAREST_M).float()


def depth_as_intensity(depth_m: Tensor) -> Tensor:
    """(N, H, W) meters to (N, 1, H, W) gray levels, linear from 0 to 255 at 10 m.

    Small holes take the farthest surface near them, or their rims would be the strongest edges.
    """
    depth_m = depth_m[:, None]
    filled_m = torch.where(depth_m > _NEAREST_M, depth_m, F.max_pool2d(depth_m, 5, 1, 2))
    return filled_m * (255 / _WHITE_M)
