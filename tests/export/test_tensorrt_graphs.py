"""Every architecture at every precision, through NVIDIA's real parser and builder."""

import numpy as np
import onnx
import pytest
from onnx import TensorProto

from rgbd_edge.core.spec import ModelSpec
from rgbd_edge.export.graph import GraphIndex, attribute
from rgbd_edge.export.precision.fp16 import to_fp16
from rgbd_edge.export.precision.int8 import lay_out, quantize
from rgbd_edge.export.precision.targets import TARGETS
from rgbd_edge.export.tracing import trace
from rgbd_edge.models.registry import build_network
from rgbd_edge.runtime.backends.onnx_runtime import OnnxRuntimeBackend
from rgbd_edge.runtime.backends.tensorrt.builder import build_plan

SPECS = {
    "combo-hod": ModelSpec(architecture="combo-hod", labels=("a", "b"), size_px=(96, 64)),
    "compact": ModelSpec(architecture="compact", labels=("a",), size_px=(96, 64)),
    "compact-late": ModelSpec(
        architecture="compact", labels=("a", "b"), size_px=(96, 64), options={"fuse_at": 4}
    ),
} | {
    f"yolov2-{level}": ModelSpec(
        architecture="yolov2",
        labels=("a", "b"),
        size_px=(96, 64),
        options={"fuse_at": level, "width": 0.03} | more,
    )
    for level, more in {
        0: {"gray": True},
        14: {},
        18: {"fuse_activation": True, "depth_colors": True},
        27: {"bgr": True},
    }.items()
}


@pytest.fixture(scope="module", params=SPECS)
def graphs(request):
    model = trace(build_network(SPECS[request.param]).eval())
    tensors = lay_out(GraphIndex(model), "tensorrt").tensors
    ranges = {name: (0.0, 1.0 + n) for n, name in enumerate(tensors)}
    return {"fp32": model, "fp16": to_fp16(model), "int8": to_fp16(quantize(model, "tensorrt", ranges))}


@pytest.mark.parametrize("precision", ["fp32", "fp16", "int8"])
def test_it_builds(graphs, precision):
    trt = pytest.importorskip("tensorrt_rtx")
    assert len(build_plan(trt, graphs[precision].SerializeToString())) > 10_000


@pytest.mark.parametrize("precision", ["fp32", "fp16", "int8"])
def test_it_holds_nothing_that_only_that_builder_accepts(graphs, precision):
    onnx.checker.check_model(graphs[precision], full_check=True)
    index = GraphIndex(graphs[precision])
    assert TensorProto.DOUBLE not in index.types.values()
    assert TARGETS["tensorrt"].unsupported(index) == []
    firsts = {(node.op_type, index.types.get(node.input[0])) for node in index.nodes if node.input}
    assert not firsts & {("Mod", TensorProto.INT64), ("Equal", TensorProto.BOOL)}
    assert {name for name, kind in index.types.items() if kind == TensorProto.UINT8} <= {"color"}
    for node in index.readers["color"]:
        assert (node.op_type, attribute(node, "to")) in [
            ("Cast", TensorProto.FLOAT),
            ("Cast", TensorProto.FLOAT16),
        ]
    for node in index.nodes:
        if node.op_type.endswith("quantizeLinear") or node.op_type == "QuantizeLinear":
            assert (index.value(node.input[1]) > 0).all()
            assert not index.value(node.input[2]).any()


@pytest.mark.parametrize("graphs", ["compact"], indirect=True)
def test_depth_and_boxes_stay_fp32_around_an_fp16_body(graphs):
    index = GraphIndex(graphs["fp16"])
    kinds = {
        op: {index.types[node.output[0]] for node in index.nodes if node.op_type == op}
        for op in ("Log", "Exp", "Conv")
    }
    assert kinds == {"Log": {TensorProto.FLOAT}, "Exp": {TensorProto.FLOAT}, "Conv": {TensorProto.FLOAT16}}


def test_logits_and_scores_stay_fp32(graphs):
    index = GraphIndex(graphs["int8"])
    heads = [node.output[0] for node in index.nodes if node.op_type in ("MatMul", "Sigmoid", "Softmax")]
    assert {index.types[name] for name in heads} == {TensorProto.FLOAT}


@pytest.mark.parametrize("graphs", ["compact-late"], indirect=True)
def test_residual_adds_and_concatenations_are_quantized_as_tensorrt_fuses_them(graphs):
    index = GraphIndex(graphs["int8"])
    halves = [node for node in index.nodes if index.types[node.output[0]] == TensorProto.FLOAT16]
    sources = [
        sorted(index.producer[x].op_type for x in node.input) for node in halves if node.op_type == "Add"
    ]
    assert sources.count(["Conv", "DequantizeLinear"]) == 5
    concat = next(node for node in halves if node.op_type == "Concat")
    tensors = (*concat.input, *concat.output)
    quantizers = [node for name in tensors for node in index.readers[name] if node is not concat]
    assert {node.op_type for node in quantizers} == {"QuantizeLinear"}
    assert len(quantizers) > 1
    assert len({index.value(node.input[1]).item() for node in quantizers}) == 1


@pytest.mark.parametrize("precision", ["fp16", "int8"])
def test_onnx_runtime_runs_it_too(graphs, precision):
    outputs = OnnxRuntimeBackend(graphs[precision].SerializeToString()).run()
    assert np.isfinite(outputs["boxes"]).all()
