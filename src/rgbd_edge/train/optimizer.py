"""Muon (Jordan et al., 2024) for convolution kernels, and AdamW for everything else."""

import torch
from torch import Tensor, nn

_WEIGHT_DECAY = 0.05
_MOMENTUM = 0.9


class KernelMuon(torch.optim.Optimizer):
    """Momentum whose update is made orthogonal. torch's own takes only matrices, in bfloat16, which CPUs
    without that type emulate slowly."""

    def __init__(self, kernels: list[Tensor]) -> None:
        super().__init__(kernels, {"lr": 0.0})

    @torch.no_grad()
    def step(self) -> None:  # type: ignore[override]
        group = self.param_groups[0]
        for kernel in group["params"]:
            gradient = kernel.grad.flatten(1)
            momentum = self.state[kernel].setdefault("momentum", torch.zeros_like(gradient))
            momentum.lerp_(gradient, 1 - _MOMENTUM)
            update = _orthogonal(gradient.lerp(momentum, _MOMENTUM))
            # This matches the size of AdamW's steps, so that one learning rate serves both.
            rate = group["lr"] * 0.2 * max(update.shape) ** 0.5
            kernel.mul_(1 - group["lr"] * _WEIGHT_DECAY).sub_(update.reshape(kernel.shape), alpha=rate)


def _orthogonal(matrix: Tensor) -> Tensor:
    """Push all singular values toward 1 by Newton-Schulz iteration."""
    if matrix.shape[0] > matrix.shape[1]:
        return _orthogonal(matrix.T).T
    matrix = matrix / (matrix.norm() + 1e-12)
    for _ in range(5):
        gram = matrix @ matrix.T
        matrix = torch.addmm(
            matrix, torch.addmm(gram, gram, gram, beta=-4.775, alpha=2.0315), matrix, beta=3.4445
        )
    return matrix


def build_optimizers(network: nn.Module) -> list[torch.optim.Optimizer]:
    kernels: list[Tensor] = []
    others: list[Tensor] = []
    for parameter in network.parameters():
        if parameter.requires_grad:
            mixes_channels = parameter.ndim == 4 and parameter.shape[1] > 1
            (kernels if mixes_channels else others).append(parameter)
    return [KernelMuon(kernels), torch.optim.AdamW(others, weight_decay=0.0, foreach=True)]
