import torch
from torch import Tensor, nn

_RIDGE = 1e-6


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
