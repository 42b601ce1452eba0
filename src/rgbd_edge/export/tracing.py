"""From a PyTorch network to an FP32 ONNX graph that follows the contract."""

import ast
import io
import logging
import re
import warnings
from collections import Counter
from collections.abc import Mapping
from contextlib import redirect_stderr
from copy import deepcopy
from pathlib import Path
from typing import cast

import onnx
import torch
from torch import Tensor, nn

from rgbd_edge.core.backend import ALL_OUTPUT_NAMES, OUTPUT_NAMES, blank_inputs
from rgbd_edge.core.errors import ModelError, brief
from rgbd_edge.core.onnx_file import OPSET, replace_metadata, spec_of
from rgbd_edge.core.spec import ModelSpec
from rgbd_edge.core.system import import_sdk
from rgbd_edge.export.folding import (
    cast_color_first,
    fold_constants,
    fold_linear_layers,
    replace_boolean_equal,
)
from rgbd_edge.export.graph import GraphIndex, decoding_nodes
from rgbd_edge.models.gated.network import Gated, OnnxNetwork
from rgbd_edge.models.network import Network
from rgbd_edge.models.user_module import layer_name, locate
from rgbd_edge.runtime.backends.onnx_runtime import OnnxRuntimeBackend

_SCOPES = "pkg.torch.onnx.name_scopes"  # the modules around a node, and last its own name
_DOMAIN = "rgbd_edge"  # of the nodes that stand for a gated model's experts


def trace(network: Network) -> onnx.ModelProto:
    """One of our networks. Batch norm and linear layers come out folded."""
    if isinstance(network, OnnxNetwork):
        return network.graph()
    if isinstance(network, Gated):
        experts: dict[str, onnx.ModelProto] = {
            one.spec.inputs: trace(cast(Network, one.network)) for one in (network.color, network.depth)
        }
        # In this copy, the experts leave only their places in the trace.
        places = {
            id(one.network): _Placeholder(experts[one.spec.inputs]) for one in (network.color, network.depth)
        }
        gates = _convert(deepcopy(network, places), ALL_OUTPUT_NAMES)
        return _splice(replace_metadata(gates, _traced_spec(gates, network.spec)), experts)
    model = _convert(network, OUTPUT_NAMES)
    _name_layers(model)
    model = fold_linear_layers(model)
    kept = _fp32_nodes(GraphIndex(model))
    return replace_metadata(model, _traced_spec(model, network.spec).replace(fp32_nodes=kept))


def trace_foreign(network: Network) -> onnx.ModelProto:
    """A network that was not written for export. An input that it never reads is dropped."""
    model = _convert(network, OUTPUT_NAMES)
    _name_layers(model)
    for node in model.graph.node:
        if node.op_type in ("If", "Loop", "Scan"):
            raise ModelError(f"The model branches or loops at {node.name}. Use torch.where there.")
    model = fold_linear_layers(fold_constants(cast_color_first(model), Path("the traced model")))
    replace_boolean_equal(model)
    graph = GraphIndex(model)
    read = [port for port in model.graph.input if graph.readers[port.name]]
    if not read:
        raise ModelError("The traced model reads neither color nor depth. Compute with torch, not NumPy.")
    for port in [port for port in model.graph.input if port not in read]:
        model.graph.input.remove(port)
    spec = _traced_spec(model, network.spec).replace(inputs="both" if len(read) == 2 else read[0].name)
    return replace_metadata(model, spec.replace(fp32_nodes=decoding_nodes(graph)))


def _traced_spec(model: onnx.ModelProto, spec: ModelSpec) -> ModelSpec:
    """A small input has fewer cells than K."""
    return spec.replace(max_candidates=model.graph.output[1].type.tensor_type.shape.dim[1].dim_value)


def _convert(network: Network, output_names: tuple[str, ...]) -> onnx.ModelProto:
    import_sdk("onnxscript", "Converting to ONNX", 'In the rgbd-edge checkout, run: pip install ".[train]"')
    inputs = {name: torch.from_numpy(array) for name, array in blank_inputs(network.spec).items()}
    for library in "torch.onnx", "onnxscript", "onnx_ir":  # their notes are for their own developers
        logging.getLogger(library).setLevel(logging.ERROR)
    # PyTorch prints the whole graph when it meets a value that it cannot trace.
    with warnings.catch_warnings(), redirect_stderr(io.StringIO()):
        warnings.simplefilter("ignore")
        try:
            program = torch.onnx.export(
                network,
                kwargs=inputs,
                input_names=list(inputs),
                output_names=output_names,
                opset_version=OPSET,
                dynamo=True,
                verbose=False,
            )
        except torch.onnx.OnnxExporterError as error:
            raise ModelError(
                f"PyTorch cannot convert the model to ONNX{locate(error, network)}: {_cause(error)}. "
                "Write that part another way."
            ) from error
    assert program is not None
    return program.model_proto


