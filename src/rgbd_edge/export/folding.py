"""Rewrites that keep what a graph computes: folding its constants, and its linear 1x1 convolutions."""

import math
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import onnx
from onnx import NodeProto, TensorProto

from rgbd_edge.core.errors import ModelError
from rgbd_edge.core.onnx_file import OPSET, cast_to_fp32, read_onnx
from rgbd_edge.core.onnx_session import open_session
from rgbd_edge.export.graph import GraphBuilder, GraphIndex, attribute

_MOVES = (
    "Concat",
    "Flatten",
    "Gather",
    "Identity",
    "Reshape",
    "Slice",
    "Split",
    "Squeeze",
    "Transpose",
    "Unsqueeze",
)


def plain_graph(original: onnx.ModelProto, path: Path, input_shape: tuple[int, ...]) -> onnx.ModelProto:
    """Another exporter's graph as ours are: FP32, our opset, one shape, folded constants and named nodes."""
    model = onnx.ModelProto()
    model.CopyFrom(original)
    cast_to_fp32(model)
    for side, length in zip(model.graph.input[0].type.tensor_type.shape.dim, input_shape, strict=True):
        side.dim_value = length
    model = at_our_opset(fold_constants(model, path), path)
    return fold_constants(model, path)  # converting adds Constant nodes


def at_our_opset(model: onnx.ModelProto, path: Path) -> onnx.ModelProto:
    try:
        return onnx.version_converter.convert_version(model, OPSET)
    except (RuntimeError, onnx.version_converter.ConvertError) as error:
        raise ModelError(f"{path} cannot be converted to opset {OPSET}. Export it with opset=17.") from error


def fold_constants(model: onnx.ModelProto, path: Path = Path("the graph")) -> onnx.ModelProto:
    """ONNX Runtime's basic level uses standard operators only, and needs neither torch nor onnxscript."""
    with TemporaryDirectory() as folder:
        open_session(model.SerializeToString(), path, basic=True, save_to=(file := Path(folder, "a.onnx")))
        folded = read_onnx(file)
    standard = [one for one in folded.opset_import if not one.domain]
    del folded.opset_import[:]
    folded.opset_import.extend(standard)
    names = set()
    for index, node in enumerate(folded.graph.node):
        if not node.name or node.name in names:
            node.name = f"{node.op_type}#{index}"
        names.add(node.name)
    return folded


def cast_color_first(model: onnx.ModelProto) -> onnx.ModelProto:
    """TensorRT only casts uint8. Where the bytes are moved about before their cast, it goes ahead of that."""
    graph = GraphIndex(model)
    readers = [x for x in graph.nodes if any(graph.types.get(name) == TensorProto.UINT8 for name in x.input)]
    moves = [node for node in readers if attribute(node, "to") != TensorProto.FLOAT]
    reached = graph.downstream(["color"])
    if not moves or not all(node.op_type in _MOVES and node.name in reached for node in moves):
        return model
    builder = GraphBuilder(graph)
    floats = builder.add("Cast", ["color"], "color/float", to=TensorProto.FLOAT)
    for node in graph.nodes:
        builder.keep(node, [floats if name == "color" else name for name in node.input])
    return builder.finish()


def replace_boolean_equal(model: onnx.ModelProto) -> None:
    """TensorRT 10.3 has no Equal on booleans, which is what "//" on integers traces to. Works in place."""
    graph = GraphIndex(model)
    for position, node in reversed(list(enumerate(graph.nodes))):
        if node.op_type == "Equal" and graph.types.get(node.input[0]) == TensorProto.BOOL:
            differs = f"{node.output[0]}/differs"
            either = onnx.helper.make_node("Xor", node.input, [differs], f"{node.name}/differs")
            node.op_type, node.input[:] = "Not", [differs]
            model.graph.node.insert(position, either)


def fold_linear_layers(model: onnx.ModelProto) -> onnx.ModelProto:
    """The same function in fewer multiplications, or `model` itself. The neighbors keep their names."""
    while True:
        graph = GraphIndex(model)
        mixes = (node for node in graph.nodes if _only_mixes_channels(graph, node))
        folds = (
            fold(graph, mix) for mix in mixes for fold in (_into_readers, _into_product, _into_producers)
        )
        folded = next((one for one in folds if one is not None), None)
        if folded is None:
            return model
        model = folded


def _into_readers(graph: GraphIndex, mix: NodeProto) -> onnx.ModelProto | None:
    """Each reader takes the mix's input instead."""
    readers = graph.readers[mix.output[0]]
    if mix.output[0] in graph.outputs or not readers or not all(is_dense(graph, one) for one in readers):
        return None
    matrix, offset = _matrix_and_bias(graph, mix)
    # A reader pads with zeros. Moved ahead of the mix, they would stand for its bias.
    if offset.any() and any(map(_pads, readers)):
        return None
    outputs, inputs = matrix.shape
    work = sum(_size(graph, one) / math.prod(attribute(one, "strides", ())) for one in readers)
    if work * inputs / outputs >= work + matrix.size:
        return None
    builder = GraphBuilder(graph)
    for node in graph.nodes:
        if mix.output[0] in node.input:
            weights, bias = weights_and_bias(graph, node)
            merged = np.einsum("omyx,mi->oiyx", weights, matrix, optimize=True)
            keep_layer(builder, node, mix.input[0], merged, bias + weights.sum(axis=(2, 3)) @ offset)
        else:
            builder.keep(node)
    return builder.finish()


