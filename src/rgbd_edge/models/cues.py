"""What each sensor shows inside a box: how much of it is missing, and how much lies at the expected range."""

import torch
from torch import Tensor, nn
from torch.nn import functional as F

_MAP_WIDTH_PX = 80  # cues are shares of a box, so a coarse map will do
_GRID = 5  # samples along each side of a box
_DARK = (8.0, 40.0)  # gray levels from wholly missing to wholly usable
_SATURATED = (250.0, 235.0)


def ramp(values: Tensor, zero: float, one: float) -> Tensor:
    """A soft threshold. With hard ones, rounding would give each back end other detections."""
    return ((values - zero) * (1 / (one - zero))).clamp(0, 1)


def log_scale(boxes: Tensor) -> Tensor:
    """The logarithm of the geometric mean of each box's sides."""
    return (boxes[:, 2:] - boxes[:, :2]).clamp(min=1).log().mean(dim=1)


class Cues(nn.Module):
    """Holds the scale-to-range regression: log range = intercept of the class + slope * log scale."""

    intercepts: Tensor
    slope: Tensor
    tolerance: Tensor  # in log range

    def __init__(self, class_count: int) -> None:
        super().__init__()
        self.register_buffer("intercepts", torch.zeros(class_count))
        self.register_buffer("slope", torch.tensor(-1.0))
        self.register_buffer("tolerance", torch.tensor(1.0))

    def forward(self, maps: Tensor, boxes: Tensor, class_ids: Tensor, size_px: tuple[int, int]) -> Tensor:
        """(n, 3) shares of each box: missing color, missing depth, and depth in range."""
        color_valid, depth_valid, log_range = sample(maps, boxes, size_px)
        expected = self.intercepts.index_select(0, class_ids) + self.slope * log_scale(boxes)
        in_range = ramp((log_range - expected[:, None]).abs() / self.tolerance, 1.5, 0.5) * depth_valid
        return torch.stack([1 - color_valid.mean(1), 1 - depth_valid.mean(1), in_range.mean(1)], dim=1)


def cue_maps(color: Tensor, depth: Tensor) -> Tensor:
    """(1, 3, h, w) from one frame's float inputs: usable color, valid depth, and log range or 0."""
    step = max(1, depth.shape[2] // _MAP_WIDTH_PX)
    gray = color[:, step // 2 :: step, step // 2 :: step].mean(dim=3)
    depth = depth[:, step // 2 :: step, step // 2 :: step]
    valid = (depth > 0).float()
    usable = ramp(gray, *_DARK) * ramp(gray, *_SATURATED)
    return torch.stack([usable, valid, depth.clamp(min=0.01).log() * valid], dim=1)


def sample(maps: Tensor, boxes: Tensor, size_px: tuple[int, int]) -> tuple[Tensor, Tensor, Tensor]:
    """The three maps on a grid in each box, each (n, samples)."""
    steps = [(index + 0.5) / _GRID for index in range(_GRID)]
    across, down = 2 / size_px[0], 2 / size_px[1]
    mixes = [
        mix
        for y in steps
        for x in steps
        for mix in ([(1 - x) * across, 0, x * across, 0], [0, (1 - y) * down, 0, y * down])
    ]
    grid = (boxes @ boxes.new_tensor(mixes).T - 1).reshape(1, -1, _GRID**2, 2)
    color, valid, weighted = F.grid_sample(maps, grid, padding_mode="border", align_corners=False)[0]
    return color, valid, weighted / valid.clamp(min=1e-3)
