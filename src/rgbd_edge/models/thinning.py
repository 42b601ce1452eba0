"""Dropping hidden channels. Their reader is refitted to the rest by least squares (He et al., 2017)."""

from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor, nn

_RIDGE = 1e-6


class Hidden(NamedTuple):
    """Channels that `makers` produce, each by itself after the first convolution, and only `reader` reads."""

    makers: Sequence[nn.Module]
    reader: nn.Conv2d


def keep_channels(hidden: Hidden, kept: Tensor, rebuilt: Tensor | None = None) -> None:
    """`rebuilt` is (all, kept): each old channel as a sum of the kept ones. Without it, the rest are lost."""
    for layer in (part for maker in hidden.makers for part in maker.modules()):
        for name, tensor in [*layer.named_parameters(recurse=False), *layer.named_buffers(recurse=False)]:
            if tensor.ndim:
                rows = tensor.detach()[kept]
                setattr(layer, name, nn.Parameter(rows) if isinstance(tensor, nn.Parameter) else rows)
        if isinstance(layer, nn.BatchNorm2d):
            layer.num_features = len(kept)
        elif isinstance(layer, nn.Conv2d):
            layer.out_channels = len(kept)
            if layer.groups > 1:
                layer.groups = layer.in_channels = len(kept)
    weight = hidden.reader.weight.detach()
    weight = weight[:, kept] if rebuilt is None else torch.einsum("oiyx,ik->okyx", weight, rebuilt.float())
    hidden.reader.weight, hidden.reader.in_channels = nn.Parameter(weight.contiguous()), len(kept)


def choose_channels(moments: Tensor, reader: nn.Conv2d, count: int) -> tuple[Tensor, Tensor]:
    """The `kept` and `rebuilt` that change the reader's output least, given the channels' second moments."""
    moments = moments.double()
    moments = moments + _RIDGE * moments.diagonal().mean() * torch.eye(len(moments))
    taps = reader.weight.detach().double().transpose(0, 1).flatten(1)
    read, unexplained, kept = taps @ taps.T, moments.clone(), list[int]()
    for _ in range(count):
        gains = (unexplained * (read @ unexplained)).sum(dim=0) / unexplained.diagonal()
        gains[kept] = -torch.inf
        kept.append(best := int(gains.argmax()))
        unexplained -= unexplained[best].outer(unexplained[best]) / unexplained[best, best]
    rows = torch.tensor(sorted(kept))
    return rows, torch.linalg.solve(moments[rows][:, rows], moments[rows]).T
