"""`compact`: a pretrained color backbone, a light depth stream, one fusion stage and a dense head."""

import logging
from collections.abc import Iterator, Mapping
from typing import Any

import msgspec
import timm
import torch
from torch import Tensor, nn
from torch.nn import functional as F

from rgbd_edge.core.errors import InputError, ModelError
from rgbd_edge.core.spec import ModelSpec
from rgbd_edge.models.dense_head import STRIDES_PX, Decoder, Pyramid
from rgbd_edge.models.depth_encoding import LogColors, LogSlope
from rgbd_edge.models.layers import Fuse, conv_block, scaled_channels
from rgbd_edge.models.network import Network
from rgbd_edge.models.thinning import Hidden, keep_channels

_BACKBONE = "mobilenetv4_conv_small.e2400_r224_in1k"
_COLOR_CHANNELS = (3, 32, 32, 64, 96)  # after each stage; stage n has stride 2**n
_DEPTH_CHANNELS = (16, 32, 64)  # after stages 2 to 4; before them, depth is only encoded
_COLOR_SCALE = 1 / 255
_GENERIC_STAGES = 2
_FINE_STAGE = 3
LEVELS = range(len(_COLOR_CHANNELS))


class Options(msgspec.Struct, forbid_unknown_fields=True):
    fuse_at: int = 3
    width: float = 1.0  # the share of the backbone's hidden channels
    fuse_activation: bool = False
    depth_colors: bool = False


class Compact(Network):
    """Stages 1 to `fuse_at` exist once for each sensor, and the rest once. Level 0 fuses the inputs.

    A depth-only network has no color stages up to `fuse_at`, and widens its depth stream there instead.
    """

    class_layers = ("decode.classes",)

    def __init__(self, spec: ModelSpec, pretrained: bool = False) -> None:
        options = msgspec.convert(spec.options, Options)
        encoding = "log-colors" if options.depth_colors else "log-slope"
        super().__init__(spec.replace(options=msgspec.structs.asdict(options), depth_encoding=encoding))
        self.fuse_at = level = options.fuse_at
        if level not in LEVELS:
            raise InputError(f"compact fuses at a level from 0 to {LEVELS[-1]}, not {level}.")
        if any(side % STRIDES_PX[-1] for side in spec.size_px):
            raise InputError(f"compact needs sides that are multiples of 32, not {spec.size_px}.")
        if not 0 < options.width <= 1:
            raise InputError(f"compact's width must be above 0 and at most 1, not {options.width:g}.")
        stages = {str(n): stage for n, stage in enumerate(_color_stages(pretrained), 1)}
        for hidden in hidden_channels(stages):
            keep_channels(hidden, torch.arange(scaled_channels(hidden.reader.in_channels, options.width)))
        first = 1 if spec.uses_color else level + 1
        self.stages = nn.ModuleDict({str(n): stages[str(n)] for n in LEVELS[first:]})
        self.depth_stages = nn.ModuleDict()
        self.joins = nn.ModuleDict()
        if spec.uses_depth:
            self.encode_depth = LogColors() if options.depth_colors else LogSlope()
            widths = (self.encode_depth.channels,) * 2 + _DEPTH_CHANNELS
            self.depth_stages.update({str(n): _depth_stage(n, widths) for n in LEVELS[2 : level + 1]})
            # The pyramid taps stride 8, so a later fusion joins there as well.
            for n in sorted({min(level, _FINE_STAGE), level}):
                color, depth = _COLOR_CHANNELS[n], widths[n]
                if n == 1:
                    color = scaled_channels(color, options.width)
                self.joins[str(n)] = (
                    Fuse(color, depth, options.fuse_activation)
                    if spec.uses_color
                    else conv_block(depth, color, 1)
                )
        self.pyramid = Pyramid(*_COLOR_CHANNELS[_FINE_STAGE:])
        self.decode = Decoder(len(spec.labels))

    def generic_layers(self) -> list[nn.Module]:
        last = min(_GENERIC_STAGES, self.fuse_at) if self.spec.uses_depth else _GENERIC_STAGES
        return [stage for key, stage in self.stages.items() if int(key) <= last]

    def dense(self, color: Tensor | None, depth: Tensor | None) -> tuple[Tensor, Tensor]:
        trunk = None if color is None else color.float().permute(0, 3, 1, 2) * _COLOR_SCALE
        if depth is not None:
            depth = self.encode_depth(depth).contiguous(memory_format=torch.channels_last)
            if self.fuse_at == 0:
                depth = F.interpolate(depth, scale_factor=2.0)
        taps = []
        for n in LEVELS:
            key = str(n)
            if key in self.stages:
                trunk = self.stages[key](trunk)
            if key in self.depth_stages:
                depth = self.depth_stages[key](depth)
            tap = trunk
            if key in self.joins:
                tap = self.joins[key](depth) if color is None else self.joins[key](trunk, depth)
            if n == self.fuse_at:
                trunk = tap
            taps.append(tap)
        return self.decode(self.pyramid(*taps[_FINE_STAGE:]))


def hidden_channels(stages: Mapping[str, Any] | nn.ModuleDict) -> Iterator[Hidden]:
    """The stem's, and those inside each block."""
    by_number: dict[str, Any] = dict(stages.items())
    if "1" in by_number:
        yield Hidden([by_number["1"]], by_number["2"][0].conv)
    for halve, mix in (by_number[key] for key in "23" if key in by_number):
        yield Hidden([halve], mix.conv)
    for block in by_number.get("4", ()):
        yield Hidden([block.pw_exp, block.dw_mid], block.pw_proj.conv)


def _color_stages(pretrained: bool) -> list[nn.Module]:
    """MobileNetV4 up to stride 16. Its last stage would double the weights for little gain."""
    # timm warns of the classifier weights that it leaves out.
    logging.getLogger("timm").setLevel(logging.ERROR)
    try:
        backbone: Any = timm.create_model(_BACKBONE, pretrained=pretrained, features_only=True)
    except OSError as error:
        raise ModelError(
            f"The ImageNet weights timm/{_BACKBONE} could not be downloaded from huggingface.co. "
            "Connect once, or start from a checkpoint with --init starter."
        ) from error
    # ImageNet's normalization moves into the stem, which spares a pass over the full-size image.
    mean, std = (torch.tensor(backbone.pretrained_cfg[key])[:, None, None] for key in ("mean", "std"))
    with torch.no_grad():
        backbone.conv_stem.weight /= std
        backbone.bn1.running_mean += (backbone.conv_stem.weight * mean).sum(dim=(1, 2, 3))
    return [nn.Sequential(backbone.conv_stem, backbone.bn1), *backbone.blocks[:3]]


def _depth_stage(n: int, widths: tuple[int, ...]) -> nn.Module:
    halve = conv_block(widths[n - 1], widths[n], stride=2)
    if n < _FINE_STAGE:
        return halve
    return nn.Sequential(halve, conv_block(widths[n], widths[n]))
