"""Merging a linear 1x1 convolution, such as the fuse layer, into its neighbors where that saves work."""

import math
from collections.abc import Sequence
from typing import cast

import numpy as np
import onnx
from onnx import NodeProto

from rgbd_edge.export.graph import GraphIndex, Rewrite, attribute


def fold_linear_layers(model: onnx.ModelProto) -> onnx.ModelProto:
    """The same function in fewer multiplications, or `model` itself. The neighbors keep their names."""
    while True:
        wiring = GraphIndex(model)
        mixes = (node for node in wiring.nodes if _only_mixes_channels(wiring, node))
        folds = (
            fold(wiring, mix) for mix in mixes for fold in (_into_readers, _into_product, _into_producers)
        )
        folded = next((one for one in folds if one is not None), None)
        if folded is None:
            return model
        model = folded


def _into_readers(wiring: GraphIndex, mix: NodeProto) -> onnx.ModelProto | None:
    """Each reader takes the mix's input instead."""
    readers = wiring.readers[mix.output[0]]
    if mix.output[0] in wiring.outputs or not readers or not all(_is_dense(wiring, one) for one in readers):
        return None
    matrix, offset = _matrix_and_bias(wiring, mix)
    # A reader pads with zeros. Moved ahead of the mix, they would stand for its bias.
    if offset.any() and any(map(_pads, readers)):
        return None
    outputs, inputs = matrix.shape
    work = sum(_size(wiring, one) / math.prod(_integers(one, "strides")) for one in readers)
    if work * inputs / outputs >= work + matrix.size:
        return None
    graph = Rewrite(wiring)
    for node in wiring.nodes:
        if mix.output[0] in node.input:
            weights, bias = _weights_and_bias(wiring, node)
            merged = np.einsum("omyx,mi->oiyx", weights, matrix, optimize=True)
            _keep(graph, node, mix.input[0], merged, bias + weights.sum(axis=(2, 3)) @ offset)
        else:
            graph.keep(node)
    return graph.finish()


def _into_product(wiring: GraphIndex, mix: NodeProto) -> onnx.ModelProto | None:
    """The same for a reader that is written as a matrix product on channels last, as YOLOv2's layer 27 is."""
    turn = wiring.sole_reader(mix.output[0], "Transpose")
    product = turn and wiring.sole_reader(turn.output[0], "MatMul")
    if not (turn and product and product.input[1] in wiring.constants) or _integers(turn, "perm")[-1:] != [1]:
        return None
    matrix, offset = _matrix_and_bias(wiring, mix)
    weights = wiring.value(product.input[1])
    if offset.any() or weights.ndim != 2 or matrix.shape[1] * weights.shape[1] >= weights.size + matrix.size:
        return None
    graph = Rewrite(wiring)
    merged = graph.constant(f"{product.name}/folded/weight", (matrix.T @ weights).astype(np.float32))
    inputs = {turn.output[0]: mix.input[:1], product.output[0]: [turn.output[0], merged]}
    for node in wiring.nodes:
        graph.keep(node, inputs.get(node.output[0]))
    return graph.finish()


def _into_producers(wiring: GraphIndex, mix: NodeProto) -> onnx.ModelProto | None:
    """Each convolution that is stacked into the mix gives its share of the result, and the shares add up."""
    source = wiring.producer.get(mix.input[0])
    stacked = source is not None and source.op_type == "Concat" and attribute(source, "axis") in (1, -3)
    parts = list(source.input) if source is not None and stacked else [mix.input[0]]
    if not all(
        name in wiring.producer and wiring.sole_reader(name, "Conv", "Concat")
        for name in (*parts, mix.input[0])
    ):
        return None
    producers = [wiring.producer[name] for name in parts]
    if not all(_is_dense(wiring, one) for one in producers):
        return None
    matrix, offset = _matrix_and_bias(wiring, mix)
    widths = [wiring.constants[one.input[1]].dims[0] for one in producers]
    sizes = [_size(wiring, one) for one in producers]
    if len(matrix) * np.divide(sizes, widths).sum() >= sum(sizes) + matrix.size:
        return None
    graph, total = Rewrite(wiring), ""
    for node in wiring.nodes:
        if node is not mix:
            if not set(node.output) & {*parts, mix.input[0]}:
                graph.keep(node)
            continue
        for one, share in zip(producers, np.split(matrix, np.cumsum(widths)[:-1], axis=1), strict=True):
            weights, bias = _weights_and_bias(wiring, one)
            merged = np.tensordot(share, weights, 1)
            last = _keep(graph, one, one.input[0], merged, share @ bias + (0 if total else offset))
            if total:
                name = f"{one.output[0]}/sum"
                last = graph.keep(onnx.helper.make_node("Add", [total, one.output[0]], [name], name))
            total = last.output[0]
        last.output[0] = mix.output[0]
    return graph.finish()


def _keep(graph: Rewrite, conv: NodeProto, source: str, weights: np.ndarray, bias: np.ndarray) -> NodeProto:
    """The constants get new names, as other layers may share the old ones."""
    parts = {"weight": weights, "bias": bias}
    names = [graph.constant(f"{conv.name}/folded/{k}", v.astype(np.float32)) for k, v in parts.items()]
    return graph.keep(conv, [source, *names])


def _is_dense(wiring: GraphIndex, node: NodeProto) -> bool:
    return wiring.is_layer(node) and attribute(node, "group", 1) == 1


def _only_mixes_channels(wiring: GraphIndex, node: NodeProto) -> bool:
    if not _is_dense(wiring, node) or _pads(node):
        return False
    return all(side == 1 for side in (*wiring.constants[node.input[1]].dims[2:], *_integers(node, "strides")))


def _pads(conv: NodeProto) -> bool:
    return any(_integers(conv, "pads")) or attribute(conv, "auto_pad") in (b"SAME_UPPER", b"SAME_LOWER")


def _integers(node: NodeProto, name: str) -> Sequence[int]:
    return cast(Sequence[int], attribute(node, name, ()))


def _size(wiring: GraphIndex, conv: NodeProto) -> int:
    """Its multiplications for one pixel of output."""
    return math.prod(wiring.constants[conv.input[1]].dims)


def _weights_and_bias(wiring: GraphIndex, conv: NodeProto) -> tuple[np.ndarray, np.ndarray]:
    """In float64, so that the product is rounded once."""
    weights = wiring.value(conv.input[1]).astype(np.float64)
    bias = wiring.value(conv.input[2]) if len(conv.input) > 2 else np.zeros(len(weights))
    return weights, bias.astype(np.float64)


def _matrix_and_bias(wiring: GraphIndex, mix: NodeProto) -> tuple[np.ndarray, np.ndarray]:
    weights, bias = _weights_and_bias(wiring, mix)
    return weights[:, :, 0, 0], bias
