"""The nodes of an imported graph, up to its last layers, as steps that do not depend on the input's size."""

from collections.abc import Callable
from typing import Any

import numpy as np
from onnx import NodeProto

from rgbd_edge.export.graph import GraphIndex, attribute, decoding_nodes
from rgbd_edge.models.imported.body import MAX_STEPS, Step
from rgbd_edge.models.imported.head import Tap
from rgbd_edge.models.imported.network import LEVELS, MAX_STRIDE_PX

_ATTENTION = {"Attention", "Einsum", "GridSample", "LayerNormalization", "MatMul", "Softmax"}
_UNARY = ("Relu", "Sigmoid", "HardSigmoid", "HardSwish", "Softplus", "Tanh", "GlobalAveragePool", "Cast")
_ARITHMETIC = ("Add", "Sub", "Mul", "Div")
Settings = dict[str, Any]


class Untrainable(Exception):
    """Why a file cannot be trained, as a clause."""


class BodyReader:
    """Translates the graph as it is made.

    Attributes:
        predictors: The last convolutions, which belong to the head.
        steps: All that comes before them, preprocessing included.
        weights: Those of the steps, by their names in a `Body`.
    """

    def __init__(self, graph: GraphIndex, size_px: tuple[int, int]) -> None:
        self._graph, self._size_px = graph, size_px
        if len(graph.nodes) > MAX_STEPS // 2:  # a node may become two steps
            raise Untrainable(f"it has more than {MAX_STEPS // 2} nodes")
        decoding = set(decoding_nodes(graph))
        nodes = [node for node in graph.nodes if node.name not in decoding]
        _require_known(nodes)
        if any(side % MAX_STRIDE_PX for side in size_px):
            raise Untrainable(f"the sides of its input are not multiples of {MAX_STRIDE_PX}")
        read = {name for node in nodes for name in node.input}
        self.predictors = [node for node in nodes if read.isdisjoint(node.output)]
        self.steps: list[Step] = []
        self.weights: dict[str, np.ndarray] = {}
        self._numbers = {"color": 0}
        for node in nodes:
            if not read.isdisjoint(node.output):
                self._translate(node)

    def tap(self, tensor: str) -> Tap:
        return Tap(self._numbers[tensor], self._graph.shape(tensor)[1])

    def stride_px(self, tensor: str) -> int | None:
        """None for what is not a map of the whole picture."""
        shape, (width, height) = self._graph.shape(tensor), self._size_px
        stride = width // shape[3] if len(shape) == 4 and shape[3] else 0
        return stride if stride and (shape[3] * stride, shape[2] * stride) == (width, height) else None

    def stages(self) -> tuple[Tap, ...]:
        """The backbone's last map at each level. The backbone feeds every predictor and enlarges nothing."""
        graph = self._graph
        shared = set.intersection(*(graph.upstream(node.input[:1]) for node in self.predictors))
        enlarging = [node for node in graph.nodes if node.op_type == "Resize"]
        shared -= graph.downstream(node.output[0] for node in enlarging) | {node.name for node in enlarging}
        maps = self._last_maps(shared)
        if strides := [2**level for level in LEVELS if 2**level in maps]:
            maps = self._last_maps(graph.upstream([maps[strides[-1]]]))
        if len(strides) < 2 or any(2**level not in maps for level in LEVELS[: len(strides)]):
            raise Untrainable("its backbone does not halve the picture step by step, from stride 4 on")
        return tuple(self.tap(maps[stride]) for stride in strides)

    def _last_maps(self, node_names: set[str]) -> dict[int | None, str]:
        tensors = (node.output[0] for node in self._graph.nodes if node.name in node_names)
        return {self.stride_px(name): name for name in tensors if name in self._numbers}

    def _translate(self, node: NodeProto) -> None:
        graph, operator, source = self._graph, node.op_type, node.input[0]
        if operator == "Split":
            axis, start = attribute(node, "axis", 0), 0
            for name in node.output:
                stop = start + graph.shape(name)[axis]
                self._add(name, "Slice", [source], _bounds(graph, node, [(axis, start, stop, 1)]))
                start = stop
        elif operator == "Slice":
            self._slice(node)
        elif operator == "Sigmoid" and any(map(graph.gated_by_itself, graph.readers[node.output[0]])):
            pass  # its reader becomes SiLU, which trains in half the memory
        elif inner := graph.gated_by_itself(node):
            self._add(node.output[0], "SiLU", [inner], {})
        else:
            count = {"Concat": len(node.input), "Gather": 2}.get(
                operator, 2 if operator in _ARITHMETIC else 1
            )
            settings = _SETTINGS[operator](graph, node) if operator in _SETTINGS else {}
            self._add(node.output[0], operator, node.input[:count], settings)
        if operator == "Conv":
            for part, name in zip(("weight", "bias"), node.input[1:], strict=False):
                self.weights[f"{len(self.steps) - 1}.{part}"] = graph.value(name)

    def _slice(self, node: NodeProto) -> None:
        starts, stops, axes, steps = (_fixed(self._graph, node, index) for index in range(1, 5))
        cuts = list(zip(axes or range(len(starts)), starts, stops, steps or [1] * len(starts), strict=True))
        if len(cuts) == 1 and cuts[0][3] == -1 and self._graph.shape(node.input[0])[cuts[0][0]] == 3:
            order = self._constant(np.arange(3)[slice(*cuts[0][1:])])  # PyTorch cannot slice backward
            self._add(node.output[0], "Gather", [node.input[0], order], {"axis": cuts[0][0]})
        else:
            self._add(node.output[0], "Slice", node.input[:1], _bounds(self._graph, node, cuts))

    def _add(self, output: str, operator: str, inputs: Any, settings: Settings) -> None:
        reads = []
        for name in inputs:
            if isinstance(name, str) and name not in self._numbers:
                if name not in self._graph.constants:
                    raise Untrainable(f"{name!r} is not computed from the picture")
                self._numbers[name] = self._constant(self._graph.value(name))
            reads.append(self._numbers.get(name, name))
        self.steps.append(Step(operator, tuple(reads), settings))
        self._numbers[output] = len(self.steps)

    def _constant(self, values: np.ndarray) -> int:
        if sum(side > 1 for side in values.shape) > 1:
            raise Untrainable(f"it holds a table of shape {values.shape}, which suits one input size alone")
        self.steps.append(Step("Constant", (), {"values": values.tolist()}))
        return len(self.steps)


