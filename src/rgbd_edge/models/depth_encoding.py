import torch
from torch import Tensor, nn
from torch.nn import functional as F

from rgbd_edge.models.layers import NEAREST_M, jet

_WHITE_M = 10.0  # a Kinect's range; farther surfaces keep their gradients, above 255


class LinearDepth(nn.Module):
    """(N, H, W) meters to (N, channels, H, W), from 0 to 1 over `range_m`. Missing depth is 0."""

    def __init__(self, range_m: tuple[float, float], colors: bool) -> None:
        super().__init__()
        self.near_m, self.far_m = range_m
        self.channels = 3 if colors else 1

    def forward(self, depth_m: Tensor) -> Tensor:
        depth_m = depth_m[:, None]
        share = ((depth_m - self.near_m) / (self.far_m - self.near_m)).clamp(0.0, 1.0)
        return share if self.channels == 1 else jet(share, depth_m)


def depth_as_intensity(depth_m: Tensor) -> Tensor:
    """(N, H, W) meters to (N, 1, H, W) gray levels, linear from 0 to 255 at 10 m.

    Small holes take the farthest surface near them, or their rims would be the strongest edges.
    """
    depth_m = depth_m[:, None]
    filled_m = torch.where(depth_m > NEAREST_M, depth_m, F.max_pool2d(depth_m, 5, 1, 2))
    return filled_m * (255 / _WHITE_M)
