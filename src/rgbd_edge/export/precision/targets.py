"""What each target can run, and the INT8 patterns that it fuses. A new target is one more record."""

import re
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from onnx import NodeProto, TensorProto

from rgbd_edge.core.spec import Target
from rgbd_edge.export.graph import GraphBuilder, GraphIndex, attribute
from rgbd_edge.export.precision.ranges import Range

_FROM_UINT8 = (TensorProto.FLOAT, TensorProto.FLOAT16)  # all that TensorRT casts it to
# Without VNNI, x86 adds pairs of products in 16 bits, which full 8-bit weights would overflow.
_CPU_WEIGHT_LIMIT = 64
_LIMIT = 127  # on TensorRT, and for depthwise CPU kernels, which widen first
_LEAST_FP16_SCALE = 2.0**-14  # FP16's least normal number. A GPU may flush a smaller scale to 0.
_MOVES_VALUES = ("MaxPool", "Resize")  # these keep their input's scale
_COMBINES_VALUES = ("Add", "Concat", "LeakyRelu")
# By the table of operators of NVIDIA's ONNX parser for TensorRT 10, and by what its builder refuses.
_UNKNOWN_TO_TENSORRT = re.compile(
    r"Bitwise\w+|\w*Sequence\w*(?<!ReverseSequence)|Optional\w*|\w+Window|AffineGrid|Bernoulli|BitShift"
    "|CenterCropPad|Col2Im|Compress|DFT|Det|MaxRoiPool|MaxUnpool|Multinomial|STFT|Unique"
)
_SIZED_BY_DATA = ("NonZero", "NonMaxSuppression")  # a CUDA graph cannot replay these
Reads = dict[tuple[str, str], str]  # for a node and an input that it reads in INT8, whose range that takes


@dataclass(frozen=True)
class TargetRules:
    """How graphs are lowered for one target."""

    has_fp16: bool  # if so, what is not INT8 is lowered that far too
    symmetric: bool  # INT8 ranges are centered on 0
    stores_outputs: bool  # an INT8 layer's output is stored in 8 bits too
    reads_pixels: bool  # the first layer takes the bytes of the color image as they are
    unsupported: Callable[[GraphIndex], list[str]]  # what it cannot run, in words
    place_quantizers: Callable[[GraphIndex, list[NodeProto], set[str]], Reads]
    scale_and_zero: Callable[[Range], tuple[np.float32, np.integer]]
    quantize_weights: Callable[[GraphBuilder, GraphIndex, NodeProto, np.float32], list[str]]


def _cpu_reads(graph: GraphIndex, body: list[NodeProto], layers: set[str]) -> Reads:
    """ONNX Runtime's integer kernels need both their inputs and their output quantized."""
    reads: Reads = {}
    stored: dict[str, str] = {}
    for node in body:
        data = node.input[:1] if node.op_type in ("Conv", *_MOVES_VALUES) else node.input
        follows = node.op_type in _MOVES_VALUES + _COMBINES_VALUES and all(name in stored for name in data)
        if node.name in layers or follows:
            reads |= {(node.name, name): stored.get(name, name) for name in data}
            # A range that starts at 0 clips as ReLU does, so the kernel absorbs it.
            output = (graph.sole_reader(node.output[0], "Relu") or node).output[0]
            stored[output] = stored[data[0]] if node.op_type in _MOVES_VALUES else output
    return reads | {(node.name, name): stored[name] for name in stored for node in graph.readers[name]}


def _cpu_grid(limits: Range) -> tuple[np.float32, np.integer]:
    low, high = limits
    scale = max(high - low, 1e-6) / 255
    return np.float32(scale), np.uint8(round(-low / scale))


def _cpu_weights(
    builder: GraphBuilder, graph: GraphIndex, conv: NodeProto, input_scale: np.float32
) -> list[str]:
    weights = graph.value(conv.input[1])
    bias = graph.value(conv.input[2]) if len(conv.input) > 2 else np.zeros(len(weights), np.float32)
    limit = _LIMIT if attribute(conv, "group") == len(weights) > 1 else _CPU_WEIGHT_LIMIT
    # A dead channel's weights are nearly 0. Its scale must still let the bias fit 32 bits.
    scale = _channel_scales(weights, limit, np.maximum(np.abs(bias) / input_scale / 2**30, 1e-12))
    parts = {
        "weight": (balanced_rounding(weights / scale[:, None, None, None]).astype(np.int8), scale),
        "bias": (np.rint(bias / (scale * input_scale)).astype(np.int32), scale * input_scale),
    }
    names = []
    for part, (values, steps) in parts.items():
        stored = {"int": values, "scale": steps, "zero": np.zeros(len(steps), values.dtype)}
        inputs = [builder.constant(f"{conv.name}/{part}/{role}", value) for role, value in stored.items()]
        names.append(builder.add("DequantizeLinear", inputs, f"{conv.name}/{part}", axis=0))
    return names


