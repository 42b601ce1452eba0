"""`compact`: a pretrained color backbone, a light depth stream, one fusion stage and an anchor-free head."""

import logging
import math
from collections.abc import Iterator, Mapping, Sequence
from functools import lru_cache
from typing import Any, NamedTuple

import msgspec
import numpy as np
import timm
import torch
from torch import Tensor, nn
from torch.nn import functional as F

from rgbd_edge.core.errors import InputError, ModelError
from rgbd_edge.core.spec import ModelSpec
from rgbd_edge.models.layers import NEAREST_M, Fuse, conv_block, jet, scaled_channels, separable_block
from rgbd_edge.models.network import Network

_BACKBONE = "mobilenetv4_conv_small.e2400_r224_in1k"
_COLOR_CHANNELS = (3, 32, 32, 64, 96)  # after each stage; stage n has stride 2**n
_DEPTH_CHANNELS = (16, 32, 64)  # after stages 2 to 4; before them, depth is only encoded
_COLOR_SCALE = 1 / 255
_GENERIC_STAGES = 2
_FINE_STAGE = 3
_MOST_BLOCKS = 8
LEVELS = range(len(_COLOR_CHANNELS))
_BLUE_M, _RED_M = 0.25, 64.0  # from a wrist camera to a street
_SLOPE_GAIN = 40.0  # a 45 degree surface comes to about 0.3, and a 5% step to 0.96
STRIDES_PX = (8, 16, 32)
_WIDTH = 64
_FINE_WIDTH = 32  # stride 8 has three quarters of all cells
_PRIOR_SCORE = 0.01
_REACH_CELLS = 3  # how far outward a raw output of 0 moves each side


class Options(msgspec.Struct, forbid_unknown_fields=True):
    fuse_at: int = 3
    width: float = 1.0  # the share of the backbone's hidden channels
    fuse_activation: bool = False
    depth_colors: bool = False
    blocks: int = 0  # residual blocks in the pyramid, at each of the strides 16 and 32
    assign_by_size: bool = False  # in training, stride 8 answers only for small boxes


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
        if not 0 <= options.blocks <= _MOST_BLOCKS:
            raise InputError(f"compact has from 0 to {_MOST_BLOCKS} blocks, not {options.blocks}.")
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
            self.depth_stages.update({str(n): depth_stage(n, widths) for n in LEVELS[2 : level + 1]})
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
        self.pyramid = Pyramid(_COLOR_CHANNELS[_FINE_STAGE], _COLOR_CHANNELS[-1], options.blocks)
        self.decode = Decoder(len(spec.labels))

    def generic_layers(self) -> list[nn.Module]:
        last = min(_GENERIC_STAGES, self.fuse_at) if self.spec.uses_depth else _GENERIC_STAGES
        return [stage for key, stage in self.stages.items() if int(key) <= last]

    def dense(self, color: Tensor | None, depth: Tensor | None) -> tuple[Tensor, Tensor]:
        return self.decode(self.features(color, depth))

    def features(self, color: Tensor | None, depth: Tensor | None) -> list[Tensor]:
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
        return self.pyramid(*taps[_FINE_STAGE:])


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
            "Connect once, or give 'starter' or a checkpoint as `init`."
        ) from error
    # ImageNet's normalization moves into the stem, which spares a pass over the full-size image.
    mean, std = (torch.tensor(backbone.pretrained_cfg[key])[:, None, None] for key in ("mean", "std"))
    with torch.no_grad():
        backbone.conv_stem.weight /= std
        backbone.bn1.running_mean += (backbone.conv_stem.weight * mean).sum(dim=(1, 2, 3))
    return [nn.Sequential(backbone.conv_stem, backbone.bn1), *backbone.blocks[:3]]


def depth_stage(n: int, widths: tuple[int, ...]) -> nn.Module:
    """The one that ends at stride 2**n, with `widths[n]` channels."""
    halve = conv_block(widths[n - 1], widths[n], stride=2)
    if n < _FINE_STAGE:  # a second layer there would cost as much as all the others
        return halve
    return nn.Sequential(halve, conv_block(widths[n], widths[n]))


class LogSlope(nn.Module):
    """Log depth, a validity mask and the two slopes of log depth, at half the input's resolution.

    Slopes are taken here because eight bits of depth would erase them. Those of log depth do not depend on
    range, so a shape looks the same near and far.
    """

    channels = 4

    def forward(self, depth_m: Tensor) -> Tensor:
        """(N, H, W) meters to (N, 4, H/2, W/2), each channel in about -1..1."""
        # The farthest of four pixels is a real surface, and is missing only if all four are.
        depth_m = F.max_pool2d(depth_m[:, None], 2)
        valid = (depth_m > NEAREST_M).float()
        log_depth = depth_m.clamp(min=NEAREST_M).log()
        across = (log_depth[..., 1:] - log_depth[..., :-1]) * (valid[..., 1:] * valid[..., :-1])
        down = (log_depth[:, :, 1:] - log_depth[:, :, :-1]) * (valid[:, :, 1:] * valid[:, :, :-1])
        slopes = torch.cat([F.pad(across, (0, 1)), F.pad(down, (0, 0, 0, 1))], dim=1)
        # This is tanh, whose own operator takes OpenVINO 4 times as long.
        squashed = 2 * (slopes * (2 * _SLOPE_GAIN)).sigmoid() - 1
        return torch.cat([(log_depth * valid * 0.4), valid, squashed], dim=1)


