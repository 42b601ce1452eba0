"""A color expert, a depth expert and their gates, as one network."""

from collections.abc import Callable
from functools import cached_property
from typing import Annotated

import msgspec
import onnx
import onnxruntime as ort
import torch
from torch import Tensor, nn
from torch.nn import functional as F

from rgbd_edge.core.backend import OUTPUT_NAMES
from rgbd_edge.core.errors import InputError
from rgbd_edge.core.onnx_session import open_session
from rgbd_edge.core.resize import Placement, place
from rgbd_edge.core.spec import MAX_CANDIDATES, ModelSpec
from rgbd_edge.models.gated import DEFAULT_CANDIDATES, MAX_GATED_CANDIDATES, Rule
from rgbd_edge.models.gated.gates import Candidates, Gates, Trust, cue_maps
from rgbd_edge.models.network import Network

Evidence = tuple[Tensor, Candidates, Candidates]  # all that `Gates` reads of a frame


class ExpertSpec(msgspec.Struct, frozen=True):
    """`onnx_bytes` is the length of its ONNX file, or 0 for a checkpoint."""

    spec: ModelSpec
    onnx_bytes: int = 0


class OnnxNetwork(Network):
    """An ONNX file that is kept among the weights, and runs on ONNX Runtime's CPU provider."""

    file: Tensor

    def __init__(self, spec: ModelSpec, length: int) -> None:
        super().__init__(spec)
        self.register_buffer("file", torch.empty(length, dtype=torch.uint8))

    def graph(self) -> onnx.ModelProto:
        return onnx.load_model_from_string(self.file.cpu().numpy().tobytes())

    @cached_property
    def _session(self) -> ort.InferenceSession:
        model = self.graph()
        model.graph.input[0].type.tensor_type.elem_type = onnx.TensorProto.FLOAT  # resized color is not whole
        return open_session(model.SerializeToString(), threads=torch.get_num_threads())

    def forward(self, color: Tensor | None = None, depth: Tensor | None = None) -> tuple[Tensor, ...]:
        image = depth if color is None else color
        assert image is not None
        outputs = self._session.run(OUTPUT_NAMES, {self.spec.inputs: image.cpu().contiguous().numpy()})
        return tuple(torch.from_numpy(output).to(image.device) for output in outputs)


