"""YOLOv2's 27 layers (Redmon and Farhadi, 2017), with color and depth fused after any of them."""

import math

import msgspec
import torch
from torch import Tensor, nn

from rgbd_edge.core.errors import InputError
from rgbd_edge.core.images import LUMA
from rgbd_edge.core.spec import ModelSpec
from rgbd_edge.models.layers import LEAK, CellLinear, Fuse, jet, scaled_channels
from rgbd_edge.models.network import Network, top_candidates

_POOL = (0, 0)
# Layer number: (channels, kernel). Layer 27 is a 1x1 convolution to the logits.
LAYERS = {
    1: (32, 3), 2: _POOL,
    3: (64, 3), 4: _POOL,
    5: (128, 3), 6: (64, 1), 7: (128, 3), 8: _POOL,
    9: (256, 3), 10: (128, 1), 11: (256, 3), 12: _POOL,
    13: (512, 3), 14: (256, 1), 15: (512, 3), 16: (256, 1), 17: (512, 3), 18: _POOL,
    19: (1024, 3), 20: (512, 1), 21: (1024, 3), 22: (512, 1), 23: (1024, 3),
    24: (1024, 3), 25: (1024, 3), 26: (1024, 3),
}  # fmt: skip
BRANCH, REJOIN, LAST = 17, 26, 27  # the passthrough leaves after one layer, and enters before another
STRIDE_PX = 32
_PASSTHROUGH_CHANNELS = 64
LEVELS = range(LAST + 1)
SIZE_PX = (416, 416)
PAD_VALUE = 127
VOC_ANCHORS = (
    (1.3221, 1.73145),
    (3.19275, 4.00944),
    (5.05587, 8.09892),
    (9.47112, 4.84053),
    (11.2364, 10.0071),
)
OBJECTNESS = 4  # each anchor's channels are x, y, width, height, objectness and the classes
_MAX_WIDTH = 4.0
_MAX_LOG_SIZE = 20.0  # keeps exp finite, far beyond any box that fits in a picture
_PRIOR_LOGIT = -4.0


class Stream(nn.ModuleDict):
    """Layers 1 to `last`, keyed by their number as text, and "passthrough" if they include layer 26.

    Attributes:
        channels: Of the input, and then of each layer's output.
    """

    def __init__(self, in_channels: int, last: int, width: float, logits: int) -> None:
        super().__init__()
        self.channels = [in_channels]
        for n in range(1, last + 1):
            inputs = outputs = self.channels[-1]
            if n == REJOIN:
                narrow = scaled_channels(_PASSTHROUGH_CHANNELS, width)
                self["passthrough"] = _block(self.channels[BRANCH], narrow, 1)
                inputs += 4 * narrow
            if n == LAST:
                outputs = logits
                self[str(n)] = nn.Sequential(CellLinear(inputs, outputs, 1))
            elif LAYERS[n] == _POOL:
                self[str(n)] = nn.MaxPool2d(2)
            else:
                outputs = scaled_channels(LAYERS[n][0], width)
                self[str(n)] = _block(inputs, outputs, LAYERS[n][1])
            self.channels.append(outputs)

    def run(
        self, features: Tensor, layers: range, branch: Tensor | None = None
    ) -> tuple[Tensor, Tensor | None]:
        """The output of `layers`, and what layer 18 was given, which a later stretch needs as `branch`."""
        for n in layers:
            if n == BRANCH + 1:
                branch = features
            if n == REJOIN:
                features = torch.cat([features, reorg(self["passthrough"](branch))], dim=1)
            features = self[str(n)](features)
        return features, branch


