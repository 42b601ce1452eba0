"""A PTX kernel in TensorRT's place, so that the runner's buffers, stream and graph run on a real GPU.

Candidate i has the score depth[i], the class color[i], and that score in each corner of its box.
"""

import ctypes
from contextlib import contextmanager
from types import ModuleType, SimpleNamespace

import numpy as np
from fake_tensorrt import DataType, ILogger, TensorFormat, TensorIOMode
from toy_model import SPEC

ROWS = SPEC.max_candidates
_TENSORS = {  # in the order of the kernel's parameters
    "color": ((1, 64, 64, 3), DataType.UINT8, TensorIOMode.INPUT),
    "depth": ((1, 64, 64), DataType.FLOAT, TensorIOMode.INPUT),
    "boxes": ((1, ROWS, 4), DataType.FLOAT, TensorIOMode.OUTPUT),
    "scores": ((1, ROWS), DataType.FLOAT, TensorIOMode.OUTPUT),
    "class_ids": ((1, ROWS), DataType.INT32, TensorIOMode.OUTPUT),
}
PTX = b"""
.version 7.0
.target sm_75
.address_size 64
.visible .entry detect(
    .param .u64 color, .param .u64 depth, .param .u64 boxes, .param .u64 scores, .param .u64 class_ids)
{
    .reg .u32 %row, %class;
    .reg .u64 %at;
    .reg .f32 %score;
    mov.u32 %row, %tid.x;
    ld.param.u64 %at, [color];
    mad.wide.u32 %at, %row, 1, %at;
    ld.u8 %class, [%at];
    ld.param.u64 %at, [depth];
    mad.wide.u32 %at, %row, 4, %at;
    ld.f32 %score, [%at];
    ld.param.u64 %at, [boxes];
    mad.wide.u32 %at, %row, 16, %at;
    st.v4.f32 [%at], {%score, %score, %score, %score};
    ld.param.u64 %at, [scores];
    mad.wide.u32 %at, %row, 4, %at;
    st.f32 [%at], %score;
    ld.param.u64 %at, [class_ids];
    mad.wide.u32 %at, %row, 4, %at;
    st.u32 [%at], %class;
    ret;
}
"""


@contextmanager
def kernel_tensorrt(device):
    """Yields a module for EngineRunner. The launch goes through ctypes, so that it suits either adapter."""
    cuda, module, kernel = ctypes.CDLL("libcuda.so.1"), ctypes.c_void_p(), ctypes.c_void_p()
    with device.current():
        assert cuda.cuModuleLoadData(ctypes.byref(module), PTX) == 0
        assert cuda.cuModuleGetFunction(ctypes.byref(kernel), module, b"detect") == 0

    def create_execution_context():
        addresses = {}

        def execute_async_v3(stream_handle):
            values = np.array([addresses[name] for name in _TENSORS], np.uint64)
            pointers = (ctypes.c_void_p * len(values))(
                *(values.ctypes.data + 8 * i for i in range(len(values)))
            )
            stream = ctypes.c_void_p(stream_handle)
            return cuda.cuLaunchKernel(kernel, 1, 1, 1, ROWS, 1, 1, 0, stream, pointers, None) == 0

        return SimpleNamespace(
            get_tensor_shape=lambda name: _TENSORS[name][0],
            set_tensor_address=lambda name, memory: addresses.setdefault(name, memory) == memory,
            execute_async_v3=execute_async_v3,
        )

    engine = SimpleNamespace(
        num_io_tensors=len(_TENSORS),
        get_tensor_name=list(_TENSORS).__getitem__,
        get_tensor_shape=lambda name: _TENSORS[name][0],
        get_tensor_dtype=lambda name: _TENSORS[name][1],
        get_tensor_mode=lambda name: _TENSORS[name][2],
        get_tensor_format=lambda name: TensorFormat.LINEAR,
        create_execution_context=create_execution_context,
    )
    trt = ModuleType("tensorrt")
    vars(trt).update(ILogger=ILogger, TensorFormat=TensorFormat, TensorIOMode=TensorIOMode)
    trt.Runtime = lambda logger: SimpleNamespace(deserialize_cuda_engine=lambda plan: engine)
    yield trt
    with device.current():
        assert cuda.cuModuleUnload(module) == 0
