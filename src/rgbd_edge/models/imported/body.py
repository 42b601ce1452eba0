"""An imported detector from its pixels to its last layers, as a list of steps that suits any input size."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import partial
from typing import Any

import msgspec
import torch
from torch import Tensor, nn

from rgbd_edge.core.errors import ModelError, brief

MAX_STEPS = 5000  # YOLOv8x has about 300


class Step(msgspec.Struct, frozen=True, array_like=True):
    """One operation. Of the values that it `reads`, 0 is the picture and n is the result of the nth step."""

    operator: str
    reads: tuple[int, ...]
    settings: dict[str, Any] = {}


class _Function(nn.Module):
    def __init__(self, function: Callable[..., Tensor], **settings: Any) -> None:
        super().__init__()
        self._function = partial(function, **settings)

    def forward(self, *inputs: Tensor) -> Tensor:
        return self._function(*inputs)


class _Constant(nn.Module):
    def __init__(self, values: list[Any] | float) -> None:
        super().__init__()
        self.values: Tensor
        self.register_buffer("values", torch.tensor(values), persistent=False)

    def forward(self) -> Tensor:
        return self.values


def _slice(values: Tensor, bounds: Sequence[Sequence[int | None]]) -> Tensor:
    return values[tuple(slice(*one) for one in bounds)]


def _space_to_depth(values: Tensor, side: int) -> Tensor:
    """In ONNX's order of channels, which is not that of `pixel_unshuffle`."""
    return torch.cat([values[..., y::side, x::side] for y in range(side) for x in range(side)], dim=1)


# By ONNX's names, where it has one.
_OPERATORS: dict[str, Callable[..., nn.Module]] = {
    "Conv": nn.Conv2d,
    "MaxPool": nn.MaxPool2d,
    "AveragePool": nn.AvgPool2d,
    "GlobalAveragePool": partial(nn.AdaptiveAvgPool2d, 1),
    "Resize": nn.Upsample,
    "Relu": nn.ReLU,
    "LeakyRelu": nn.LeakyReLU,
    "Clip": nn.Hardtanh,
    "Sigmoid": nn.Sigmoid,
    "SiLU": nn.SiLU,
    "HardSigmoid": nn.Hardsigmoid,
    "HardSwish": nn.Hardswish,
    "Softplus": nn.Softplus,
    "Tanh": nn.Tanh,
    "Identity": nn.Identity,
    "Constant": _Constant,
    "Cast": partial(_Function, Tensor.float),
    "Transpose": partial(_Function, torch.permute),
    "Add": partial(_Function, torch.add),
    "Sub": partial(_Function, torch.sub),
    "Mul": partial(_Function, torch.mul),
    "Div": partial(_Function, torch.div),
    "Concat": partial(_Function, lambda *parts, axis: torch.cat(parts, axis)),
    "Gather": partial(_Function, lambda values, indices, axis: values.index_select(axis, indices)),
    "Slice": partial(_Function, _slice),
    "SpaceToDepth": partial(_Function, _space_to_depth),
}


class Body(nn.ModuleList):
    """One module for each step."""

    def __init__(self, steps: Sequence[Step]) -> None:
        try:
            super().__init__(_OPERATORS[step.operator](**step.settings) for step in steps)
        except (KeyError, TypeError, ValueError) as error:
            raise ModelError(
                f"The model describes a layer that this rgbd-edge cannot build ({brief(error)}). "
                "Upgrade rgbd-edge, or train it again."
            ) from error
        self._reads = [step.reads for step in steps]

    def forward(self, picture: Tensor, added: Mapping[int, Tensor], wanted: Iterable[int]) -> list[Tensor]:
        """The `wanted` values. Each of `added` is added to the value of that number before it is read."""
        values = [picture]
        for number, (layer, reads) in enumerate(zip(self, self._reads, strict=True), 1):
            value = layer(*(values[read] for read in reads))
            values.append(value + added[number] if number in added else value)
        return [values[number] for number in wanted]

    def before(self, value: int) -> list[nn.Module]:
        """The layers that this value depends on."""
        needed = {value}
        for number in range(value, 0, -1):
            if number in needed:
                needed.update(self._reads[number - 1])
        return [layer for number, layer in enumerate(self, 1) if number in needed]
