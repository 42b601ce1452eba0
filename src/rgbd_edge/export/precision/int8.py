"""Which tensors of a graph are stored in INT8, and the quantize and dequantize nodes that say so."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass
from functools import cache

import numpy as np
import onnx

from rgbd_edge.core.onnx_file import replace_metadata, spec_of
from rgbd_edge.core.spec import Target
from rgbd_edge.export.graph import GraphBuilder, GraphIndex, attribute
from rgbd_edge.export.precision.ranges import Range
from rgbd_edge.export.precision.targets import TARGETS, Reads


@dataclass(frozen=True)
class Layout:
    """The convolutions that run in INT8, and all that is read in INT8."""

    layers: list[str]
    reads: Reads

    @property
    def tensors(self) -> list[str]:
        """All whose range this layout needs, or would with some layers left in float."""
        return sorted({tensor for _, tensor in self.reads} | set(self.reads.values()))


def lay_out(graph: GraphIndex, target: Target, float_layers: Collection[str] = ()) -> Layout:
    in_float = set(spec_of(graph.model).fp32_nodes)
    if TARGETS[target].stores_outputs:
        in_float |= _predictors(graph, in_float)
    body = [node for node in graph.nodes if node.name not in in_float and node.name not in float_layers]
    layers = [node.name for node in body if graph.is_layer(node)]
    return Layout(layers, TARGETS[target].place_quantizers(graph, body, set(layers)))


def _predictors(graph: GraphIndex, decoding: Collection[str]) -> set[str]:
    """The last layers of a head, whose bare outputs are logits and offsets.

    The few logits that matter lie far above all the others, where a range for 8 bits would clip them.
    """
    layers = [node for node in graph.nodes if graph.is_layer(node) and node.name not in decoding]
    before, after = graph.upstream(x.input[0] for x in layers), graph.downstream(x.output[0] for x in layers)
    last = (node for node in layers if node.name in after and node.name not in before)
    return {node.name for node in last if not graph.sole_reader(node.output[0], "Relu", "LeakyRelu")}


def quantize(
    model: onnx.ModelProto, target: Target, ranges: Mapping[str, Range], float_layers: Collection[str] = ()
) -> onnx.ModelProto:
    """The INT8 form of an FP32 graph. `ranges` covers the tensors of its layout."""
    graph, rules = GraphIndex(model), TARGETS[target]
    layout, builder = lay_out(graph, target, float_layers), GraphBuilder(graph)

    @cache
    def restored(tensor: str, source: str) -> tuple[str, np.float32]:
        name = f"{tensor}/as/{source}"
        pixels = _pixels_behind(graph, tensor) if rules.reads_pixels else None
        scale, zero = (pixels[1], np.uint8(0)) if pixels else rules.scale_and_zero(ranges[source])
        grid = [builder.constant(f"{name}/scale", scale), builder.constant(f"{name}/zero", zero)]
        if pixels:  # with the bytes transposed first, OpenVINO would run the layer in float
            image = builder.add("DequantizeLinear", ["color", *grid], f"{name}/pixels")
            return builder.add("Transpose", [image], name, perm=pixels[0]), scale
        stored = builder.add("QuantizeLinear", [tensor, *grid], f"{name}/int8")
        return builder.add("DequantizeLinear", [stored, *grid], name), scale

    for node in graph.nodes:
        read = {
            x: restored(x, layout.reads[node.name, x]) for x in node.input if (node.name, x) in layout.reads
        }
        inputs = [read[name][0] if name in read else name for name in node.input]
        if node.name in layout.layers:
            inputs[1:] = rules.quantize_weights(builder, graph, node, read[node.input[0]][1])
        elif node.op_type == "Conv" and read:
            # ONNX Runtime would quantize a float convolution that it finds right behind a dequantizer.
            floor = builder.constant("float/lowest", np.finfo(np.float32).min)
            inputs[0] = builder.add("Max", [inputs[0], floor], f"{node.name}/stays_float")
        builder.keep(node, inputs)
    return replace_metadata(builder.finish(), spec_of(model).replace(precision="int8", target=target))


def _pixels_behind(graph: GraphIndex, tensor: str) -> tuple[object, np.float32] | None:
    """Where `tensor` is only the color input transposed and scaled, that order of axes and that scale.

    Reading the bytes as they are is exact, and spares three passes over the full-size image.
    """
    cast = graph.sole_reader("color", "Cast")
    transpose = cast and graph.sole_reader(cast.output[0], "Transpose")
    scaling = transpose and graph.sole_reader(transpose.output[0], "Mul")
    if not (transpose and scaling and scaling.output[0] == tensor and scaling.input[1] in graph.constants):
        return None
    factor = graph.value(scaling.input[1])
    if factor.size != 1 or factor.item() <= 0:
        return None
    return attribute(transpose, "perm"), np.float32(factor.item())
