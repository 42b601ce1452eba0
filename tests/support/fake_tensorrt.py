"""The runtime half of a strict stand-in for TensorRT. Its plan is an ONNX file, run by ONNX Runtime.

`runtime_module(gpu)` takes a FakeGpu, whose memory and streams the engines use.
"""

import math
from enum import Enum
from types import ModuleType

import numpy as np
import onnxruntime as ort

DataType = Enum("DataType", {"FLOAT": 0, "HALF": 1, "INT32": 3, "BOOL": 4, "UINT8": 5, "INT64": 8})
TensorIOMode = Enum("TensorIOMode", {"INPUT": 1, "OUTPUT": 2})
TensorFormat = Enum("TensorFormat", {"LINEAR": 0, "CHW32": 5})
_TYPES = {
    "tensor(float)": (DataType.FLOAT, np.float32),
    "tensor(float16)": (DataType.HALF, np.float16),
    "tensor(int32)": (DataType.INT32, np.int32),
    "tensor(int64)": (DataType.INT64, np.int64),
    "tensor(uint8)": (DataType.UINT8, np.uint8),
    "tensor(bool)": (DataType.BOOL, np.bool_),
}


class ILogger:
    Severity = Enum("Severity", ["INTERNAL_ERROR", "ERROR", "WARNING", "INFO", "VERBOSE"], start=0)
    INTERNAL_ERROR, ERROR, WARNING, INFO, VERBOSE = Severity

    def log(self, severity, msg):
        pass


class Logger(ILogger):
    def __init__(self, min_severity=ILogger.WARNING):
        self.min_severity = min_severity


class _OnGpu:
    """Made and destroyed in a context, and before the object that it came from."""

    def __init__(self, gpu, parent=None):
        gpu.require_context(type(self).__name__)
        self._gpu, self._handle = gpu, gpu.add(gpu.objects, parent)

    def __del__(self):
        gpu = self._gpu
        del gpu.objects[self._handle]
        gpu.require_context(f"destroying {type(self).__name__}")
        gpu.require(self._handle not in gpu.objects.values(), f"{type(self).__name__} was destroyed too soon")


class Runtime(_OnGpu):
    def __init__(self, gpu, logger):
        super().__init__(gpu)
        gpu.require(isinstance(logger, ILogger), "Runtime takes a logger")
        self._logger = logger

    def deserialize_cuda_engine(self, plan):
        self._gpu.require_context("deserialize_cuda_engine")
        if reason := self._gpu.failures.get("deserialize"):
            self._logger.log(ILogger.ERROR, reason)
            return None
        options = ort.SessionOptions()
        options.intra_op_num_threads, options.log_severity_level = 1, 4
        try:
            session = ort.InferenceSession(
                bytes(plan), options, ["CPUExecutionProvider"], enable_fallback=False
            )
        except Exception:
            self._logger.log(ILogger.ERROR, "Serialization assertion failed")
            return None
        return ICudaEngine(self._gpu, self._handle, session)


class ICudaEngine(_OnGpu):
    def __init__(self, gpu, parent, session):
        super().__init__(gpu, parent)
        self._session = session
        # By name, with inputs and outputs mixed: no order is promised.
        self._tensors = dict(sorted((one.name, one) for one in session.get_inputs() + session.get_outputs()))

    @property
    def num_io_tensors(self):
        return len(self._tensors)

    def get_tensor_name(self, index):
        return list(self._tensors)[index]

    def get_tensor_mode(self, name):
        fed = any(one.name == name for one in self._session.get_inputs())
        return TensorIOMode.INPUT if fed else TensorIOMode.OUTPUT

    def get_tensor_shape(self, name):
        return [side if isinstance(side, int) else -1 for side in self._tensors[name].shape]

    def get_tensor_dtype(self, name):
        return _TYPES[self._tensors[name].type][0]

    def create_runtime_config(self):
        return IRuntimeConfig()

    def get_tensor_format(self, name):
        return TensorFormat.LINEAR

    def create_execution_context(self, runtime_config=None):
        if runtime_config:  # TensorRT-RTX compiles here what its cache lacks
            self._gpu.calls["compile"] += not runtime_config._cache._data
            runtime_config._cache._data = b"kernels"
        shapes = {name: self.get_tensor_shape(name) for name in self._tensors}
        return IExecutionContext(self._gpu, self._handle, self._session, self._tensors, shapes)


class IExecutionContext(_OnGpu):
    def __init__(self, gpu, parent, session, tensors, shapes):
        super().__init__(gpu, parent)
        self._session, self._tensors, self._shapes = session, tensors, shapes
        self._addresses, self._warm = {}, False

    def set_tensor_address(self, name, memory):
        self._gpu.require(type(memory) is int and memory % 256 == 0, "an address must be an aligned int")
        self._addresses[name] = memory
        return name in self._tensors

    def execute_async_v3(self, stream_handle):
        gpu, session, handle = self._gpu, self._session, self._handle
        gpu.calls["execute_async_v3"] += 1
        gpu.require_context("execute_async_v3")
        gpu.require(type(stream_handle) is int, "a stream handle must be an int")
        gpu.require(self._addresses.keys() == self._tensors.keys(), "a tensor has no address")
        gpu.require(self._warm or not gpu.thread.capturing, "the first run was captured")
        if gpu.thread.capturing and "capture" in gpu.failures:
            gpu.streams[stream_handle].broken = True
            return False
        self._warm = True
        places = {
            name: (address, self._shapes[name], np.dtype(_TYPES[self._tensors[name].type][1]))
            for name, address in self._addresses.items()
        }

        def tensor(name):
            address, shape, dtype = places[name]
            return gpu.view(address, math.prod(shape) * dtype.itemsize).view(dtype).reshape(shape)

        def work():
            gpu.require(handle in gpu.objects, "an execution context was used after free")
            results = session.run(None, {one.name: tensor(one.name) for one in session.get_inputs()})
            for output, result in zip(session.get_outputs(), results, strict=True):
                tensor(output.name)[:] = result

        gpu.enqueue(stream_handle, work)
        return True


class IRuntimeCache:
    _data = b""

    def deserialize(self, blob):
        self._data = blob

    def serialize(self):
        return memoryview(self._data)


class IRuntimeConfig:
    def create_runtime_cache(self):
        return IRuntimeCache()

    def set_runtime_cache(self, cache):
        self._cache = cache


def runtime_module(gpu, version="10.3.0"):
    module = ModuleType("tensorrt")
    vars(module).update(
        {one.__name__: one for one in (DataType, TensorIOMode, TensorFormat, ILogger, Logger)}
    )
    vars(module).update(__version__=version, Runtime=lambda logger: Runtime(gpu, logger))
    return module