def _into_product(graph: GraphIndex, mix: NodeProto) -> onnx.ModelProto | None:
    """The same for a reader that is written as a matrix product on channels last, as YOLOv2's layer 27 is."""
    turn = graph.sole_reader(mix.output[0], "Transpose")
    product = turn and graph.sole_reader(turn.output[0], "MatMul")
    if not (turn and product and product.input[1] in graph.constants) or attribute(turn, "perm", ())[-1:] != [
        1
    ]:
        return None
    matrix, offset = _matrix_and_bias(graph, mix)
    weights = graph.value(product.input[1])
    if offset.any() or weights.ndim != 2 or matrix.shape[1] * weights.shape[1] >= weights.size + matrix.size:
        return None
    builder = GraphBuilder(graph)
    merged = builder.constant(f"{product.name}/folded/weight", (matrix.T @ weights).astype(np.float32))
    inputs = {turn.output[0]: mix.input[:1], product.output[0]: [turn.output[0], merged]}
    for node in graph.nodes:
        builder.keep(node, inputs.get(node.output[0]))
    return builder.finish()


def _into_producers(graph: GraphIndex, mix: NodeProto) -> onnx.ModelProto | None:
    """Each convolution that is stacked into the mix gives its share of the result, and the shares add up."""
    source = graph.producer.get(mix.input[0])
    stacked = source is not None and source.op_type == "Concat" and attribute(source, "axis") in (1, -3)
    parts = list(source.input) if source is not None and stacked else [mix.input[0]]
    if not all(
        name in graph.producer and graph.sole_reader(name, "Conv", "Concat")
        for name in (*parts, mix.input[0])
    ):
        return None
    producers = [graph.producer[name] for name in parts]
    if not all(is_dense(graph, one) for one in producers):
        return None
    matrix, offset = _matrix_and_bias(graph, mix)
    widths = [graph.constants[one.input[1]].dims[0] for one in producers]
    sizes = [_size(graph, one) for one in producers]
    if len(matrix) * np.divide(sizes, widths).sum() >= sum(sizes) + matrix.size:
        return None
    builder, total = GraphBuilder(graph), ""
    for node in graph.nodes:
        if node is not mix:
            if not set(node.output) & {*parts, mix.input[0]}:
                builder.keep(node)
            continue
        for one, share in zip(producers, np.split(matrix, np.cumsum(widths)[:-1], axis=1), strict=True):
            weights, bias = weights_and_bias(graph, one)
            merged = np.tensordot(share, weights, 1)
            last = keep_layer(builder, one, one.input[0], merged, share @ bias + (0 if total else offset))
            if total:
                name = f"{one.output[0]}/sum"
                last = builder.keep(onnx.helper.make_node("Add", [total, one.output[0]], [name], name))
            total = last.output[0]
        last.output[0] = mix.output[0]
    return builder.finish()


def keep_layer(
    builder: GraphBuilder, conv: NodeProto, source: str, weights: np.ndarray, bias: np.ndarray
) -> NodeProto:
    """The constants get new names, as other layers may share the old ones."""
    parts = {"weight": weights, "bias": bias}
    names = [builder.constant(f"{conv.name}/folded/{k}", v.astype(np.float32)) for k, v in parts.items()]
    return builder.keep(conv, [source, *names])


def is_dense(graph: GraphIndex, node: NodeProto) -> bool:
    return graph.is_layer(node) and attribute(node, "group", 1) == 1


def _only_mixes_channels(graph: GraphIndex, node: NodeProto) -> bool:
    if not is_dense(graph, node) or _pads(node):
        return False
    return all(
        side == 1 for side in (*graph.constants[node.input[1]].dims[2:], *attribute(node, "strides", ()))
    )


def _pads(conv: NodeProto) -> bool:
    return any(attribute(conv, "pads", ())) or attribute(conv, "auto_pad") in (b"SAME_UPPER", b"SAME_LOWER")


def _size(graph: GraphIndex, conv: NodeProto) -> int:
    """Its multiplications for one pixel of output."""
    return math.prod(graph.constants[conv.input[1]].dims)


def weights_and_bias(graph: GraphIndex, conv: NodeProto) -> tuple[np.ndarray, np.ndarray]:
    """In float64, so that the product is rounded once."""
    weights = graph.value(conv.input[1]).astype(np.float64)
    bias = graph.value(conv.input[2]) if len(conv.input) > 2 else np.zeros(len(weights))
    return weights, bias.astype(np.float64)


def _matrix_and_bias(graph: GraphIndex, mix: NodeProto) -> tuple[np.ndarray, np.ndarray]:
    weights, bias = weights_and_bias(graph, mix)
    return weights[:, :, 0, 0], bias