def _require_known(nodes: list[NodeProto]) -> None:
    known = {*_UNARY, *_ARITHMETIC, *_SETTINGS, "Identity", "Slice", "Split"}
    unknown = [node for node in nodes if node.domain or node.op_type not in known]
    if node := next((node for node in unknown if node.op_type in _ATTENTION), None):
        raise Untrainable(f"it has attention layers, as a transformer does ({node.op_type} at {node.name!r})")
    if unknown:
        raise Untrainable(f"training does not know its operator {unknown[0].op_type}, at {unknown[0].name!r}")
    if not nodes:
        raise Untrainable("it has no convolutions")


def _require(met: object, node: NodeProto, what: str) -> None:
    if not met:
        raise Untrainable(f"its {node.op_type} at {node.name!r} {what}")


def _fixed(graph: GraphIndex, node: NodeProto, index: int, default: Any = None) -> Any:
    """An input that is a setting, as plain numbers."""
    if index >= len(node.input) or not node.input[index]:
        return default
    _require(node.input[index] in graph.constants, node, "has settings that depend on the picture")
    return graph.value(node.input[index]).tolist()


def _bounds(graph: GraphIndex, node: NodeProto, cuts: list[tuple[int, int, int, int]]) -> Settings:
    """A cut that runs to the end is left open, so that it does so at every size."""
    shape = graph.shape(node.input[0])
    bounds: list[list[int | None]] = [[None] for _ in shape]
    for axis, start, stop, step in cuts:
        to_end = stop >= shape[axis]
        _require(
            step > 0 and (to_end or axis % len(shape) == 1 or shape[axis] <= 4), node, "crops or flips a map"
        )
        bounds[axis] = [start, None if to_end else stop, step]
    return {"bounds": bounds}


def _window(graph: GraphIndex, node: NodeProto) -> Settings:
    pads = attribute(node, "pads", [0] * 4)
    even = pads[:2] == pads[2:] and attribute(node, "auto_pad", b"NOTSET") in (b"NOTSET", b"VALID")
    _require(even, node, "pads unevenly")
    kernel = attribute(node, "kernel_shape") or list(graph.constants[node.input[1]].dims[2:])
    return {"kernel_size": kernel, "stride": attribute(node, "strides", [1, 1]), "padding": pads[:2]}


def _convolution(graph: GraphIndex, node: NodeProto) -> Settings:
    _require(graph.is_layer(node), node, "is not a 2D convolution with fixed weights")
    (outputs, inputs, *_), groups = graph.constants[node.input[1]].dims, attribute(node, "group", 1)
    return _window(graph, node) | {
        "in_channels": inputs * groups,
        "out_channels": outputs,
        "groups": groups,
        "dilation": attribute(node, "dilations", [1, 1]),
        "bias": len(node.input) > 2,
    }


def _pooling(graph: GraphIndex, node: NodeProto) -> Settings:
    return _window(graph, node) | {"ceil_mode": bool(attribute(node, "ceil_mode"))}


def _enlarging(graph: GraphIndex, node: NodeProto) -> Settings:
    before, after = (graph.shape(name)[2:] for name in (node.input[0], node.output[0]))
    _require(len(before) == 2 and all(before) and not any(np.mod(after, before)), node, "has no whole scale")
    settings: Settings = {"scale_factor": after[0] // before[0]}
    if attribute(node, "mode") == b"linear":
        aligned = attribute(node, "coordinate_transformation_mode") == b"align_corners"
        settings |= {"mode": "bilinear", "align_corners": aligned}
    return settings


# Whatever these leave unread, the comparison with the file notices.
_SETTINGS: dict[str, Callable[[GraphIndex, NodeProto], Settings]] = {
    "Conv": _convolution,
    "MaxPool": _pooling,
    "AveragePool": lambda graph, node: (
        _pooling(graph, node) | {"count_include_pad": bool(attribute(node, "count_include_pad"))}
    ),
    "Resize": _enlarging,
    "LeakyRelu": lambda graph, node: {"negative_slope": attribute(node, "alpha", 0.01)},
    "Clip": lambda graph, node: {
        "min_val": _fixed(graph, node, 1, -3e38),
        "max_val": _fixed(graph, node, 2, 3e38),
    },
    "SpaceToDepth": lambda graph, node: {"side": attribute(node, "blocksize")},
    "Transpose": lambda graph, node: {"dims": attribute(node, "perm")},
    "Concat": lambda graph, node: {"axis": attribute(node, "axis")},
    "Gather": lambda graph, node: {"axis": attribute(node, "axis", 0)},
}