class LogColors(nn.Module):
    """Colorized log depth, at half the input's resolution."""

    channels = 3

    def forward(self, depth_m: Tensor) -> Tensor:
        depth_m = F.max_pool2d(depth_m[:, None], 2)
        share = (depth_m.clamp(_BLUE_M, _RED_M) / _BLUE_M).log() / math.log(_RED_M / _BLUE_M)
        return jet(share, depth_m)


class _Residual(nn.Module):
    """It starts as the identity, so that it can be added to a trained network."""

    def __init__(self, channels: int) -> None:
        super().__init__()
        last_norm = nn.BatchNorm2d(channels)
        nn.init.zeros_(last_norm.weight)
        last = nn.Conv2d(channels, channels, 3, padding=1, bias=False)
        self.branch = nn.Sequential(conv_block(channels, channels), last, last_norm)

    def forward(self, features: Tensor) -> Tensor:
        return F.relu(features + self.branch(features), inplace=True)


class Pyramid(nn.Module):
    """Features at strides 8 and 16 to one map for each of `STRIDES_PX`."""

    widths = (_FINE_WIDTH, _WIDTH, _WIDTH)

    def __init__(self, fine_channels: int, coarse_channels: int, blocks: int) -> None:
        super().__init__()
        self.context = nn.Sequential(
            conv_block(coarse_channels, _WIDTH, stride=2), conv_block(_WIDTH, _WIDTH)
        )
        self.lateral16 = conv_block(coarse_channels, _WIDTH, 1)
        self.merge16 = conv_block(_WIDTH, _WIDTH)
        self.narrow16 = conv_block(_WIDTH, _FINE_WIDTH, 1)
        self.lateral8 = conv_block(fine_channels, _FINE_WIDTH, 1)
        self.tower8 = separable_block(_FINE_WIDTH)
        self.tower16 = conv_block(_WIDTH, _WIDTH)
        self.tower32 = conv_block(_WIDTH, _WIDTH)
        self.blocks16 = nn.Sequential(*(_Residual(_WIDTH) for _ in range(blocks)))
        self.blocks32 = nn.Sequential(*(_Residual(_WIDTH) for _ in range(blocks)))

    def forward(self, fine: Tensor, coarse: Tensor) -> list[Tensor]:
        at32 = self.blocks32(self.context(coarse))
        at16 = self.blocks16(self.merge16(self.lateral16(coarse) + F.interpolate(at32, scale_factor=2.0)))
        at8 = self.lateral8(fine) + F.interpolate(self.narrow16(at16), scale_factor=2.0)
        return [self.tower8(at8), self.tower16(at16), self.tower32(at32)]


class Decoder(nn.Module):
    """Pyramid maps to boxes in input pixels and class logits."""

    def __init__(self, class_count: int) -> None:
        super().__init__()
        self.sides = nn.ModuleList(_linear(width, 4, 0.0) for width in Pyramid.widths)
        prior = math.log(_PRIOR_SCORE / class_count)
        self.classes = nn.ModuleList(_linear(width, class_count, prior) for width in Pyramid.widths)

    def forward(self, maps: list[Tensor]) -> tuple[Tensor, Tensor]:
        cells = [features.permute(0, 2, 3, 1).flatten(1, 2) for features in maps]
        sides, logits = (
            torch.cat([layer(level) for layer, level in zip(layers, cells, strict=True)], dim=1)
            for layers in (self.sides, self.classes)
        )
        rows, columns = maps[0].shape[2:]
        centers_px, strides_px = cell_grid((columns * STRIDES_PX[0], rows * STRIDES_PX[0]))
        outward_px = strides_px * np.array([-1, -1, 1, 1], np.float32)
        # Sides start half a cell inward, so that a box smaller than a cell need not cover its center.
        origins_px = sides.new_tensor(np.tile(centers_px, 2) - outward_px / 2)
        return origins_px + sides.clamp(max=5).exp() * sides.new_tensor(outward_px * _REACH_CELLS), logits


@lru_cache
def cell_grid(size_px: tuple[int, int]) -> tuple[np.ndarray, np.ndarray]:
    """The centers (cells, 2) and strides (cells, 1) of all cells, in the order of the outputs."""
    levels = []
    for stride in STRIDES_PX:
        x, y = np.meshgrid(*(np.arange(stride / 2, side, stride) for side in size_px))
        levels.append(np.stack([x, y, np.full_like(x, stride)], axis=2).reshape(-1, 3))
    cells = np.concatenate(levels).astype(np.float32)
    return cells[:, :2], cells[:, 2:]


def _linear(inputs: int, outputs: int, bias: float) -> nn.Linear:
    layer = nn.Linear(inputs, outputs)
    nn.init.normal_(layer.weight, std=0.01)
    nn.init.constant_(layer.bias, bias)
    return layer
