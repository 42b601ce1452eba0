"""YOLOv2's 27 layers (Redmon and Farhadi, 2017) as one table, and a stream that runs any stretch of it."""

import torch
from torch import Tensor, nn

from rgbd_edge.models.layers import LEAK, CellLinear, scaled_channels

_POOL = (0, 0)
# Layer number: (channels, kernel). Layer 27 is a 1x1 convolution to the logits.
LAYERS = {
    1: (32, 3), 2: _POOL,
    3: (64, 3), 4: _POOL,
    5: (128, 3), 6: (64, 1), 7: (128, 3), 8: _POOL,
    9: (256, 3), 10: (128, 1), 11: (256, 3), 12: _POOL,
    13: (512, 3), 14: (256, 1), 15: (512, 3), 16: (256, 1), 17: (512, 3), 18: _POOL,
    19: (1024, 3), 20: (512, 1), 21: (1024, 3), 22: (512, 1), 23: (1024, 3),
    24: (1024, 3), 25: (1024, 3), 26: (1024, 3),
}  # fmt: skip
BRANCH, REJOIN, LAST = 17, 26, 27  # the passthrough leaves after one layer, and enters before another
STRIDE_PX = 32
_PASSTHROUGH_CHANNELS = 64


class Stream(nn.ModuleDict):
    """Layers 1 to `last`, keyed by their number as text, and "passthrough" if they include layer 26.

    Attributes:
        channels: Of the input, and then of each layer's output.
    """

    def __init__(self, in_channels: int, last: int, width: float, logits: int) -> None:
        super().__init__()
        self.channels = [in_channels]
        for n in range(1, last + 1):
            inputs = outputs = self.channels[-1]
            if n == REJOIN:
                narrow = scaled_channels(_PASSTHROUGH_CHANNELS, width)
                self["passthrough"] = _block(self.channels[BRANCH], narrow, 1)
                inputs += 4 * narrow
            if n == LAST:
                outputs = logits
                self[str(n)] = nn.Sequential(CellLinear(inputs, outputs, 1))
            elif LAYERS[n] == _POOL:
                self[str(n)] = nn.MaxPool2d(2)
            else:
                outputs = scaled_channels(LAYERS[n][0], width)
                self[str(n)] = _block(inputs, outputs, LAYERS[n][1])
            self.channels.append(outputs)

    def run(
        self, features: Tensor, layers: range, branch: Tensor | None = None
    ) -> tuple[Tensor, Tensor | None]:
        """The output of `layers`, and what layer 18 was given, which a later stretch needs as `branch`."""
        for n in layers:
            if n == BRANCH + 1:
                branch = features
            if n == REJOIN:
                features = torch.cat([features, reorg(self["passthrough"](branch))], dim=1)
            features = self[str(n)](features)
        return features, branch


def reorg(features: Tensor) -> Tensor:
    """(N, C, H, W) to (N, 4C, H/2, W/2) in Darknet's order, which no space-to-depth operator has."""
    count, channels, rows, columns = features.shape
    blocks = features.reshape(count, channels // 4 * rows, 2, columns, 2).permute(0, 2, 4, 1, 3)
    return blocks.reshape(count, 4 * channels, rows // 2, columns // 2)


def _block(in_channels: int, out_channels: int, kernel: int) -> nn.Sequential:
    return nn.Sequential(
        nn.Conv2d(in_channels, out_channels, kernel, padding=kernel // 2, bias=False),
        nn.BatchNorm2d(out_channels),
        nn.LeakyReLU(LEAK, inplace=True),
    )
