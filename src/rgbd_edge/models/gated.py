"""A color expert, a depth expert and their gates, as one network."""

from typing import Annotated

import msgspec
from torch import Tensor

from rgbd_edge.core.errors import InputError
from rgbd_edge.core.rules import DEFAULT_CANDIDATES, MAX_GATED_CANDIDATES, Rule
from rgbd_edge.core.spec import ModelSpec
from rgbd_edge.models.cues import cue_maps
from rgbd_edge.models.experts import Expert, ExpertSpec, OnnxNetwork, shared_input
from rgbd_edge.models.gates import Candidates, Gates
from rgbd_edge.models.network import Network

Evidence = tuple[Tensor, Candidates, Candidates]  # all that `Gates` reads of a frame


class GatedOptions(msgspec.Struct, frozen=True):
    """`frame_px` is the size of the frames that the gates were fitted on."""

    color: ExpertSpec
    depth: ExpertSpec
    frame_px: tuple[int, int]
    rule: Rule = "both-gates"
    candidates: Annotated[int, msgspec.Meta(gt=1, le=MAX_GATED_CANDIDATES)] = DEFAULT_CANDIDATES

    def spec(self, labels: tuple[str, ...]) -> ModelSpec:
        color, depth = self.color.spec, self.depth.spec
        return ModelSpec(
            architecture="gated",
            options=msgspec.to_builtins(self),
            labels=labels,
            pad_value=color.pad_value,
            depth_encoding=depth.depth_encoding,
            max_candidates=sum(min(self.candidates, one.max_candidates) for one in (color, depth)),
            nms_iou=min(color.nms_iou or 0.6, depth.nms_iou or 0.6),  # both experts propose each object
        ).replace(**shared_input(color, depth, self.frame_px))


class Gated(Network):
    """Takes one frame at a time, and gives `contributions` after the usual outputs."""

    def __init__(self, spec: ModelSpec, pretrained: bool = False) -> None:
        super().__init__(spec)
        if "color" not in spec.options:
            raise InputError("A gated model is made from two trained ones. Use rgbd-train gates.")
        options = msgspec.convert(spec.options, GatedOptions)
        if spec.size_px != options.spec(spec.labels).size_px:
            raise InputError("A gated model's input size is fixed by its experts. Leave out --size.")
        self.color, self.depth = (
            Expert(_network(expert), spec, options.frame_px, options.candidates)
            for expert in (options.color, options.depth)
        )
        self.gates = Gates(len(spec.labels), spec.size_px, options.rule)

    def evidence(self, color: Tensor, depth: Tensor) -> Evidence:
        color = color.float()
        return cue_maps(color, depth), self.color(color), self.depth(depth)

    def forward(self, color: Tensor | None = None, depth: Tensor | None = None) -> tuple[Tensor, ...]:
        assert color is not None
        assert depth is not None
        return self.gates(*self.evidence(color, depth))


def _network(expert: ExpertSpec) -> Network:
    from rgbd_edge.models.checkpoint import build_network  # its table holds this module's class

    return OnnxNetwork(expert.spec, expert.onnx_bytes) if expert.onnx_bytes else build_network(expert.spec)
