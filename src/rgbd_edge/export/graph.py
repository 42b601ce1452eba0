"""Who produces and who reads each tensor of a graph, and the means to rewrite it."""

import math
from collections import defaultdict
from collections.abc import Iterable, Sequence
from functools import cached_property
from itertools import permutations
from typing import Any

import numpy as np
import onnx
from onnx import NodeProto, ValueInfoProto, numpy_helper


class GraphIndex:
    """A view of `model`, which it never changes. Nodes are in an order that can be run."""

    def __init__(self, model: onnx.ModelProto) -> None:
        self.model = model
        self.nodes = list(model.graph.node)
        self.constants = {tensor.name: tensor for tensor in model.graph.initializer}
        self.outputs = {output.name for output in model.graph.output}
        self.producer = {name: node for node in self.nodes for name in node.output}
        self.readers: dict[str, list[NodeProto]] = defaultdict(list)
        for node in self.nodes:
            for name in node.input:
                self.readers[name].append(node)

    def value(self, name: str) -> np.ndarray:
        return numpy_helper.to_array(self.constants[name])

    @cached_property
    def _inferred(self) -> dict[str, onnx.TypeProto.Tensor]:
        graph = onnx.shape_inference.infer_shapes(self.model).graph
        return {info.name: info.type.tensor_type for info in (*graph.input, *graph.value_info, *graph.output)}

    @cached_property
    def types(self) -> dict[str, int]:
        """The element type of each tensor, as TensorProto numbers them."""
        inferred = {name: tensor.elem_type for name, tensor in self._inferred.items()}
        return inferred | {name: tensor.data_type for name, tensor in self.constants.items()}

    def shape(self, name: str) -> tuple[int, ...]:
        """0 stands for a side that is not fixed, and () for a shape that is unknown."""
        return (
            tuple(side.dim_value for side in self._inferred[name].shape.dim) if name in self._inferred else ()
        )

    def is_layer(self, node: NodeProto) -> bool:
        """Whether it is a 2D convolution with fixed weights."""
        fixed = node.op_type == "Conv" and all(name in self.constants for name in node.input[1:])
        return fixed and len(self.constants[node.input[1]].dims) == 4

    def multiplications(self) -> dict[str, int]:
        """The work of each layer."""
        return {
            node.name: math.prod(self.constants[node.input[1]].dims)
            * math.prod(side or 1 for side in self.shape(node.output[0])[2:])
            for node in filter(self.is_layer, self.nodes)
        }

    def sole_reader(self, tensor: str, *op_types: str) -> NodeProto | None:
        """The only node that reads `tensor`, if it is of one of these types."""
        readers = self.readers[tensor]
        alone = len(readers) == 1 and tensor not in self.outputs
        return readers[0] if alone and readers[0].op_type in op_types else None

    def gated_by_itself(self, node: NodeProto) -> str | None:
        """x, if the node is the product in SiLU, which is x * sigmoid(x)."""
        for own, other in permutations(node.input) if node.op_type == "Mul" else ():
            gate = self.producer.get(other)
            if gate and gate.op_type == "Sigmoid" and gate.input[0] == own and self.sole_reader(other, "Mul"):
                return own
        return None

    def downstream(self, tensors: Iterable[str]) -> set[str]:
        """The names of the nodes that depend on any of `tensors`."""
        reached, names = set(tensors), set()
        for node in self.nodes:
            if reached.intersection(node.input):
                reached.update(node.output)
                names.add(node.name)
        return names

    def upstream(self, tensors: Iterable[str]) -> set[str]:
        """The names of the nodes that any of `tensors` depends on."""
        return {node.name for node in _needed(self.nodes, tensors)}


class GraphBuilder:
    """A new graph, built node by node beside an old one. What no output needs is dropped at the end."""

    def __init__(self, old: GraphIndex) -> None:
        self._old = old.model
        self._nodes: list[NodeProto] = []
        self._constants = dict(old.constants)

    def constant(self, name: str, value: np.ndarray | np.generic) -> str:
        self._constants[name] = numpy_helper.from_array(np.asarray(value), name)
        return name

    def add(self, op_type: str, inputs: list[str], output: str, **attributes: object) -> str:
        self._nodes.append(onnx.helper.make_node(op_type, inputs, [output], output, **attributes))  # type: ignore[arg-type]
        return output

    def add_text(self, nodes: str, **constants: np.ndarray | np.generic) -> None:
        """Add nodes in ONNX's own text syntax, and the constants that they read."""
        for name, value in constants.items():
            self.constant(name, value)
        for node in onnx.parser.parse_graph(f"nodes () => () {{ {nodes} }}").node:
            self.keep(node).name = node.output[0]

    def keep(self, node: NodeProto, inputs: Iterable[str] | None = None) -> NodeProto:
        """Copy an old node, with other inputs if given. The copy may still be changed."""
        copy = NodeProto()
        copy.CopyFrom(node)
        if inputs is not None:
            copy.input[:] = inputs
        self._nodes.append(copy)
        return copy

    def finish(
        self, inputs: Sequence[ValueInfoProto] = (), outputs: Sequence[ValueInfoProto] = ()
    ) -> onnx.ModelProto:
        """The inputs and outputs are the old graph's, unless given."""
        old = self._old
        inputs, outputs = inputs or old.graph.input, outputs or old.graph.output
        results = {output.name for output in outputs}
        nodes = _needed(self._nodes, results)
        read = {name for node in nodes for name in node.input} | results
        constants = [tensor for name, tensor in self._constants.items() if name in read]
        graph = onnx.helper.make_graph(nodes, old.graph.name, inputs, outputs, constants)
        return onnx.helper.make_model(graph, opset_imports=old.opset_import, ir_version=old.ir_version)


def int64s(*values: int) -> np.ndarray:
    """Shapes, axes and bounds, as operators take them."""
    return np.array(values, np.int64)


def attribute(node: NodeProto, name: str, default: object = None) -> Any:
    return next((onnx.helper.get_attribute_value(one) for one in node.attribute if one.name == name), default)


def _needed(nodes: list[NodeProto], tensors: Iterable[str]) -> list[NodeProto]:
    wanted, needed = set(tensors), []
    for node in reversed(nodes):
        if wanted.intersection(node.output):
            wanted.update(filter(None, node.input))
            needed.append(node)
    return needed[::-1]


def decoding_nodes(graph: GraphIndex) -> tuple[str, ...]:
    """What comes after all layers, and what is done to depth before any.

    In FP16, a corner at 1,024 px or more would move in whole pixels, and 2 m in steps of 2 mm.
    """
    products = (node for node in graph.nodes if node.op_type in ("Conv", "ConvTranspose", "MatMul", "Gemm"))
    layers = [node for node in products if not _averages_bins(graph, node)]
    results = [node.output[0] for node in layers]
    encoding = graph.downstream(["depth"]) - graph.downstream(results) - {node.name for node in layers}
    body = graph.upstream(results) - encoding
    return tuple(node.name for node in graph.nodes if node.name not in body)


def _averages_bins(graph: GraphIndex, node: NodeProto) -> bool:
    """YOLO turns each side's distribution into a distance by a layer with weights 0, 1, 2 and so on."""
    if node.input[1] not in graph.constants:
        return False
    weights = graph.value(node.input[1]).ravel()
    return np.array_equal(weights, np.arange(weights.size))
