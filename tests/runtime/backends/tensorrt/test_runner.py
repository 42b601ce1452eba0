from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import numpy as np
import onnx
import pytest
from fake_cuda import CUresult, fake_gpu
from fake_tensorrt import ICudaEngine, TensorFormat, runtime_module
from onnx import TensorProto
from toy_model import SPEC, toy_graph, toy_sample

from rgbd_edge import Detector
from rgbd_edge.core.errors import BackendError, RgbdError
from rgbd_edge.runtime.backends.tensorrt.device import ADAPTERS, open_device
from rgbd_edge.runtime.backends.tensorrt.runner import EngineRunner

bindings_only = pytest.mark.parametrize("gpu", ["cuda-bindings"], indirect=True)


@pytest.fixture(params=ADAPTERS)
def gpu(request, monkeypatch):
    """Each test also fails on any misuse or leak."""
    monkeypatch.setattr("rgbd_edge.runtime.backends.tensorrt.engines.open_mask_engine", lambda: None)
    with fake_gpu(request.param) as gpu:
        yield gpu


def start(gpu, plan=None, spec=SPEC):
    return EngineRunner(runtime_module(gpu), toy_graph() if plan is None else plan, spec, open_device())


def assert_finds(detector, cell):
    sample = toy_sample(cell)
    found = detector(sample.frame)
    np.testing.assert_allclose(found.boxes, sample.truth.boxes)
    np.testing.assert_allclose(found.scores, [0.9], atol=1e-3)
    assert found.class_ids.tolist() == [0]


def edited(change):
    model = onnx.load_from_string(toy_graph())
    change(model.graph)
    return model.SerializeToString()


def half_depth(graph):
    graph.input[1].type.tensor_type.elem_type = TensorProto.FLOAT16  # Sign takes it as it is
    next(node for node in graph.node if node.op_type == "Sign").output[0] = "sign"
    graph.node.append(onnx.helper.make_node("Cast", ["sign"], ["known"], to=TensorProto.FLOAT))


def dynamic_batch(graph):
    for tensor in graph.input:
        tensor.type.tensor_type.shape.dim[0].dim_param = "N"


def test_each_frame_gets_its_own_result_in_the_contracts_types(gpu):
    with Detector(start(gpu)) as detector:
        for cell in 5, 10, 0:
            assert_finds(detector, cell)
        types = {name: tensor.dtype for name, tensor in detector.backend.run().items()}
    assert types == {"boxes": np.float32, "scores": np.float32, "class_ids": np.int32}


def test_a_frame_allocates_nothing_and_is_one_launch_where_there_are_graphs(gpu):
    with closing(start(gpu)) as runner:
        before = gpu.calls.copy()
        runner.run()
        graphs = open_device().adapter == "cuda-bindings"
        work = ["cuGraphLaunch"] if graphs else ["cuMemcpyHtoDAsync", "execute_async_v3", "cuMemcpyDtoHAsync"]
        assert gpu.calls - before == dict.fromkeys(
            ["cuCtxPushCurrent", *work, "cuStreamSynchronize", "cuCtxPopCurrent"], 1
        )
        assert runner.replays_graph == graphs


@bindings_only
@pytest.mark.parametrize("step", ["capture", "cuGraphInstantiate"])
def test_an_engine_that_cannot_be_captured_still_runs_and_says_so(gpu, step, caplog):
    gpu.failures[step] = CUresult.CUDA_ERROR_OUT_OF_MEMORY
    with Detector(start(gpu)) as detector:
        assert_finds(detector, 6)
        assert not detector.backend.replays_graph
    assert "without a CUDA graph" in caplog.text


def test_any_thread_may_open_run_and_close(gpu):
    with ThreadPoolExecutor(4) as pool:
        detector = Detector(pool.submit(start, gpu).result())
        list(pool.map(lambda cell: assert_finds(detector, cell), range(16)))
    detector.close()
    gpu.assert_clean()


def test_arrays_outlive_a_closed_runner_which_refuses_to_run(gpu):
    runner = start(gpu)
    runner.inputs["color"].fill(255)
    scores = runner.run()["scores"]
    runner.close()
    runner.close()
    gpu.assert_clean()
    with pytest.raises(BackendError, match="closed"):
        runner.run()
    del runner
    assert scores[0, 0] == pytest.approx(0.6, abs=1e-4)


def test_a_dropped_runner_releases_everything(gpu):
    start(gpu).run()
    gpu.assert_clean()


@pytest.mark.parametrize(
    ("plan", "spec", "message"),
    [
        (toy_graph()[:200], SPEC, "damaged"),
        (toy_graph(), SPEC.replace(size_px=(32, 32)), "does not take the inputs"),
        (toy_graph(), SPEC.replace(inputs="color"), "does not take the inputs"),
        (edited(lambda graph: graph.output.pop()), SPEC, "does not give K boxes"),
        (edited(half_depth), SPEC, "does not take the inputs"),
        (edited(dynamic_batch), SPEC, "not fixed"),
    ],
    ids=["truncated", "size", "sensors", "outputs", "types", "batch"],
)
def test_a_wrong_plan_is_refused_and_leaves_nothing(gpu, plan, spec, message):
    with pytest.raises(RgbdError, match=message) as caught:
        start(gpu, plan, spec)
    gpu.assert_clean()  # while the traceback is alive
    assert "again" in str(caught.value)


def test_a_vectorized_layout_is_refused(gpu, monkeypatch):
    monkeypatch.setattr(ICudaEngine, "get_tensor_format", lambda *_: TensorFormat.CHW32)
    with pytest.raises(BackendError, match="not a plain array"):
        start(gpu)


@pytest.mark.parametrize("step", ["cuStreamCreate", "cuMemHostRegister", "cuMemAlloc", "cuMemcpyDtoHAsync"])
def test_a_failure_while_opening_leaves_nothing(gpu, step):
    gpu.failures[step] = CUresult.CUDA_ERROR_OUT_OF_MEMORY
    with pytest.raises(BackendError, match="OUT_OF_MEMORY"):
        start(gpu)
    gpu.assert_clean()


def test_a_gpu_fault_is_an_error_and_never_a_stale_result(gpu):
    with closing(start(gpu)) as runner:
        gpu.failures["cuStreamSynchronize"] = CUresult.CUDA_ERROR_ILLEGAL_ADDRESS
        with pytest.raises(BackendError, match=r"ILLEGAL_ADDRESS.*Restart"):
            runner.run()
