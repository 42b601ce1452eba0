"""Where quantize and dequantize nodes go. Each target fuses its own patterns."""

from collections.abc import Collection
from dataclasses import dataclass

from onnx import NodeProto

from rgbd_edge.core.onnx_file import spec_of
from rgbd_edge.core.spec import Target
from rgbd_edge.export.graph import GraphIndex

_MOVES_VALUES = ("MaxPool", "Resize")  # these keep their input's scale
_COMBINES_VALUES = ("Add", "Concat", "LeakyRelu")
Reads = dict[tuple[str, str], str]


@dataclass(frozen=True)
class Layout:
    """What runs in INT8.

    Attributes:
        layers: The convolutions in INT8.
        reads: For a node's name and an input that it reads in INT8, the tensor whose range that takes.
    """

    layers: list[str]
    reads: Reads

    @property
    def tensors(self) -> list[str]:
        """All whose range this layout needs, or would with some layers left in float."""
        return sorted({tensor for _, tensor in self.reads} | set(self.reads.values()))


def lay_out(wiring: GraphIndex, target: Target, float_layers: Collection[str] = ()) -> Layout:
    in_float = {*spec_of(wiring.model).fp32_nodes, *float_layers}
    body = [node for node in wiring.nodes if node.name not in in_float]
    layers = [node.name for node in body if wiring.is_layer(node)]
    return Layout(layers, (_for_cpu if target == "cpu" else _for_tensorrt)(wiring, body, set(layers)))


def _for_cpu(wiring: GraphIndex, body: list[NodeProto], layers: set[str]) -> Reads:
    """ONNX Runtime's integer kernels need both their inputs and their output quantized."""
    reads: Reads = {}
    stored: dict[str, str] = {}
    for node in body:
        data = node.input[:1] if node.op_type in ("Conv", *_MOVES_VALUES) else node.input
        follows = node.op_type in _MOVES_VALUES + _COMBINES_VALUES and all(name in stored for name in data)
        if node.name in layers or follows:
            reads |= {(node.name, name): stored.get(name, name) for name in data}
            # A range that starts at 0 clips as ReLU does, so the kernel absorbs it.
            output = (wiring.sole_reader(node.output[0], "Relu") or node).output[0]
            stored[output] = stored[data[0]] if node.op_type in _MOVES_VALUES else output
    return reads | {(node.name, name): stored[name] for name in stored for node in wiring.readers[name]}


def _for_tensorrt(wiring: GraphIndex, body: list[NodeProto], layers: set[str]) -> Reads:
    """TensorRT wants inputs quantized and outputs bare; it moves each quantizer up into the layer before."""
    reads = {(node.name, node.input[0]): node.input[0] for node in body if node.name in layers}
    branches = {
        (wiring.sole_reader(node.output[0], "Relu") or node).output[0] for node in body if node.name in layers
    }
    for node in body:
        # The convolution's branch stays bare, so that the sum fuses into it.
        bare = [name for name in node.input if name in branches and wiring.sole_reader(name, "Add")]
        if bare and all(name in wiring.producer for name in node.input):
            reads |= {(node.name, name): name for name in node.input if name != bare[0]}
    # A quantizer moves up through a concatenation for free only if all readers of its parts share the scale.
    quantized = set(reads.values())
    joins = [node for node in body if node.op_type == "Concat" and node.output[0] in quantized]
    whole = {part: node.output[0] for node in joins for part in node.input}
    return {key: whole.get(source, source) for key, source in reads.items()}
