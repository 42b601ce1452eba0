"""Mixed FP16 graphs, and the means to see on a CPU what FP16 does to them."""

from collections.abc import Collection, Iterable
from functools import cache

import numpy as np
import onnx
from onnx import TensorProto

from rgbd_edge.core.backend import Tensors
from rgbd_edge.core.onnx_file import cast_to_fp32, replace_metadata, spec_of
from rgbd_edge.export.folding import replace_boolean_equal
from rgbd_edge.export.graph import GraphBuilder, GraphIndex, attribute
from rgbd_edge.export.precision.ranges import activations, collect_extremes

FLOAT, HALF = TensorProto.FLOAT, TensorProto.FLOAT16
_LARGEST = float(np.finfo(np.float16).max)
_HEADROOM = 4  # for frames that excite a layer more than any sample did
_TINY_WEIGHTS = 2.0**-11  # a layer whose largest weight is under this would be mostly subnormal
_ALWAYS_FLOAT = ("Constant", "ConstantOfShape", "Range")
_EXACT = ("Relu", "MaxPool", "Concat", "Transpose", "Reshape", "Slice", "Split", "Identity")


def unsafe_nodes(model: onnx.ModelProto, samples: Iterable[Tensors]) -> set[str]:
    """The nodes of an FP32 graph that touch values outside FP16's range, on these inputs."""
    graph = GraphIndex(model)
    fixed = set(spec_of(model).fp32_nodes)
    body = [node for node in graph.nodes if node.name not in fixed]
    floats = {name for node in body for name in (*node.input, *node.output) if graph.types.get(name) == FLOAT}
    extremes = collect_extremes(activations(model, sorted(floats & graph.producer.keys())), samples)
    peaks = {name: max(-low, high) * _HEADROOM for name, (low, high) in extremes.items()}
    peaks |= {
        name: float(np.abs(graph.value(name)).max(initial=0)) for name in floats & graph.constants.keys()
    }
    return {
        node.name
        for node in body
        if any(peaks.get(name, 0) > _LARGEST for name in (*node.input, *node.output))
        or (graph.is_layer(node) and 0 < peaks[node.input[1]] < _TINY_WEIGHTS)
    }


def to_fp16(model: onnx.ModelProto, fp32_nodes: Collection[str] = ()) -> onnx.ModelProto:
    """All float work in FP16 but `fp32_nodes` and those of the spec. Inputs and outputs keep their types."""
    graph, spec = GraphIndex(model), spec_of(model)
    builder, kept = GraphBuilder(graph), {*spec.fp32_nodes, *fp32_nodes}
    kept |= {
        node.name for node in graph.nodes if node.op_type in _ALWAYS_FLOAT or graph.outputs & {*node.output}
    }
    halves: set[str] = set()

    @cache
    def typed(name: str, wanted: int) -> str:
        if graph.types.get(name) != FLOAT or (name in halves) == (wanted == HALF):
            return name
        if name in graph.constants:
            return builder.constant(f"{name}/fp16", graph.value(name).astype(np.float16))
        return builder.add("Cast", [name], f"{name}/{'fp16' if wanted == HALF else 'fp32'}", to=wanted)

    for node in graph.nodes:
        half = node.name not in kept
        # Resize's scales are FP32 by definition.
        wanted = [
            HALF if half and (node.op_type != "Resize" or not n) else FLOAT for n in range(len(node.input))
        ]
        copy = builder.keep(node, list(map(typed, node.input, wanted)))
        if half:
            halves.update(name for name in node.output if graph.types.get(name) == FLOAT)
            if node.op_type == "Cast" and attribute(node, "to") == FLOAT:
                next(one for one in copy.attribute if one.name == "to").i = HALF
    precision = "int8" if spec.precision == "int8" else "fp16"
    names = tuple(node.name for node in graph.nodes if node.name in kept)
    replace_boolean_equal(lowered := builder.finish())  # earlier exports of several classes have it
    return replace_metadata(lowered, spec.replace(precision=precision, target="tensorrt", fp32_nodes=names))


def emulated(model: onnx.ModelProto) -> onnx.ModelProto:
    """An FP32 graph that rounds wherever `model` stores FP16.

    ONNX Runtime's CPU provider runs FP16 graphs in FP32 and drops pairs of casts, so the rounding is done by
    arithmetic: Veltkamp's split keeps the 11 leading bits. Overflow is left to `unsafe_nodes`.
    """
    graph = GraphIndex(model)
    builder = GraphBuilder(graph)
    splitter = builder.constant("fp16/splitter", np.float32(2**13 + 1))
    for node in graph.nodes:
        copy = builder.keep(node)
        for index, name in enumerate(node.output):
            if graph.types.get(name) == HALF and node.op_type not in _EXACT:
                copy.output[index] = exact = f"{name}/exact"
                copy.name = f"{node.name}/exact"
                spread = builder.add("Mul", [exact, splitter], f"{name}/spread")
                builder.add("Sub", [spread, builder.add("Sub", [spread, exact], f"{name}/tail")], name)
    cast_to_fp32(rounding := builder.finish())
    return replace_metadata(rounding, spec_of(model))
