import ast
import inspect
import sys

import numpy as np
import pytest
from fake_cuda import DRIVER_CALLS, ENUMS, CUresult, FakeGpu, fake_gpu

from rgbd_edge.core.errors import BackendError
from rgbd_edge.runtime.backends.tensorrt import device as adapters
from rgbd_edge.runtime.backends.tensorrt.device import ADAPTERS, GpuInfo, open_device
from rgbd_edge.runtime.backends.tensorrt.runner import Block


@pytest.mark.parametrize(
    ("choice", "missing", "expected"),
    [(None, None, "cuda-bindings"), (" PyCUDA", None, "pycuda"), (None, "cuda.bindings.driver", "pycuda")],
)
def test_the_choice_of_library(choice, missing, expected):
    with fake_gpu(choice, name="Orin", compute_capability=(8, 7)) as gpu:
        if missing:
            sys.modules[missing] = None  # fake_gpu puts it back
        device = open_device()
        assert (device.adapter, device.gpu) == (expected, GpuInfo("Orin", (8, 7), 8, 8))
        open_device()
        assert gpu.calls["cuDevicePrimaryCtxRetain"] == 1


@pytest.mark.parametrize(
    ("choice", "missing", "message"),
    [
        ("cupy", [], "Set it to cuda-bindings or pycuda"),
        ("pycuda", ["pycuda.driver"], "pip install pycuda"),
        (None, ["pycuda.driver", "cuda.bindings.driver"], 'pip install "cuda-bindings'),
    ],
)
def test_a_library_that_is_not_there_names_the_remedy(choice, missing, message):
    with fake_gpu(choice), pytest.raises(BackendError, match=message):
        sys.modules.update(dict.fromkeys(missing))
        open_device()


@pytest.mark.parametrize("adapter", ADAPTERS)
def test_no_gpu_names_the_remedy(adapter):
    with fake_gpu(adapter) as gpu, pytest.raises(BackendError, match=r"NO_DEVICE.*Install the driver"):
        gpu.failures["cuInit"] = CUresult.CUDA_ERROR_NO_DEVICE
        open_device()


def test_each_call_of_ours_and_of_the_stand_in_fits_the_real_bindings():
    real = pytest.importorskip("cuda.bindings.driver")
    ours = {
        (node.args[0].attr, len(node.args) - 1)
        for node in ast.walk(
            ast.parse("".join(map(inspect.getsource, (adapters.BindingsStream, adapters.BindingsDevice))))
        )
        if isinstance(node, ast.Call) and node.args and getattr(node.args[0], "attr", "").startswith("cu")
    }
    assert len(ours) > 15
    faked = {(name, len(inspect.signature(getattr(FakeGpu, name)).parameters) - 1) for name in DRIVER_CALLS}
    for name, count in ours | faked:
        parameters = getattr(real, name).__doc__.splitlines()[0].partition("(")[2].rstrip(")")
        assert len(parameters.split(",") if parameters else []) == count, name
    for enum in ENUMS:
        assert all(getattr(getattr(real, enum.__name__), member.name) == member.value for member in enum)


def test_the_real_bindings_take_our_argument_types():
    """Without a driver, a call gets as far as loading it, which comes after its arguments are converted."""
    real = pytest.importorskip("cuda.bindings.driver")
    try:
        real.cuInit(0)
    except RuntimeError:
        pass
    else:
        pytest.skip("a driver would act on the made-up handles; the gpu tests cover this")
    with pytest.raises(BackendError, match=r"no usable NVIDIA GPU.*Install the driver"):
        adapters.open_gpu("cuda-bindings", real)
    results = {
        "cuDeviceGet": real.CUdevice(0),
        "cuDeviceGetName": b"GPU\0",
        "cuDeviceTotalMem": 1 << 33,
        "cuDevicePrimaryCtxRetain": real.CUcontext(1),
        "cuStreamCreate": real.CUstream(2),
        "cuMemAlloc": real.CUdeviceptr(1 << 40),
        "cuStreamEndCapture": real.CUgraph(3),
        "cuGraphInstantiate": real.CUgraphExec(4),
    }
    reached = set()

    def call(function, *arguments):
        with pytest.raises(RuntimeError):  # a wrong type raises TypeError
            function(*arguments)
        reached.add(function.__name__)
        return results.get(function.__name__)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(adapters, "call", call)
        device = adapters.BindingsDevice(real)
        with device.current():
            stream = device.open_stream()
            block = Block(stream, {"x": ((4,), np.dtype(np.uint8))})
            stream.upload(block.host, block.address)
            stream.capture(lambda: stream.download(block.host, block.address))()
            stream.synchronize()
            stream.close()
    assert reached == set(DRIVER_CALLS)


@pytest.mark.parametrize(
    ("misuse", "fault"),
    [
        (lambda gpu, block: gpu.cuStreamSynchronize(0), "default stream"),
        (lambda gpu, block: (gpu.cuMemFree(block.address), gpu.view(block.address, 1)), "after free"),
        (lambda gpu, block: (gpu.cuCtxPopCurrent(), gpu.cuMemAlloc(1)), "no current context"),
        (lambda gpu, block: None, "leaked"),
    ],
)
def test_the_stand_in_catches_misuse(misuse, fault):
    with pytest.raises(AssertionError, match=fault), fake_gpu() as gpu:
        device = open_device()
        gpu.cuCtxPushCurrent(gpu.cuDevicePrimaryCtxRetain(0))
        misuse(gpu, Block(device.open_stream(), {"x": ((4,), np.dtype(np.uint8))}))


def test_the_stand_in_gives_garbage_to_a_reader_who_did_not_wait():
    with fake_gpu(), open_device().current():
        stream = open_device().open_stream()
        block = Block(stream, {"x": ((1,), np.dtype(np.float32))})
        block.tensors["x"][0] = 2
        stream.upload(block.host, block.address)
        stream.synchronize()
        stream.download(block.host, block.address)
        assert np.isnan(block.tensors["x"][0])
        stream.synchronize()
        assert block.tensors["x"][0] == 2
        stream.close()
