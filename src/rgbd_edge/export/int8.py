"""Placing quantize and dequantize nodes where ONNX Runtime's CPU kernels fuse them."""

from collections.abc import Collection, Mapping

import numpy as np
import onnx
from onnx import NodeProto

from rgbd_edge.calibrate.ranges import Range
from rgbd_edge.export.onnx_file import describe, spec_of
from rgbd_edge.export.wiring import Rewrite, Wiring, attribute

_MOVES_VALUES = ("MaxPool", "Resize")  # these keep their input's scale
_COMBINES_VALUES = ("Add", "Concat", "LeakyRelu")
# Without VNNI, x86 adds pairs of products in 16 bits, which full 8-bit weights would overflow.
_WEIGHT_LIMIT = 64
_DEPTHWISE_WEIGHT_LIMIT = 127  # those kernels widen first


class Layout:
    """Which nodes compute in INT8, and which tensors are stored in it.

    Attributes:
        layers: The convolutions in INT8.
        tensors: Each quantized tensor, and the tensor whose range it takes.
    """

    def __init__(self, wiring: Wiring, float_layers: Collection[str] = ()) -> None:
        self.nodes: set[str] = set()
        self.layers: list[str] = []
        self.tensors: dict[str, str] = {}
        in_float = {*spec_of(wiring.model).fp32_nodes, *float_layers}
        for node in wiring.nodes:
            if node.name in in_float:
                continue
            if node.op_type == "Conv" and all(name in wiring.constants for name in node.input[1:]):
                self.layers.append(node.name)
                self.tensors.setdefault(node.input[0], node.input[0])
            elif node.op_type not in _MOVES_VALUES + _COMBINES_VALUES or not all(
                name in self.tensors for name in _data_inputs(node)
            ):
                continue
            self.nodes.add(node.name)
            # A range that starts at 0 clips as ReLU does, so the kernel absorbs it.
            stored = (wiring.sole_reader(node.output[0], "Relu") or node).output[0]
            self.tensors[stored] = self.tensors[node.input[0]] if node.op_type in _MOVES_VALUES else stored


def quantize(
    model: onnx.ModelProto, ranges: Mapping[str, Range], float_layers: Collection[str] = ()
) -> onnx.ModelProto:
    """The INT8 form of an FP32 graph. `ranges` covers the tensors of its `Layout`."""
    wiring = Wiring(model)
    layout, graph = Layout(wiring, float_layers), Rewrite(wiring)
    restored: dict[str, str] = {}
    scales: dict[str, np.float32] = {}
    for node in wiring.nodes:
        inputs = [restored.get(name, name) for name in node.input]
        if node.name in layout.layers:
            inputs[1:] = _quantize_weights(graph, wiring, node, scales[node.input[0]])
        graph.keep(node, inputs)
        tensor = node.output[0]
        if tensor not in layout.tensors:
            continue
        pixels = _pixels_behind(graph, wiring, tensor)
        scales[tensor], zero = (pixels[1], 0) if pixels else _scale_and_zero(ranges[layout.tensors[tensor]])
        grid = [
            graph.constant(f"{tensor}/scale", scales[tensor]),
            graph.constant(f"{tensor}/zero", np.uint8(zero)),
        ]
        stored = pixels[0] if pixels else graph.add("QuantizeLinear", [tensor, *grid], f"{tensor}/int8")
        restored[tensor] = graph.add("DequantizeLinear", [stored, *grid], f"{tensor}/restored")
    return describe(graph.finish(), spec_of(model).replace(precision="int8"))


def _data_inputs(node: NodeProto) -> list[str]:
    return list(node.input[:1] if node.op_type in _MOVES_VALUES else node.input)


def _scale_and_zero(limits: Range) -> tuple[np.float32, int]:
    low, high = limits
    scale = max(high - low, 1e-6) / 255
    return np.float32(scale), round(-low / scale)


def _pixels_behind(graph: Rewrite, wiring: Wiring, tensor: str) -> tuple[str, np.float32] | None:
    """Where `tensor` is only the color input transposed and scaled, those bytes and that scale.

    Reading them as they are is exact, and spares three passes over the full-size image.
    """
    cast = wiring.sole_reader("color", "Cast")
    transpose = cast and wiring.sole_reader(cast.output[0], "Transpose")
    scaling = transpose and wiring.sole_reader(transpose.output[0], "Mul")
    if not (transpose and scaling and scaling.output[0] == tensor and scaling.input[1] in wiring.constants):
        return None
    factor = wiring.value(scaling.input[1])
    if factor.size != 1 or factor.item() <= 0:
        return None
    planes = graph.add("Transpose", ["color"], "color/planes", perm=attribute(transpose, "perm"))
    return planes, np.float32(factor.item())


def _quantize_weights(graph: Rewrite, wiring: Wiring, conv: NodeProto, input_scale: np.float32) -> list[str]:
    weights = wiring.value(conv.input[1])
    bias = wiring.value(conv.input[2]) if len(conv.input) > 2 else np.zeros(len(weights), np.float32)
    limit = _DEPTHWISE_WEIGHT_LIMIT if attribute(conv, "group") == len(weights) > 1 else _WEIGHT_LIMIT
    # A dead channel's weights are nearly 0. Its scale must still let the bias fit 32 bits.
    floor = np.maximum(np.abs(bias) / input_scale / 2**30, 1e-12)
    scale = np.maximum(np.abs(weights).max(axis=(1, 2, 3)) / limit, floor).astype(np.float32)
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
