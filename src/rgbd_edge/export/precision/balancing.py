"""Preparing a graph for INT8, in which all channels of a tensor share one scale."""

from collections.abc import Iterable

import numpy as np
import onnx

from rgbd_edge.core.backend import Tensors
from rgbd_edge.core.onnx_file import replace_metadata, spec_of
from rgbd_edge.export.folding import is_dense, keep_layer, weights_and_bias
from rgbd_edge.export.graph import GraphBuilder, GraphIndex
from rgbd_edge.export.precision.ranges import activations

_MOST_GAIN = 3.0


def balance_channels(model: onnx.ModelProto, samples: Iterable[Tensors]) -> onnx.ModelProto:
    """The same function, with the channels between layers scaled so that they share 8 bits more evenly.

    ReLU lets a channel's scale move into the layers that read it. Half of the unevenness moves there, as in
    Xiao et al. (2023).
    """
    graph = GraphIndex(model)
    makers = {
        relu.output[0]: node
        for node in filter(graph.is_layer, graph.nodes)
        if (relu := graph.sole_reader(node.output[0], "Relu"))
        and relu.output[0] not in graph.outputs
        and all(is_dense(graph, reader) for reader in graph.readers[relu.output[0]])
    }
    if not makers:
        return model
    run = activations(model, list(makers))
    peaks = [{name: values.max(axis=(0, 2, 3)) for name, values in run(one).items()} for one in samples]
    gains = {}
    for name in makers:
        peak = np.max([one[name] for one in peaks], axis=0) + 1e-12
        read = np.max(
            [np.abs(graph.value(one.input[1])).max(axis=(0, 2, 3)) for one in graph.readers[name]], 0
        )
        gain = np.sqrt((read + 1e-12) / peak)
        # A channel that is quiet in these frames may not be so in others.
        gain = np.clip(gain / np.median(gain), 1 / _MOST_GAIN, _MOST_GAIN)
        gains[name] = gain * peak.max() / (gain * peak).max()
    made = {node.name: gains[name] for name, node in makers.items()}
    builder = GraphBuilder(graph)
    for node in graph.nodes:
        if node.name in made or (node.op_type == "Conv" and node.input[0] in gains):
            weights, bias = weights_and_bias(graph, node)
            rows, columns = made.get(node.name, np.ones(1)), gains.get(node.input[0], np.ones(1))
            keep_layer(
                builder,
                node,
                node.input[0],
                weights * np.outer(rows, 1 / columns)[..., None, None],
                bias * rows,
            )
        else:
            builder.keep(node)
    return replace_metadata(builder.finish(), spec_of(model))
