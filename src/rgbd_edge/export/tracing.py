"""From a PyTorch network to an FP32 ONNX graph that follows the contract."""

import logging
import warnings
from collections import Counter
from collections.abc import Callable
from typing import cast

import onnx
import torch

from rgbd_edge.core.backend import ALL_OUTPUT_NAMES, OUTPUT_NAMES, blank_inputs
from rgbd_edge.core.onnx_file import OPSET, replace_metadata
from rgbd_edge.export.folding import fold_linear_layers
from rgbd_edge.export.graph import GraphIndex
from rgbd_edge.export.splice import splice, with_sockets
from rgbd_edge.models.experts import OnnxNetwork
from rgbd_edge.models.gated import Gated
from rgbd_edge.models.network import Network


def trace(
    network: Network, fp32_nodes: Callable[[GraphIndex], tuple[str, ...]] | None = None
) -> onnx.ModelProto:
    """Batch norm and linear layers come out folded. `fp32_nodes` replaces the rule for our networks."""
    if isinstance(network, OnnxNetwork):
        return network.graph()
    if isinstance(network, Gated):
        experts: dict[str, onnx.ModelProto] = {
            one.spec.inputs: trace(cast(Network, one.network)) for one in (network.color, network.depth)
        }
        gates = _convert(with_sockets(network, experts), ALL_OUTPUT_NAMES)
        return splice(replace_metadata(gates, network.spec), experts)
    model = _convert(network, OUTPUT_NAMES)
    _name_layers(model)
    model = fold_linear_layers(model)
    return replace_metadata(
        model, network.spec.replace(fp32_nodes=(fp32_nodes or _fp32_nodes)(GraphIndex(model)))
    )


def _convert(network: Network, output_names: tuple[str, ...]) -> onnx.ModelProto:
    inputs = {name: torch.from_numpy(array) for name, array in blank_inputs(network.spec).items()}
    for library in "torch.onnx", "onnxscript", "onnx_ir":  # their notes are for their own developers
        logging.getLogger(library).setLevel(logging.ERROR)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        program = torch.onnx.export(
            network,
            kwargs=inputs,
            input_names=list(inputs),
            output_names=output_names,
            opset_version=OPSET,
            dynamo=True,
            verbose=False,
        )
    assert program is not None
    return program.model_proto


def _name_layers(model: onnx.ModelProto) -> None:
    """Name each convolution after its module, so that reports on precision can be read."""
    uses: Counter[str] = Counter()
    for node in model.graph.node:
        if node.op_type == "Conv":
            name = node.input[1].removesuffix(".weight")
            node.name = f"{name}#{uses[name]}" if uses[name] else name
            uses[name] += 1


def _fp32_nodes(wiring: GraphIndex) -> tuple[str, ...]:
    """Depth encoding, which comes before any convolution, and decoding, which comes after all of them."""
    convolved = [node.output[0] for node in wiring.nodes if node.op_type == "Conv"]
    encoding = wiring.downstream(["depth"]) - wiring.downstream(convolved)
    activated = [
        (wiring.sole_reader(name, "Relu", "LeakyRelu") or wiring.producer[name]) for name in convolved
    ]
    body = wiring.upstream(node.output[0] for node in activated)
    return tuple(
        node.name
        for node in wiring.nodes
        if node.name not in body or (node.name in encoding and node.op_type != "Conv")
    )
