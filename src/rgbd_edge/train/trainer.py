"""A network in training: its optimizers, its averaged weights and one step."""

import copy
import math
from collections import defaultdict

import torch
from torch import Tensor

from rgbd_edge.core.errors import InputError
from rgbd_edge.models.architecture import Batch
from rgbd_edge.models.network import Network
from rgbd_edge.models.registry import ARCHITECTURES
from rgbd_edge.train.ranks import ALONE, Ranks

_WARMUP_STEPS = 40
_DECAY_SHARE = 0.7  # of the run, at its end, over which the learning rate falls to nearly 0
_MAX_GRADIENT_NORM = 10.0
_WEIGHT_DECAY = 0.05
_MOMENTUM = 0.9
_RELATIVE_SHARE = 0.5  # of the learning rate; on YOLOv8n's median filter, the default comes to 0.00013
_BIAS_SCALE = 0.1


class Trainer:
    """Holds the state of a run.

    Attributes:
        averaged: A moving average of the weights. This is what is validated and saved.
        learning_rate: That of the latest step.
        in_bfloat16: Whether the convolutions are. Weights, depth encoding, boxes and losses stay FP32.
    """

    def __init__(
        self,
        network: Network,
        device: torch.device,
        learning_rate: float,
        freeze: bool,
        ranks: Ranks = ALONE,
        mixed_precision: bool = False,
    ) -> None:
        self.network = network.to(device, memory_format=torch.channels_last).train()  # type: ignore[call-overload]
        self.averaged = copy.deepcopy(network).eval().requires_grad_(False)
        self.step, self.learning_rate = 0, 0.0
        # bfloat16 has FP32's range, so gradients need no scaling. Older GPUs would only emulate it.
        self.in_bfloat16 = (
            mixed_precision
            and device.type == "cuda"
            and torch.cuda.is_bf16_supported(including_emulation=False)
        )
        loss = ARCHITECTURES[network.spec.architecture].loss
        assert loss is not None
        self._loss = loss
        self._device, self._peak_rate, self._ranks = device, learning_rate, ranks
        for layer in network.generic_layers() if freeze else []:
            layer.requires_grad_(False).eval()
        self._optimizers = _optimizers_for(network)
        self._live_and_averaged = [
            [tensor for tensor in copied.state_dict().values() if tensor.is_floating_point()]
            for copied in (self.network, self.averaged)
        ]

    def learn(self, batch: Batch, progress: float) -> dict[str, float]:
        """Take one step, at `progress` (0 to 1) through the run, and return the parts of the loss."""
        batch = batch.to(self._device)
        with torch.autocast(self._device.type, torch.bfloat16, enabled=self.in_bfloat16):
            features = self.network.features(*batch.images(self.network.spec))
        parts = self._loss(self.network, [one.float() for one in features], batch)
        losses = torch.stack(list(parts.values()))
        self.network.zero_grad()
        losses.sum().backward()
        losses = losses.detach()
        gradients = [one.grad for one in self.network.parameters() if one.grad is not None]
        self._ranks.average([losses, *gradients])
        if not math.isfinite(torch.nn.utils.clip_grad_norm_(self.network.parameters(), _MAX_GRADIENT_NORM)):
            raise InputError(
                f"Training diverged at step {self.step}. Delete its .resume file, and lower `learning_rate`."
            )
        self.step += 1
        share = min(self.step / _WARMUP_STEPS, 1.0, 0.02 + (1 - progress) / _DECAY_SHARE)
        self.learning_rate = self._peak_rate * share
        for optimizer in self._optimizers:
            optimizer.param_groups[0]["lr"] = self.learning_rate
            optimizer.step()
        live, averaged = self._live_and_averaged
        # The average spans about the last thirtieth of the steps so far, so short runs do not lag.
        torch._foreach_lerp_(averaged, live, min(1.0, 30 / self.step))
        return dict(zip(parts, losses.tolist(), strict=True))

    def tensors(self) -> dict[str, Tensor]:
        """All that `restore` needs to go on exactly."""
        parts = {"live": self.network.state_dict(), "averaged": self.averaged.state_dict()}
        for number, optimizer in enumerate(self._optimizers):
            for index, state in optimizer.state_dict()["state"].items():
                parts[f"optimizer{number}:{index}"] = state
        named = {f"{part}/{name}": tensor for part, state in parts.items() for name, tensor in state.items()}
        return named | {"run/step": torch.tensor(self.step)}

    def restore(self, tensors: dict[str, Tensor]) -> None:
        parts: dict[str, dict[str, Tensor]] = defaultdict(dict)
        for key, tensor in tensors.items():
            part, name = key.split("/")
            parts[part][name] = tensor
        self.step = int(parts["run"]["step"])
        self.network.load_state_dict(parts["live"])
        self.averaged.load_state_dict(parts["averaged"])
        for number, optimizer in enumerate(self._optimizers):
            prefix = f"optimizer{number}:"
            states = {int(part[len(prefix) :]): parts[part] for part in parts if part.startswith(prefix)}
            optimizer.load_state_dict(optimizer.state_dict() | {"state": states})