def _cause(error: BaseException) -> str:
    while error.__cause__:
        error = error.__cause__
    text = str(error).strip().partition("\n")[0]
    if "DataDependent" in type(error).__name__:
        return "a branch or a size depends on the values of a tensor, and a graph is the same for every frame"
    if operator := re.search(r"No ONNX function found for <\w+\(op='([\w.]+)'", text):
        return f"ONNX has no form of the operator {operator[1]}"
    return brief(text).rstrip(".")


def _name_layers(model: onnx.ModelProto) -> None:
    """Name each node after its module, so that reports and TensorRT's errors can be read."""
    uses: Counter[str] = Counter()
    for node in model.graph.node:
        if node.op_type == "Conv":
            name = layer_name(node.input[1].removesuffix(".weight"))
        else:
            scopes = next((one.value for one in node.metadata_props if one.key == _SCOPES), "[]")
            layer = layer_name("".join(ast.literal_eval(scopes)[-2:-1]))
            name = f"{layer or 'forward'}/{node.op_type}"
        node.name = f"{name}#{uses[name]}" if uses[name] else name
        uses[name] += 1


def _fp32_nodes(graph: GraphIndex) -> tuple[str, ...]:
    """Depth encoding, which comes before any convolution, and decoding, which comes after all of them."""
    convolved = [node.output[0] for node in graph.nodes if node.op_type == "Conv"]
    encoding = graph.downstream(["depth"]) - graph.downstream(convolved)
    activated = [(graph.sole_reader(name, "Relu", "LeakyRelu") or graph.producer[name]) for name in convolved]
    body = graph.upstream(node.output[0] for node in activated)
    return tuple(
        node.name
        for node in graph.nodes
        if node.name not in body or (node.name in encoding and node.op_type != "Conv")
    )


class _Placeholder(nn.Module):
    """Traces to one node, named after its sensor, that has the outputs of `expert`."""

    def __init__(self, expert: onnx.ModelProto) -> None:
        super().__init__()
        outputs = OnnxRuntimeBackend(expert.SerializeToString(), threads=1).run()
        self._like = [torch.from_numpy(outputs[name]) for name in OUTPUT_NAMES]

    def forward(self, **inputs: Tensor) -> tuple[Tensor, ...]:
        ((sensor, image),) = inputs.items()
        dtypes, shapes = [one.dtype for one in self._like], [list(one.shape) for one in self._like]
        name = f"{_DOMAIN}::{sensor}"
        return tuple(
            torch.onnx.ops.symbolic_multi_out(name, [image], dtypes=dtypes, shapes=shapes, version=1)
        )


def _splice(gates: onnx.ModelProto, experts: Mapping[str, onnx.ModelProto]) -> onnx.ModelProto:
    """Replace each placeholder by its expert, whose names get the sensor as a prefix. The gates stay FP32."""
    nodes, constants, fp32_nodes = [], list(gates.graph.initializer), []
    for node in gates.graph.node:
        if node.domain != _DOMAIN:
            nodes.append(node)
            fp32_nodes.append(node.name)
            continue
        expert, prefix = experts[node.op_type], f"{node.op_type}/"
        fp32_nodes += [prefix + name for name in spec_of(expert).fp32_nodes]
        graph = onnx.compose.add_prefix_graph(expert.graph, prefix)
        names = [prefix + name for name in (*blank_inputs(spec_of(expert)), *OUTPUT_NAMES)]
        ports = dict(zip(names, (*node.input, *node.output), strict=True))
        for inner in graph.node:
            inner.input[:] = [ports.get(name, name) for name in inner.input]
            inner.output[:] = [ports.get(name, name) for name in inner.output]
        for constant in graph.initializer:  # with one class, class_ids is one of these
            constant.name = ports.get(constant.name, constant.name)
        nodes += graph.node
        constants += graph.initializer
    whole = onnx.helper.make_graph(nodes, gates.graph.name, gates.graph.input, gates.graph.output, constants)
    opsets = [one for one in gates.opset_import if not one.domain]
    model = onnx.helper.make_model(whole, opset_imports=opsets)
    return replace_metadata(model, spec_of(gates).replace(fp32_nodes=tuple(fp32_nodes)))