def reorg(features: Tensor) -> Tensor:
    """(N, C, H, W) to (N, 4C, H/2, W/2) in Darknet's order, which no space-to-depth operator has."""
    count, channels, rows, columns = features.shape
    blocks = features.reshape(count, channels // 4 * rows, 2, columns, 2).permute(0, 2, 4, 1, 3)
    return blocks.reshape(count, 4 * channels, rows // 2, columns // 2)


def _block(in_channels: int, out_channels: int, kernel: int) -> nn.Sequential:
    return nn.Sequential(
        nn.Conv2d(in_channels, out_channels, kernel, padding=kernel // 2, bias=False),
        nn.BatchNorm2d(out_channels),
        nn.LeakyReLU(LEAK, inplace=True),
    )


class LinearDepth(nn.Module):
    """(N, H, W) meters to (N, channels, H, W), from 0 to 1 over `range_m`. Missing depth is 0."""

    def __init__(self, range_m: tuple[float, float], colors: bool) -> None:
        super().__init__()
        self.near_m, self.far_m = range_m
        self.channels = 3 if colors else 1

    def forward(self, depth_m: Tensor) -> Tensor:
        depth_m = depth_m[:, None]
        share = ((depth_m - self.near_m) / (self.far_m - self.near_m)).clamp(0.0, 1.0)
        return share if self.channels == 1 else jet(share, depth_m)


class Options(msgspec.Struct, forbid_unknown_fields=True):
    fuse_at: int = 14
    width: float = 1.0  # multiplies every layer's channels
    anchors: tuple[tuple[float, float], ...] = VOC_ANCHORS  # width and height, in cells
    gray: bool = False
    fuse_activation: bool = False
    depth_colors: bool = False
    depth_range_m: tuple[float, float] = (0.0, 10.0)  # what maps to 0 and to 1
    bgr: bool = False  # the weights expect blue first; the graph's input is RGB either way


class YoloV2(Network):
    """Layers 1 to `fuse_at` exist once for each sensor, and the rest once, in `color`.

    A network for one sensor is plain YOLOv2, all in that sensor's stream.
    """

    class_layers = (f"color.{LAST}.", f"depth.{LAST}.")
    rows_before_classes = OBJECTNESS + 1

    def __init__(self, spec: ModelSpec) -> None:
        options = msgspec.convert(spec.options, Options)
        _check(options, spec.size_px)
        encoding = "linear-colors" if options.depth_colors else "linear"
        super().__init__(spec.replace(options=msgspec.structs.asdict(options), depth_encoding=encoding))
        self.options, self.fuse_at = options, options.fuse_at
        if spec.uses_color:
            self.color = self._stream(1 if options.gray else 3, LAST)
        if spec.uses_depth:
            self.encode_depth = LinearDepth(options.depth_range_m, options.depth_colors)
            self.depth = self._stream(self.encode_depth.channels, self.fuse_at if spec.uses_color else LAST)
        if spec.inputs == "both":
            channels = self.color.channels[self.fuse_at], self.depth.channels[self.fuse_at]
            if self.fuse_at == LAST:  # these are the logits, which an activation would only distort
                self.fuse = Fuse(*channels, mixer=CellLinear)
            else:
                self.fuse = Fuse(*channels, options.fuse_activation)

    def _stream(self, in_channels: int, last: int) -> Stream:
        per_anchor = OBJECTNESS + 1 + len(self.spec.labels)
        stream = Stream(in_channels, last, self.options.width, len(self.options.anchors) * per_anchor)
        if last == LAST:
            head = stream.get_submodule(f"{LAST}.0")
            nn.init.normal_(head.get_parameter("weight"), std=0.01)
            bias = head.get_parameter("bias").detach().zero_()
            bias[OBJECTNESS::per_anchor] = _PRIOR_LOGIT
        return stream

    def raw(self, color: Tensor | None, depth: Tensor | None) -> Tensor:
        """Layer 27's output, (N, anchors x (5 + classes), H/32, W/32)."""
        if depth is None:
            assert color is not None
            return self.color.run(self._encode_color(color), LEVELS[1:])[0]
        if color is None:
            return self.depth.run(self.encode_depth(depth), LEVELS[1:])[0]
        twinned, shared = LEVELS[1 : self.fuse_at + 1], LEVELS[self.fuse_at + 1 :]
        color, branch = self.color.run(self._encode_color(color), twinned)
        depth, _ = self.depth.run(self.encode_depth(depth), twinned)
        return self.color.run(self.fuse(color, depth), shared, branch)[0]

    def features(self, color: Tensor | None, depth: Tensor | None) -> list[Tensor]:
        return [self.raw(color, depth)]

    def _encode_color(self, color: Tensor) -> Tensor:
        color = color.float().permute(0, 3, 1, 2)
        if self.options.gray:
            return (color * (color.new_tensor(LUMA)[:, None, None] / 255)).sum(dim=1, keepdim=True)
        return (color.flip(1) if self.options.bgr else color) * (1 / 255)

    def by_anchor(self, raw: Tensor) -> Tensor:
        """`raw` as (N, anchors x rows x columns, 5 + classes)."""
        return raw.flatten(2).unflatten(1, (len(self.options.anchors), -1)).transpose(2, 3).flatten(1, 2)

    def boxes_px(self, outputs: Tensor, rows: int, columns: int) -> Tensor:
        """The corners of each of `by_anchor`'s rows."""
        # Plain lists, so that an export holds two constants and not the steps that make them.
        cells = [(x * STRIDE_PX, y * STRIDE_PX) for y in range(rows) for x in range(columns)]
        halves = [(w * STRIDE_PX / 2, h * STRIDE_PX / 2) for w, h in self.options.anchors for _ in cells]
        centers = outputs[..., :2].sigmoid() * STRIDE_PX + outputs.new_tensor(
            cells * len(self.options.anchors)
        )
        reach = outputs[..., 2:OBJECTNESS].clamp(max=_MAX_LOG_SIZE).exp() * outputs.new_tensor(halves)
        return torch.cat([centers - reach, centers + reach], dim=2)

    def forward(self, color: Tensor | None = None, depth: Tensor | None = None) -> tuple[Tensor, ...]:
        """An anchor scores only for its likeliest class."""
        raw = self.raw(color, depth)
        outputs = self.by_anchor(raw)
        scores = outputs[..., OBJECTNESS : OBJECTNESS + 1].sigmoid()
        if len(self.spec.labels) > 1:
            shares = outputs[..., OBJECTNESS + 1 :].softmax(dim=2)
            scores = scores * shares * (shares >= shares.amax(dim=2, keepdim=True)).float()
        return top_candidates(self.boxes_px(outputs, *raw.shape[2:]), scores, self.spec.max_candidates)


def _check(options: Options, size_px: tuple[int, int]) -> None:
    if options.fuse_at not in LEVELS:
        raise InputError(f"yolov2 fuses at a level from 0 to {LAST}, not {options.fuse_at}.")
    if any(side % STRIDE_PX for side in size_px):
        raise InputError(f"yolov2 needs sides that are multiples of {STRIDE_PX}, not {size_px}.")
    if not 0 < options.width <= _MAX_WIDTH:
        raise InputError(f"yolov2's width must be above 0 and at most {_MAX_WIDTH:g}, not {options.width:g}.")
    if not options.anchors or not all(0 < side < math.inf for anchor in options.anchors for side in anchor):
        raise InputError(f"yolov2 needs anchors with a positive width and height, not {options.anchors}.")
    near_m, far_m = options.depth_range_m
    if not 0 <= near_m < far_m < math.inf:
        raise InputError(f"A depth range runs from 0 m or more to farther, not from {near_m:g} to {far_m:g}.")