class KernelMuon(torch.optim.Optimizer):
    """Muon (Jordan et al., 2024): momentum whose update is made orthogonal.

    torch's own takes only matrices, in bfloat16, which CPUs without that type emulate slowly.
    """

    def __init__(self, kernels: list[Tensor]) -> None:
        super().__init__(kernels, {"lr": 0.0})

    @torch.no_grad()
    def step(self) -> None:  # type: ignore[override]
        rate, alike = self.param_groups[0]["lr"], defaultdict(list)
        for kernel in self.param_groups[0]["params"]:
            alike[kernel.shape].append(kernel)
        for shape, kernels in alike.items():
            gradients = [_as_matrix(kernel.grad) for kernel in kernels]
            momenta = [
                self.state[kernel].setdefault("momentum", torch.zeros_like(gradient))
                for kernel, gradient in zip(kernels, gradients, strict=True)
            ]
            torch._foreach_lerp_(momenta, gradients, 1 - _MOMENTUM)
            updates = _orthogonal(torch.stack(torch._foreach_lerp(gradients, momenta, _MOMENTUM)))
            # This matches the size of AdamW's steps, so that one learning rate serves both.
            size = rate * 0.2 * max(updates.shape[1:]) ** 0.5
            torch._foreach_mul_(kernels, 1 - rate * _WEIGHT_DECAY)
            updates = updates.unflatten(2, (*shape[2:], shape[1])).permute(0, 1, 4, 2, 3)
            torch._foreach_sub_(kernels, updates.unbind(), alpha=size)


def _as_matrix(kernel: Tensor) -> Tensor:
    """In the order in which it lies in memory."""
    return kernel.permute(0, 2, 3, 1).flatten(1)


def _orthogonal(matrices: Tensor) -> Tensor:
    """Push all singular values toward 1 by Newton-Schulz iteration, run on the small Gram matrices."""
    if matrices.shape[1] > matrices.shape[2]:
        return _orthogonal(matrices.mT).mT
    matrices = matrices / (matrices.norm(dim=(1, 2), keepdim=True) + 1e-12)
    for steps in (2, 3):  # a new Gram matrix in between keeps rounding errors small
        gram, product = matrices @ matrices.mT, None
        for step in range(steps):
            factor = torch.baddbmm(gram, gram, gram, beta=-4.775, alpha=2.0315)
            factor.diagonal(dim1=1, dim2=2).add_(3.4445)
            product = factor if product is None else factor @ product
            if step < steps - 1:
                gram = factor @ gram @ factor
        assert product is not None
        matrices = product @ matrices
    return matrices


class RelativeAdam(torch.optim.Adam):
    """Adam, with each filter's step in proportion to the size of its weights, as under batch norm.

    Folded filters differ in size a thousandfold, so one rate would wreck some and leave others still.
    """

    @torch.no_grad()
    def step(self) -> None:  # type: ignore[override]
        weights = self.param_groups[0]["params"]
        before = [one.clone() for one in weights]
        super().step()
        for new, old in zip(weights, before, strict=True):
            size = old.square().mean(dim=(1, 2, 3), keepdim=True).sqrt() if old.ndim == 4 else _BIAS_SCALE
            new.sub_(old).mul_(size * _RELATIVE_SHARE).add_(old)


def _optimizers_for(network: Network) -> list[torch.optim.Optimizer]:
    folded = {one for layer in network.unnormalized_layers() for one in layer.parameters()}
    relative: list[Tensor] = []
    kernels: list[Tensor] = []
    others: list[Tensor] = []
    for parameter in network.parameters():
        if parameter.requires_grad:
            mixes_channels = parameter.ndim == 4 and parameter.shape[1] > 1
            (relative if parameter in folded else kernels if mixes_channels else others).append(parameter)
    optimizers = [KernelMuon(kernels), torch.optim.AdamW(others, weight_decay=0.0, foreach=True)]
    return [*optimizers, RelativeAdam(relative, foreach=True)] if relative else optimizers
