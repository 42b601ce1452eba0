"""A gated model of an ONNX expert and a checkpoint, with different sizes, resizing and labels."""

import json

import numpy as np
import onnx
import pytest
import torch

from rgbd_edge import Detector
from rgbd_edge.core.parity import compare_backends
from rgbd_edge.core.resize import frame_inputs
from rgbd_edge.core.spec import ModelSpec
from rgbd_edge.datasets.simulated import SimulatedDataset
from rgbd_edge.export.graph import GraphIndex
from rgbd_edge.export.precision.fp16 import to_fp16
from rgbd_edge.export.precision.int8 import lay_out, quantize
from rgbd_edge.export.precision.targets import TARGETS
from rgbd_edge.export.tracing import trace
from rgbd_edge.models.checkpoint import load_checkpoint, save_checkpoint
from rgbd_edge.models.gated.network import ExpertSpec, GatedOptions
from rgbd_edge.models.registry import build_network
from rgbd_edge.runtime.backends.onnx_runtime import OnnxRuntimeBackend
from rgbd_edge.runtime.backends.pytorch import TorchBackend
from rgbd_edge.runtime.backends.tensorrt.builder import build_plan
from rgbd_edge.runtime.outputs.text import json_line
from rgbd_edge.runtime.result import Result

FRAME = SimulatedDataset(range(1), (128, 96))[0].frame


def opinionated(**fields):
    """Untrained, with normalization and class weights that spread its scores."""
    network = build_network(ModelSpec(architecture="compact", **fields))
    for name, weights in network.named_parameters():
        if "classes" in name and name.endswith("weight"):
            weights.normal_(std=0.2)
    inputs, _ = frame_inputs(FRAME, network.spec)
    for _ in range(30):
        network(**{name: torch.from_numpy(array) for name, array in inputs.items()})
    return network.eval()


@pytest.fixture(scope="module")
def exported(tmp_path_factory):
    torch.manual_seed(0)
    with torch.no_grad():
        color = opinionated(inputs="color", labels=("b", "a"), size_px=(64, 96), resize="stretch")
        depth = opinionated(inputs="depth", labels=("a",), size_px=(96, 96))
    file = torch.frombuffer(bytearray(trace(color).SerializeToString()), dtype=torch.uint8)
    options = GatedOptions(
        ExpertSpec(color.spec, len(file)), ExpertSpec(depth.spec), (128, 96), candidates=30
    )
    network = build_network(options.spec(("a",)))
    network.color.network.file.copy_(file)
    network.depth.network.load_state_dict(depth.state_dict())
    network.gates.tables.uniform_(0.2, 0.8)
    path = tmp_path_factory.mktemp("gated") / "gated.safetensors"
    save_checkpoint(network, path)
    network = load_checkpoint(path)
    return network, trace(network)


def test_one_file_gives_the_detections_and_contributions_of_pytorch(exported):
    network, graph = exported
    onnx.checker.check_model(graph, full_check=True)
    backends = TorchBackend(network), OnnxRuntimeBackend(graph.SerializeToString())
    compare_backends(*backends, [FRAME]).require("The graph")
    expected, found = (Detector(backend, threshold=0.001)(FRAME)[:3] for backend in backends)
    np.testing.assert_allclose(found.contributions, expected.contributions, atol=1e-3)
    assert found.contributions.sum(axis=1) == pytest.approx([1, 1, 1])
    shares = json.loads(json_line(Result(0, FRAME, found)))["detections"][0]["contributions"]
    assert [shares["color"], shares["depth"]] == pytest.approx(found.contributions[0], abs=1e-3)


@pytest.mark.parametrize("precision", ["fp32", "fp16", "int8"])
def test_it_builds_with_the_gates_in_fp32(exported, precision):
    graph = exported[1]
    if precision == "int8":
        graph = quantize(
            graph, "tensorrt", dict.fromkeys(lay_out(GraphIndex(graph), "tensorrt").tensors, (0, 4))
        )
    if precision != "fp32":
        graph = to_fp16(graph)
    index = GraphIndex(graph)
    gating = [
        node for node in GraphIndex(exported[1]).nodes if not node.name.startswith(("color/", "depth/"))
    ]
    assert len(gating) > 100
    assert TARGETS["tensorrt"].unsupported(index) == []
    equals = [node for node in index.nodes if node.op_type == "Equal"]
    assert onnx.TensorProto.BOOL not in {index.types[node.input[0]] for node in equals}
    assert onnx.TensorProto.FLOAT16 not in {index.types[node.output[0]] for node in gating}
    assert {name for name, kind in index.types.items() if kind == onnx.TensorProto.UINT8} == {"color"}
    assert len(build_plan(pytest.importorskip("tensorrt_rtx"), graph.SerializeToString())) > 10_000
