"""A detector that was not written for rgbd-edge, and the wrapper that lets it be exported.

rgbd-export examples/own_model.py:build --labels nut,bolt --size 320x256 -o mine.onnx
"""

import torch
from torch import Tensor, nn

STRIDE_PX = 16


def block(inputs: int, outputs: int, stride: int = 1) -> nn.Module:
    return nn.Sequential(
        nn.Conv2d(inputs, outputs, 3, stride, 1, bias=False), nn.BatchNorm2d(outputs), nn.SiLU()
    )


class TwoStreamYolo(nn.Module):
    """Takes normalized BGR and inverse depth. Each cell gives x, y, width, height, objectness and classes."""

    def __init__(self, classes: int) -> None:
        super().__init__()
        self.color = nn.Sequential(block(3, 8, 2), block(8, 16, 2), block(16, 32, 2))
        self.depth = nn.Sequential(block(1, 8, 2), block(8, 16, 2), block(16, 32, 2))
        self.neck = nn.Sequential(block(64, 64, 2), block(64, 64), block(64, 64), block(64, 64))
        self.head = nn.Conv2d(64, 5 + classes, 1)

    def forward(self, image: Tensor, inverse_depth: Tensor) -> Tensor:
        return self.head(self.neck(torch.cat([self.color(image), self.depth(inverse_depth)], dim=1)))


class Wrapper(nn.Module):
    """Feeds the network as its training did, and decodes what it gives."""

    def __init__(self, network: nn.Module) -> None:
        super().__init__()
        self.network = network

    def forward(self, color: Tensor, depth: Tensor) -> tuple[Tensor, Tensor]:
        image = (color.permute(0, 3, 1, 2).flip(1) / 255 - 0.45) / 0.225
        inverse_depth = torch.where(depth > 0, 1 / depth.clamp(min=0.25), 0)[:, None]
        maps = self.network(image, inverse_depth)
        y, x = torch.meshgrid(torch.arange(maps.shape[2]), torch.arange(maps.shape[3]), indexing="ij")
        cells = maps.flatten(2).transpose(1, 2)
        centers = (torch.stack([x.flatten(), y.flatten()], dim=1) + 0.5 + cells[..., :2]) * STRIDE_PX
        reach = cells[..., 2:4].exp() * STRIDE_PX / 2
        scores = cells[..., 4:5].sigmoid() * cells[..., 5:].sigmoid()
        return torch.cat([centers - reach, centers + reach], dim=2), scores


def build() -> nn.Module:
    """This network is untrained. Yours would load its weights here, with `load_state_dict`."""
    return Wrapper(TwoStreamYolo(classes=2))
