"""Writing the quantize and dequantize nodes of a layout."""

from collections.abc import Collection, Mapping
from functools import cache

import numpy as np
import onnx
from onnx import NodeProto

from rgbd_edge.core.onnx_file import replace_metadata, spec_of
from rgbd_edge.core.spec import Target
from rgbd_edge.export.graph import GraphIndex, Rewrite, attribute
from rgbd_edge.export.precision.int8_layout import lay_out
from rgbd_edge.export.precision.ranges import Range

# Without VNNI, x86 adds pairs of products in 16 bits, which full 8-bit weights would overflow.
_CPU_WEIGHT_LIMIT = 64
_LIMIT = 127  # on TensorRT, and for depthwise CPU kernels, which cast_to_fp32 first
_LEAST_FP16_SCALE = 2.0**-20  # TensorRT refuses a scale that rounds to 0


def quantize(
    model: onnx.ModelProto, target: Target, ranges: Mapping[str, Range], float_layers: Collection[str] = ()
) -> onnx.ModelProto:
    """The INT8 form of an FP32 graph. `ranges` covers the tensors of its layout."""
    wiring = GraphIndex(model)
    layout, graph = lay_out(wiring, target, float_layers), Rewrite(wiring)

    @cache
    def restored(tensor: str, source: str) -> tuple[str, np.float32]:
        name = f"{tensor}/as/{source}"
        pixels = _pixels_behind(wiring, tensor) if target == "cpu" else None
        scale, zero = (pixels[1], np.uint8(0)) if pixels else _scale_and_zero(ranges[source], target)
        grid = [graph.constant(f"{name}/scale", scale), graph.constant(f"{name}/zero", zero)]
        if pixels:  # with the bytes transposed first, OpenVINO would run the layer in float
            image = graph.add("DequantizeLinear", ["color", *grid], f"{name}/pixels")
            return graph.add("Transpose", [image], name, perm=pixels[0]), scale
        stored = graph.add("QuantizeLinear", [tensor, *grid], f"{name}/int8")
        return graph.add("DequantizeLinear", [stored, *grid], name), scale

    for node in wiring.nodes:
        read = {
            x: restored(x, layout.reads[node.name, x]) for x in node.input if (node.name, x) in layout.reads
        }
        inputs = [read[name][0] if name in read else name for name in node.input]
        if node.name in layout.layers and target == "cpu":
            inputs[1:] = _cpu_weights(graph, wiring, node, input_scale=read[node.input[0]][1])
        elif node.name in layout.layers:
            inputs[1] = _tensorrt_weights(graph, wiring, node)
        elif node.op_type == "Conv" and read:
            # ONNX Runtime would quantize a float convolution that it finds right behind a dequantizer.
            floor = graph.constant("float/lowest", np.finfo(np.float32).min)
            inputs[0] = graph.add("Max", [inputs[0], floor], f"{node.name}/stays_float")
        graph.keep(node, inputs)
    return replace_metadata(graph.finish(), spec_of(model).replace(precision="int8", target=target))


def _scale_and_zero(limits: Range, target: Target) -> tuple[np.float32, np.integer]:
    low, high = limits
    if target == "tensorrt":
        return np.float32(max(max(-low, high) / _LIMIT, _LEAST_FP16_SCALE)), np.int8(0)
    scale = max(high - low, 1e-6) / 255
    return np.float32(scale), np.uint8(round(-low / scale))


def _pixels_behind(wiring: GraphIndex, tensor: str) -> tuple[object, np.float32] | None:
    """Where `tensor` is only the color input transposed and scaled, that order of axes and that scale.

    Reading the bytes as they are is exact, and spares three passes over the full-size image.
    """
    cast = wiring.sole_reader("color", "Cast")
    transpose = cast and wiring.sole_reader(cast.output[0], "Transpose")
    scaling = transpose and wiring.sole_reader(transpose.output[0], "Mul")
    if not (transpose and scaling and scaling.output[0] == tensor and scaling.input[1] in wiring.constants):
        return None
    factor = wiring.value(scaling.input[1])
    if factor.size != 1 or factor.item() <= 0:
        return None
    return attribute(transpose, "perm"), np.float32(factor.item())


def _cpu_weights(graph: Rewrite, wiring: GraphIndex, conv: NodeProto, input_scale: np.float32) -> list[str]:
    weights = wiring.value(conv.input[1])
    bias = wiring.value(conv.input[2]) if len(conv.input) > 2 else np.zeros(len(weights), np.float32)
    limit = _LIMIT if attribute(conv, "group") == len(weights) > 1 else _CPU_WEIGHT_LIMIT
    # A dead channel's weights are nearly 0. Its scale must still let the bias fit 32 bits.
    scale = _channel_scales(weights, limit, np.maximum(np.abs(bias) / input_scale / 2**30, 1e-12))
    parts = {
        "weight": (np.rint(weights / scale[:, None, None, None]).astype(np.int8), scale),
        "bias": (np.rint(bias / (scale * input_scale)).astype(np.int32), scale * input_scale),
    }
    names = []
    for part, (values, steps) in parts.items():
        stored = {"int": values, "scale": steps, "zero": np.zeros(len(steps), values.dtype)}
        inputs = [graph.constant(f"{conv.name}/{part}/{role}", value) for role, value in stored.items()]
        names.append(graph.add("DequantizeLinear", inputs, f"{conv.name}/{part}", axis=0))
    return names


def _tensorrt_weights(graph: Rewrite, wiring: GraphIndex, conv: NodeProto) -> str:
    """Float weights behind a pair of nodes, which every version reads. The bias stays float."""
    scale = _channel_scales(wiring.value(conv.input[1]), _LIMIT, _LEAST_FP16_SCALE)
    name = f"{conv.name}/weight"
    grid = [
        graph.constant(f"{name}/scale", scale),
        graph.constant(f"{name}/zero", np.zeros(len(scale), np.int8)),
    ]
    stored = graph.add("QuantizeLinear", [conv.input[1], *grid], f"{name}/int8", axis=0)
    return graph.add("DequantizeLinear", [stored, *grid], name, axis=0)


def _channel_scales(weights: np.ndarray, limit: int, floor: np.ndarray | float) -> np.ndarray:
    return np.maximum(np.abs(weights).max(axis=(1, 2, 3)) / limit, floor).astype(np.float32)