def balanced_rounding(levels: np.ndarray) -> np.ndarray:
    """Round a layer's weights so that the errors of each kernel nearly cancel (after Guo et al., 2022).

    Neighboring pixels are alike, so it is the sum of a kernel's errors that moves the output.
    """
    kernels = levels.reshape(-1, levels[0, 0].size)
    rounded = np.rint(kernels)
    excess = np.rint((rounded - kernels).sum(axis=1, keepdims=True))
    # The weights that were nearest to halfway go to their other neighbor.
    ranks = ((kernels - rounded) * np.sign(excess)).argsort(axis=1).argsort(axis=1)
    return (rounded - np.sign(excess) * (ranks < np.abs(excess))).reshape(levels.shape)


def _not_in_tensorrt(graph: GraphIndex) -> list[str]:
    faults = []
    for node in graph.nodes:
        op, types = node.op_type, {graph.types.get(name) for name in node.input}
        limits = {
            "": bool(node.domain or _UNKNOWN_TO_TENSORRT.fullmatch(op)),
            ", whose size depends on the data,": op in _SIZED_BY_DATA,
            " on uint8": TensorProto.UINT8 in types and attribute(node, "to") not in _FROM_UINT8,
            " on float64": TensorProto.DOUBLE in types,
            " with antialiasing": op == "Resize" and attribute(node, "antialias"),
            " with a reduction": op == "ScatterND" and attribute(node, "reduction", b"none") != b"none",
            " with dilation": op == "MaxPool" and max(attribute(node, "dilations", [1])) > 1,
            " in 3D": op == "GridSample" and len(graph.shape(node.input[0])) > 4,
        }
        faults += [f"{op}{how} at {node.name}" for how, broken in limits.items() if broken][:1]
    return faults


def _tensorrt_reads(graph: GraphIndex, body: list[NodeProto], layers: set[str]) -> Reads:
    """TensorRT wants inputs quantized and outputs bare; it moves each quantizer up into the layer before."""
    reads = {(node.name, node.input[0]): node.input[0] for node in body if node.name in layers}
    branches = {
        (graph.sole_reader(node.output[0], "Relu") or node).output[0] for node in body if node.name in layers
    }
    for node in body:
        # The convolution's branch stays bare, so that the sum fuses into it.
        bare = [name for name in node.input if name in branches and graph.sole_reader(name, "Add")]
        if bare and all(name in graph.producer for name in node.input):
            reads |= {(node.name, name): name for name in node.input if name != bare[0]}
    # A quantizer moves up through a concatenation for free only if all readers of its parts share the scale.
    quantized = set(reads.values())
    joins = [node for node in body if node.op_type == "Concat" and node.output[0] in quantized]
    whole = {part: node.output[0] for node in joins for part in node.input}
    return {key: whole.get(source, source) for key, source in reads.items()}


def _tensorrt_grid(limits: Range) -> tuple[np.float32, np.integer]:
    return np.float32(max(max(-limits[0], limits[1]) / _LIMIT, _LEAST_FP16_SCALE)), np.int8(0)


def _tensorrt_weights(
    builder: GraphBuilder, graph: GraphIndex, conv: NodeProto, input_scale: np.float32
) -> list[str]:
    """Float weights behind a pair of nodes, which every version reads. The bias stays float."""
    scale = _channel_scales(graph.value(conv.input[1]), _LIMIT, _LEAST_FP16_SCALE)
    name = f"{conv.name}/weight"
    grid = [
        builder.constant(f"{name}/scale", scale),
        builder.constant(f"{name}/zero", np.zeros(len(scale), np.int8)),
    ]
    stored = builder.add("QuantizeLinear", [conv.input[1], *grid], f"{name}/int8", axis=0)
    return [builder.add("DequantizeLinear", [stored, *grid], name, axis=0), *conv.input[2:]]


def _channel_scales(weights: np.ndarray, limit: int, floor: np.ndarray | float) -> np.ndarray:
    return np.maximum(np.abs(weights).max(axis=(1, 2, 3)) / limit, floor).astype(np.float32)


TARGETS: dict[Target, TargetRules] = {
    "cpu": TargetRules(
        has_fp16=False,
        symmetric=False,
        stores_outputs=True,
        reads_pixels=True,
        unsupported=lambda graph: [],  # what ONNX Runtime cannot run has failed before
        place_quantizers=_cpu_reads,
        scale_and_zero=_cpu_grid,
        quantize_weights=_cpu_weights,
    ),
    "tensorrt": TargetRules(
        has_fp16=True,
        symmetric=True,
        stores_outputs=False,
        reads_pixels=False,
        unsupported=_not_in_tensorrt,
        place_quantizers=_tensorrt_reads,
        scale_and_zero=_tensorrt_grid,
        quantize_weights=_tensorrt_weights,
    ),
}
