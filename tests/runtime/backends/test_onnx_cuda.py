from itertools import islice

import numpy as np
import onnx
import onnxruntime as ort
import pytest
from toy_model import toy_graph

from rgbd_edge import open_source
from rgbd_edge.core.errors import BackendError
from rgbd_edge.core.model_files import STARTER_FP16, STARTER_FP32
from rgbd_edge.core.parity import compare_backends
from rgbd_edge.runtime.backends.onnx_cuda import PROVIDER, OnnxCudaBackend, at_opset_18
from rgbd_edge.runtime.backends.onnx_runtime import OnnxRuntimeBackend

cpu_build = pytest.mark.skipif(PROVIDER in ort.get_available_providers(), reason="onnxruntime-gpu is here")


@cpu_build
def test_the_cpu_build_names_the_remedy():
    with pytest.raises(BackendError, match="pip install onnxruntime-gpu"):
        OnnxCudaBackend(toy_graph())


@cpu_build
@pytest.mark.filterwarnings("ignore:Specified provider")
def test_a_provider_that_is_listed_but_does_not_load_never_ends_on_the_cpu(monkeypatch):
    monkeypatch.setattr(ort, "get_available_providers", lambda: [PROVIDER])
    # The real library then gets no provider, as when CUDA's fails to load.
    session = ort.InferenceSession
    monkeypatch.setattr(
        ort, "InferenceSession", lambda model, options, _, **rest: session(model, options, [], **rest)
    )
    with pytest.raises(BackendError, match=r"cannot run all of .* on the GPU.*cuDNN"):
        OnnxCudaBackend(toy_graph())


@pytest.mark.parametrize("path", [STARTER_FP32, STARTER_FP16], ids=["fp32", "fp16"])
def test_our_graphs_mean_the_same_at_opset_18(path):
    older = at_opset_18(path)
    assert onnx.load_from_string(older).opset_import[0].version == 18
    with open_source("simulated:stills") as source:
        backends = OnnxRuntimeBackend(path, 1), OnnxRuntimeBackend(older, 1)
        assert compare_backends(*backends, islice(source, 1), "fp32").passed


@pytest.mark.parametrize(
    ("node", "constant"),
    [
        (onnx.helper.make_node("Pad", ["x", "c"], ["y"], mode="wrap"), np.array([1, 1])),
        (onnx.helper.make_node("QuantizeLinear", ["x", "c"], ["y"]), np.array(1, np.float16)),
    ],
    ids=["new-mode", "fp16-quantization"],
)
def test_a_graph_that_needs_opset_19_keeps_it(node, constant):
    tensor, types = onnx.helper.make_tensor_value_info, onnx.TensorProto
    output = tensor("y", types.FLOAT16 if node.op_type == "Pad" else types.UINT8, [None])
    weights = [onnx.numpy_helper.from_array(constant, "c")]
    graph = onnx.helper.make_graph([node], "new", [tensor("x", types.FLOAT16, [4])], [output], weights)
    model = onnx.helper.make_model(graph, opset_imports=[onnx.helper.make_opsetid("", 19)])
    onnx.checker.check_model(model, full_check=True)
    assert at_opset_18(model.SerializeToString()) == model.SerializeToString()
