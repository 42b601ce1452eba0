"""`combo-hod` (Spinello and Arras, 2011): linear classifiers on oriented gradients of color and of depth."""

from typing import Annotated

import msgspec
import torch
from torch import Tensor, nn

from rgbd_edge.core.spec import ModelSpec
from rgbd_edge.models.depth_encoding import depth_as_intensity
from rgbd_edge.models.hog import CHANNELS, Hog
from rgbd_edge.models.network import Network
from rgbd_edge.models.scale_pyramid import ScalePyramid

LUMA = (0.299, 0.587, 0.114)
_LEAST_CHANCE = 1e-6
_Count = Annotated[int, msgspec.Meta(ge=2, le=32)]
_Side = Annotated[float, msgspec.Meta(ge=4)]


class Options(msgspec.Struct, forbid_unknown_fields=True):
    """Training sets these from the labelled boxes. Pairs are width, height."""

    cell_px: _Count = 8
    object_cells: tuple[_Count, _Count] = (4, 4)
    boxes_px: Annotated[tuple[tuple[_Side, _Side], ...], msgspec.Meta(min_length=1, max_length=64)] = (
        (32, 32),
        (48, 48),
    )


class ComboHod(Network):
    """Each sensor's SVMs are one convolution, with Platt's slope and offset folded in.

    With both sensors, the two probabilities are averaged with the weights `color_share` and one minus it.
    A sensor that is wholly out has no weight.
    """

    color_share: Tensor

    def __init__(self, spec: ModelSpec, pretrained: bool = False) -> None:
        options = msgspec.convert(spec.options, Options)
        super().__init__(spec.replace(options=msgspec.structs.asdict(options), depth_encoding="intensity"))
        self.pyramid = ScalePyramid(spec.size_px, options.cell_px, options.object_cells, options.boxes_px)
        self.hog = Hog(options.cell_px)
        sensors = ("color", "depth") if spec.inputs == "both" else (spec.inputs,)
        self.svms = nn.ModuleDict(
            {sensor: nn.Conv2d(CHANNELS, len(spec.labels), self.pyramid.window_blocks) for sensor in sensors}
        )
        self.register_buffer("color_share", torch.full((len(spec.labels),), 0.5))

    def describe(self, sensor: str, image: Tensor) -> Tensor:
        """The blocks of every level, for an image as the graph takes it."""
        if sensor == "depth":
            return self.hog(self.pyramid.sheet(depth_as_intensity(image)))
        return self.hog(self.pyramid.sheet((image * image.new_tensor(LUMA)).sum(dim=3)[:, None]))

    def dense(self, color: Tensor | None, depth: Tensor | None) -> tuple[Tensor, Tensor]:
        given = {"color": None if color is None else color.float(), "depth": depth}
        images = {
            sensor: image for sensor, image in given.items() if image is not None and sensor in self.svms
        }
        each = [
            self.pyramid.windows(self.svms[sensor](self.describe(sensor, image)))
            for sensor, image in images.items()
        ]
        logits = each[0]
        if len(each) == 2:
            lit, ranged = (
                (image.flatten(1).amax(dim=1) > 0).float()[:, None, None] for image in images.values()
            )
            share = lit * (1 - ranged + ranged * self.color_share)
            chance = share * each[0].sigmoid() + (1 - share) * each[1].sigmoid()
            chance = chance.clamp(_LEAST_CHANCE, 1 - _LEAST_CHANCE)
            logits = (chance / (1 - chance)).log()
        return logits.new_tensor(self.pyramid.boxes_px).expand(logits.shape[0], -1, -1), logits
