"""The last layers of an imported detector, and the three ways in which they state a box."""

from collections.abc import Sequence
from typing import Annotated, Literal, NamedTuple

import msgspec
import numpy as np
import torch
from torch import Tensor, nn

# "sides": distances from the cell's center, each the mean over some bins (YOLOv8).
# "offsets": a center, the logarithms of width and height, and an objectness (YOLOX).
# "anchors": a center and a size relative to each anchor, and an objectness (YOLOv5).
BoxForm = Literal["sides", "offsets", "anchors"]
_MAX_LOG_CELLS = 8.0


class Tap(msgspec.Struct, frozen=True, array_like=True):
    """A value of the body, by its number."""

    value: Annotated[int, msgspec.Meta(gt=0)]
    channels: Annotated[int, msgspec.Meta(gt=0)]


class Level(msgspec.Struct, frozen=True):
    """The predictions at one stride. `taps` are what the layers for boxes, classes and objectness read."""

    stride_px: Annotated[int, msgspec.Meta(gt=0)]
    taps: Annotated[tuple[Tap, ...], msgspec.Meta(min_length=2, max_length=3)]
    bins: Annotated[int, msgspec.Meta(gt=0)] = 1
    anchors_px: tuple[tuple[float, float], ...] = ()

    @property
    def boxes_per_cell(self) -> int:
        return len(self.anchors_px) or 1


class Decoded(NamedTuple):
    """Corners (N, boxes, 4) in pixels, class logits (N, boxes, classes), and objectness logits if any."""

    boxes: Tensor
    classes: Tensor
    objects: Tensor | None

    def scores(self) -> Tensor:
        return (
            self.classes.sigmoid()
            if self.objects is None
            else self.classes.sigmoid() * self.objects.sigmoid()
        )

    def logits(self) -> Tensor:
        """Of `scores`, without the overflow of going through them."""
        if self.objects is None:
            return self.classes
        return -torch.logaddexp(torch.logaddexp(-self.classes, -self.objects), -self.classes - self.objects)


class Head(nn.Module):
    """A 1x1 convolution for each level and role. Its rows come in one block for each anchor."""

    def __init__(self, form: BoxForm, levels: Sequence[Level], class_count: int) -> None:
        super().__init__()
        self._form, self._levels = form, levels
        self.boxes, self.classes, self.objects = nn.ModuleList(), nn.ModuleList(), nn.ModuleList()
        for level in levels:
            for layers, tap, rows in zip(
                self.roles, level.taps, (4 * level.bins, class_count, 1), strict=False
            ):
                layers.append(nn.Conv2d(tap.channels, rows * level.boxes_per_cell, 1))

    @property
    def roles(self) -> tuple[nn.ModuleList, ...]:
        return self.boxes, self.classes, self.objects

    def forward(self, features: Sequence[Tensor]) -> Decoded:
        """`features` are the taps of all levels, in their order."""
        remaining = iter(features)
        maps = [
            [layers[number](next(remaining)) for layers in self.roles if len(layers)]
            for number in range(len(self._levels))
        ]
        return decode(self._form, self._levels, maps)


def decode(form: BoxForm, levels: Sequence[Level], maps: Sequence[Sequence[Tensor]]) -> Decoded:
    """`maps` holds each level's outputs for boxes, classes and objectness."""
    raw, classes, *objects = (
        torch.cat([_as_rows(one, level) for one, level in zip(role, levels, strict=True)], dim=1)
        for role in zip(*maps, strict=True)
    )
    rows, columns = (side * levels[0].stride_px for side in maps[0][0].shape[2:])
    centers_px, strides_px, anchors_px = cells(levels, (columns, rows))
    if form == "sides":
        if (bins := levels[0].bins) > 1:
            # With the bins first, the softmax runs along whole rows, which CPUs do much faster.
            shares = raw.unflatten(2, (4, bins)).permute(0, 3, 2, 1).softmax(dim=1)
            raw = (shares * raw.new_tensor(np.arange(bins))[:, None, None]).sum(dim=1).transpose(1, 2)
        boxes = raw.new_tensor(np.tile(centers_px, 2)) + raw * raw.new_tensor(strides_px * [-1, -1, 1, 1])
        return Decoded(boxes, classes, None)
    if form == "offsets":
        middle = raw.new_tensor(centers_px - strides_px / 2) + raw[..., :2] * raw.new_tensor(strides_px)
        reach = raw[..., 2:].clamp(max=_MAX_LOG_CELLS).exp() * raw.new_tensor(strides_px / 2)
    else:
        place, size = raw.sigmoid().chunk(2, dim=2)
        middle = raw.new_tensor(centers_px - strides_px) + place * raw.new_tensor(2 * strides_px)
        reach = size * size * raw.new_tensor(2 * anchors_px)
    return Decoded(torch.cat([middle - reach, middle + reach], dim=2), classes, *objects)


def _as_rows(values: Tensor, level: Level) -> Tensor:
    """(N, anchors * k, H, W) to (N, H * W * anchors, k)."""
    return values.permute(0, 2, 3, 1).reshape(len(values), -1, values.shape[1] // level.boxes_per_cell)


def cells(levels: Sequence[Level], size_px: tuple[int, int]) -> list[np.ndarray]:
    """For each box in the order of the outputs: its cell's center (n, 2), stride (n, 1) and anchor (n, 2)."""
    parts = []
    for level in levels:
        xs, ys = (np.arange(level.stride_px / 2, side, level.stride_px) for side in size_px)
        y, x, anchor = (
            one.ravel() for one in np.meshgrid(ys, xs, range(level.boxes_per_cell), indexing="ij")
        )
        anchors_px = np.array(level.anchors_px or [(0, 0)])[anchor]
        parts.append(np.column_stack([x, y, np.full_like(x, level.stride_px), anchors_px]))
    return np.split(np.concatenate(parts), [2, 3], axis=1)