class Expert(nn.Module):
    """From the gated model's float input to this expert's best candidates, in that model's terms."""

    def __init__(self, network: Network, whole: ModelSpec, frame_px: tuple[int, int], count: int) -> None:
        super().__init__()
        self.network: nn.Module = network
        self.spec, self._count = network.spec, count
        own = self.spec
        fits = (own.size_px, own.resize) == (whole.size_px, whole.resize)
        self._window = None if fits else place(frame_px, own.size_px, own.resize)
        self._whole_px = whole.size_px
        self._class_ids = [whole.labels.index(name) if name in whole.labels else -1 for name in own.labels]

    def forward(self, image: Tensor) -> Candidates:
        boxes, scores, class_ids = (
            output[0] for output in self.network(**{self.spec.inputs: self._fitted(image)})
        )
        if self._class_ids != list(range(len(self._class_ids))):
            class_ids = class_ids.new_tensor(self._class_ids).index_select(0, class_ids)
            scores, class_ids = scores * (class_ids >= 0).float(), class_ids.clamp(min=0)
        scores, rows = scores.topk(min(self._count, len(scores)))
        boxes = boxes.index_select(0, rows)
        if (window := self._window) is not None:
            scale = [whole / side for whole, side in zip(self._whole_px, _size_px(window), strict=True)]
            boxes = (boxes - boxes.new_tensor(window.offset_px)) * boxes.new_tensor(scale * 2)
        return Candidates(boxes, scores, class_ids.index_select(0, rows))

    def _fitted(self, image: Tensor) -> Tensor:
        if (window := self._window) is None:
            return image
        (width, height), is_color = _size_px(window), self.spec.uses_color
        if is_color and _size_px(window) != self._whole_px:
            planes = F.interpolate(image.permute(0, 3, 1, 2), (height, width), mode="bilinear")
            image = planes.permute(0, 2, 3, 1)
        elif _size_px(window) != self._whole_px:  # the nearest pixel, as blending would invent surfaces
            for axis, side in (1, height), (2, width):
                nearest = [(2 * index + 1) * image.shape[axis] // (2 * side) for index in range(side)]
                image = image.index_select(axis, image.new_tensor(nearest, dtype=torch.int64))
        if _size_px(window) == self.spec.size_px:
            return image
        right, bottom = self.spec.size_px[0] - window.columns.stop, self.spec.size_px[1] - window.rows.stop
        margins = (window.columns.start, right, window.rows.start, bottom)
        return (
            F.pad(image, (0, 0, *margins), value=self.spec.pad_value) if is_color else F.pad(image, margins)
        )


def shared_input(color: ModelSpec, depth: ModelSpec, frame_px: tuple[int, int]) -> dict[str, object]:
    """The size and resizing of an input from which both experts can take theirs without losing detail."""
    if (color.size_px, color.resize) == (depth.size_px, depth.resize):
        return {"size_px": color.size_px, "resize": color.resize}
    sizes = [_size_px(place(frame_px, spec.size_px, spec.resize)) for spec in (color, depth)]
    return {"size_px": tuple(map(max, *sizes)), "resize": "stretch"}


def _size_px(window: Placement) -> tuple[int, int]:
    return window.columns.stop - window.columns.start, window.rows.stop - window.rows.start


class GatedOptions(msgspec.Struct, frozen=True):
    """`frame_px` is the size of the frames that the gates were fitted on."""

    color: ExpertSpec
    depth: ExpertSpec
    frame_px: tuple[int, int]
    rule: Rule = "both-gates"
    candidates: Annotated[int, msgspec.Meta(gt=1, le=MAX_GATED_CANDIDATES)] = DEFAULT_CANDIDATES
    trust: Trust | None = None

    @property
    def kept(self) -> int:
        """How many of each expert's candidates reach the output."""
        return MAX_CANDIDATES if self.trust else self.candidates

    def spec(self, labels: tuple[str, ...]) -> ModelSpec:
        color, depth = self.color.spec, self.depth.spec
        return ModelSpec(
            architecture="gated",
            options=msgspec.to_builtins(self),
            labels=labels,
            pad_value=color.pad_value,
            depth_encoding=depth.depth_encoding,
            max_candidates=sum(min(self.kept, one.max_candidates) for one in (color, depth)),
            nms_iou=min(color.nms_iou or 0.6, depth.nms_iou or 0.6),  # both experts propose each object
        ).replace(**shared_input(color, depth, self.frame_px))


class Gated(Network):
    """Takes one frame at a time, and gives `contributions` after the usual outputs.

    `build` makes an expert's network from its spec.
    """

    def __init__(self, spec: ModelSpec, build: Callable[[ModelSpec], Network]) -> None:
        super().__init__(spec)
        options = msgspec.convert(spec.options, GatedOptions)
        if spec.size_px != options.spec(spec.labels).size_px:
            raise InputError("A gated model's input size is fixed by its experts. Leave out `size_px`.")
        networks = [
            OnnxNetwork(one.spec, one.onnx_bytes) if one.onnx_bytes else build(one.spec)
            for one in (options.color, options.depth)
        ]
        self.color, self.depth = (Expert(one, spec, options.frame_px, options.kept) for one in networks)
        self.gates = Gates(len(spec.labels), spec.size_px, options.rule, options.trust, options.candidates)

    def set_trust(self, trust: Trust) -> None:
        self.gates.trust = trust
        self.spec = self.spec.replace(options=self.spec.options | {"trust": msgspec.to_builtins(trust)})

    def evidence(self, color: Tensor, depth: Tensor) -> Evidence:
        color = color.float()
        return cue_maps(color, depth), self.color(color), self.depth(depth)

    def forward(self, color: Tensor | None = None, depth: Tensor | None = None) -> tuple[Tensor, ...]:
        assert color is not None
        assert depth is not None
        return self.gates(*self.evidence(color, depth))
