"""Putting the graphs of a gated model's experts into the graph of its gates."""

from collections.abc import Mapping
from copy import deepcopy

import onnx
import torch
from torch import Tensor, nn

from rgbd_edge.core.backend import OUTPUT_NAMES, blank_inputs
from rgbd_edge.core.onnx_file import replace_metadata, spec_of
from rgbd_edge.models.gated import Gated
from rgbd_edge.runtime.backends.onnx_runtime import OnnxRuntimeBackend

_DOMAIN = "rgbd_edge"


class _Socket(nn.Module):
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


def with_sockets(network: Gated, experts: Mapping[str, onnx.ModelProto]) -> Gated:
    """A copy whose experts leave only their places in a trace."""
    sockets = {
        id(expert.network): _Socket(experts[expert.spec.inputs]) for expert in (network.color, network.depth)
    }
    return deepcopy(network, sockets)


def splice(gates: onnx.ModelProto, experts: Mapping[str, onnx.ModelProto]) -> onnx.ModelProto:
    """Replace each socket by its expert, whose names get the sensor as a prefix. The gates stay FP32."""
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
