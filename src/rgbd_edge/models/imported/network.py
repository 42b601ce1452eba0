"""An imported detector's body and head, and the depth stream that is added to its backbone."""

from typing import Annotated

import msgspec
import torch
from torch import Tensor, nn
from torch.nn import functional as F

from rgbd_edge.core.errors import InputError
from rgbd_edge.core.spec import ModelSpec
from rgbd_edge.models.architecture import Batch, Loss
from rgbd_edge.models.compact.loss import dense_loss
from rgbd_edge.models.compact.network import LogColors, LogSlope, depth_stage
from rgbd_edge.models.imported.body import MAX_STEPS, Body, Step
from rgbd_edge.models.imported.head import BoxForm, Head, Level, Tap, cells
from rgbd_edge.models.network import Network, top_candidates

NAME = "imported"
LEVELS = range(2, 6)  # level n has stride 2**n
MAX_STRIDE_PX = 2 ** LEVELS[-1]
_DEPTH_CHANNELS = (16, 32, 48, 64)  # at each level; the first two are the starter's
_GENERIC_LEVEL = 2


class Layout(msgspec.Struct, frozen=True):
    """All of the detector but its weights. `stages` is the backbone's last value at each of `LEVELS`."""

    steps: Annotated[tuple[Step, ...], msgspec.Meta(max_length=MAX_STEPS)]
    stages: Annotated[tuple[Tap, ...], msgspec.Meta(min_length=1, max_length=len(LEVELS))]
    box_form: BoxForm
    levels: Annotated[tuple[Level, ...], msgspec.Meta(min_length=1)]

    def __post_init__(self) -> None:
        taps = [*self.stages, *(tap for level in self.levels for tap in level.taps)]
        ordered = all(0 <= read <= number for number, step in enumerate(self.steps) for read in step.reads)
        if not ordered or any(tap.value > len(self.steps) for tap in taps):
            raise ValueError("a layer reads what no earlier one makes")


class Options(msgspec.Struct, forbid_unknown_fields=True):
    layout: Layout
    parent: str  # the architecture that the imported file named
    licence: str | None = None  # the parent's, if its file stated one
    fuse_at: int = 3
    depth_colors: bool = False


class Imported(Network):
    """Depth is added to the backbone at level `fuse_at` and at each coarser one.

    A depth-only network has no such stream: the detector itself is shown colorized depth.
    """

    class_layers = ("head.classes",)

    def __init__(self, spec: ModelSpec) -> None:
        options = msgspec.convert(spec.options, Options)
        colorized = options.depth_colors or not spec.uses_color
        encoding = "log-colors" if colorized else "log-slope"
        super().__init__(spec.replace(options=msgspec.to_builtins(options), depth_encoding=encoding))
        self.layout = layout = options.layout
        self._stages = dict(zip(LEVELS, layout.stages, strict=False))
        if options.fuse_at not in self._stages:
            raise InputError(
                f"This detector fuses at a level from {LEVELS[0]} to {max(self._stages)}, "
                f"not {options.fuse_at}."
            )
        if any(side % MAX_STRIDE_PX for side in spec.size_px):
            raise InputError(
                f"An imported detector needs sides that are multiples of 32, not {spec.size_px}."
            )
        self.body = Body(layout.steps)
        self.head = Head(layout.box_form, layout.levels, len(spec.labels))
        self.encode_depth = LogColors() if colorized else LogSlope()
        self.depth_stages, self.joins = nn.ModuleDict(), nn.ModuleDict()
        widths = (self.encode_depth.channels,) * LEVELS[0] + _DEPTH_CHANNELS
        for level, tap in self._stages.items() if spec.inputs == "both" else ():
            self.depth_stages[str(level)] = depth_stage(level, widths)
            if level >= options.fuse_at:
                self.joins[str(level)] = join = nn.Conv2d(widths[level], tap.channels, 1, bias=False)
                nn.init.zeros_(join.weight)  # so training starts from the color detector exactly

    def generic_layers(self) -> list[nn.Module]:
        return self.body.before(self._stages[_GENERIC_LEVEL].value) if self.spec.uses_color else []

    def unnormalized_layers(self) -> list[nn.Module]:
        return [self.body, self.head.boxes]

    def features(self, color: Tensor | None, depth: Tensor | None) -> list[Tensor]:
        added = {}
        if depth is not None:
            depth = self.encode_depth(depth).contiguous(memory_format=torch.channels_last)
            if color is None:
                color = F.interpolate(depth * 255, scale_factor=2.0).permute(0, 2, 3, 1)
            for key, stage in self.depth_stages.items():
                depth = stage(depth)
                if key in self.joins:
                    added[self._stages[int(key)].value] = self.joins[key](depth)
        return self.body(color, added, (tap.value for level in self.layout.levels for tap in level.taps))

    def dense(self, color: Tensor | None, depth: Tensor | None) -> tuple[Tensor, Tensor]:
        decoded = self.head(self.features(color, depth))
        return decoded.boxes, decoded.logits()

    def forward(self, color: Tensor | None = None, depth: Tensor | None = None) -> tuple[Tensor, ...]:
        """It ranks by the scores, which are cheaper than their logits where there is an objectness."""
        decoded = self.head(self.features(color, depth))
        return top_candidates(decoded.boxes, decoded.scores(), self.spec.max_candidates)


def loss(network: Imported, features: list[Tensor], batch: Batch) -> Loss:
    """That of `compact`, whichever the detector was first trained with."""
    decoded, (centers_px, *_) = network.head(features), cells(network.layout.levels, batch.size_px)
    return dense_loss(decoded.boxes, decoded.logits(), batch, centers_px)
