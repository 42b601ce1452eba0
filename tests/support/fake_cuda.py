"""A strict stand-in for a GPU, behind look-alikes of `cuda.bindings.driver` and `pycuda.driver`.

Queued work runs only when its stream is synchronized. Misuse raises AssertionError and is also recorded, so
that `assert_clean` sees what a destructor swallowed. Use `with fake_gpu() as gpu:`.
"""

import ctypes
import itertools
import mmap
import os
import sys
import threading
from collections import Counter
from contextlib import contextmanager, suppress
from enum import IntEnum
from functools import partial, wraps
from types import ModuleType, SimpleNamespace

import numpy as np
import pytest

CUresult = IntEnum(
    "CUresult",
    {
        "CUDA_SUCCESS": 0,
        "CUDA_ERROR_OUT_OF_MEMORY": 2,
        "CUDA_ERROR_NO_DEVICE": 100,
        "CUDA_ERROR_ILLEGAL_ADDRESS": 700,
        "CUDA_ERROR_STREAM_CAPTURE_INVALIDATED": 901,
    },
)
CUstream_flags = IntEnum("CUstream_flags", {"CU_STREAM_NON_BLOCKING": 1})
CUstreamCaptureMode = IntEnum("CUstreamCaptureMode", {"CU_STREAM_CAPTURE_MODE_THREAD_LOCAL": 1})
CUdevice_attribute = IntEnum(
    "CUdevice_attribute",
    {
        "CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR": 75,
        "CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR": 76,
        "CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT": 16,
    },
)
ENUMS = (CUresult, CUstream_flags, CUstreamCaptureMode, CUdevice_attribute)
_GARBAGE = 0xFF  # NaN as a float
_PRIMARY = 7


class CudaError(Exception):
    pass


def _api(needs_context=True, in_capture=False):
    def decorate(method):
        @wraps(method)
        def checked(gpu, *arguments):
            name = method.__name__
            gpu.calls[name] += 1
            if needs_context:
                gpu.require_context(name)
            gpu.require(in_capture or not gpu.thread.capturing, f"{name} during a capture")
            if name in gpu.failures:
                raise CudaError(f"{name} failed: {gpu.failures[name].name}", gpu.failures[name])
            return method(gpu, *arguments)

        return checked

    return decorate


class _Thread(threading.local):
    depth = 0
    capturing = False


class FakeGpu:
    """`calls` counts driver calls by name, and `failures` maps a name to the CUresult that it gives."""

    def __init__(self, name="Fake Orin", compute_capability=(8, 7), multiprocessors=8, memory_gib=8):
        self.multiprocessors, self.memory_gib = multiprocessors, memory_gib
        self.name, self.compute_capability = name, compute_capability
        self.calls, self.failures, self.misuse = Counter(), {}, []
        self.thread = _Thread()
        self.memory, self.pinned, self.streams, self.graphs, self.executables = {}, {}, {}, {}, {}
        self.objects = {}  # TensorRT's
        self._handles = itertools.count(1 << 32, 1 << 32)

    def require(self, condition, fault):
        if not condition:
            self.misuse.append(fault)
            raise AssertionError(fault)

    def require_context(self, what):
        self.require(self.thread.depth, f"{what} with no current context")

    def assert_clean(self):
        assert not self.misuse, self.misuse
        kinds = "memory", "pinned", "streams", "graphs", "executables", "objects"
        leaks = {kind: len(getattr(self, kind)) for kind in kinds if getattr(self, kind)}
        assert not leaks, f"leaked: {leaks}"
        assert self.calls["cuCtxPushCurrent"] == self.calls["cuCtxPopCurrent"], "a context was left pushed"

    def add(self, table, value):
        handle = next(self._handles)
        table[handle] = value
        return handle

    def view(self, address, size):
        """Device memory, as bytes."""
        base, offset = address >> 32 << 32, address & 0xFFFFFFFF
        self.require(base in self.memory, "device memory used after free")
        self.require(offset + size <= self.memory[base].size, "device memory used out of bounds")
        return self.memory[base][offset : offset + size]

    def enqueue(self, stream, work):
        stream = self._stream(stream)
        (stream.queue if stream.captured is None else stream.captured).append(work)

    def _stream(self, handle):
        self.require(handle, "the default stream was used")
        return self._live(self.streams, handle)

    def _live(self, table, handle):
        self.require(handle in table, "a handle was used after free")
        return table[handle]

    def _free(self, table, handle):
        self._live(table, handle)
        del table[handle]

    def _host(self, pointer, size):
        self.require(self.pinned.get(pointer, 0) >= size, "an asynchronous copy of memory that is not pinned")
        return np.frombuffer((ctypes.c_uint8 * size).from_address(pointer), np.uint8)

    @_api(needs_context=False)
    def cuInit(self, flags):
        pass

    @_api(needs_context=False)
    def cuDeviceGet(self, ordinal):
        self.require(self.calls["cuInit"], "the driver was not initialized")
        return ordinal

    @_api(needs_context=False)
    def cuDeviceGetName(self, length, device):
        return (self.name.encode() + b"\0").ljust(length, b" ")

    @_api(needs_context=False)
    def cuDeviceGetAttribute(self, attribute, device):
        return self.multiprocessors if attribute == 16 else self.compute_capability[attribute - 75]

    @_api(needs_context=False)
    def cuDeviceTotalMem(self, device):
        return self.memory_gib << 30

    @_api(needs_context=False)
    def cuDevicePrimaryCtxRetain(self, device):
        return _PRIMARY

    @_api(needs_context=False)
    def cuCtxPushCurrent(self, context):
        self.require(context == _PRIMARY, "not the primary context")
        self.thread.depth += 1

    @_api()
    def cuCtxPopCurrent(self):
        self.thread.depth -= 1
        return _PRIMARY

    @_api()
    def cuMemAlloc(self, size):
        return self.add(self.memory, np.full(size, _GARBAGE, np.uint8))

    @_api()
    def cuMemFree(self, address):
        self._free(self.memory, address)

    @_api()
    def cuMemHostRegister(self, pointer, size, flags):
        self.require(not (pointer % mmap.PAGESIZE or size % mmap.PAGESIZE), "pinned part of a page")
        self.require(pointer not in self.pinned, "pinned twice")
        self.pinned[pointer] = size

    @_api()
    def cuMemHostUnregister(self, pointer):
        self._free(self.pinned, pointer)

    @_api()
    def cuStreamCreate(self, flags):
        self.require(flags == 1, "a stream that waits for the default stream")
        return self.add(self.streams, SimpleNamespace(queue=[], captured=None, broken=False))

    @_api()
    def cuStreamDestroy(self, stream):
        self.require(
            self.failures or not self._stream(stream).queue, "a stream was destroyed with work queued"
        )
        self._free(self.streams, stream)

    @_api()
    def cuStreamSynchronize(self, stream):
        queue = self._stream(stream).queue
        while queue:
            queue.pop(0)()

    @_api(in_capture=True)
    def cuMemcpyHtoDAsync(self, address, pointer, size, stream):
        self.enqueue(stream, lambda: np.copyto(self.view(address, size), self._host(pointer, size)))

    @_api(in_capture=True)
    def cuMemcpyDtoHAsync(self, pointer, address, size, stream):
        def copy():
            np.copyto(self._host(pointer, size), self.view(address, size))

        copy.spoil = lambda: self._host(pointer, size).fill(_GARBAGE)  # what an early reader gets
        if not self.thread.capturing:
            copy.spoil()
        self.enqueue(stream, copy)

    @_api()
    def cuStreamBeginCapture(self, stream, mode):
        self.require(isinstance(mode, CUstreamCaptureMode), "the mode must be the enum")
        self._stream(stream).captured, self.thread.capturing = [], True

    @_api(in_capture=True)
    def cuStreamEndCapture(self, stream):
        self.require(self.thread.capturing, "no capture to end")
        stream = self._stream(stream)
        work, stream.captured, self.thread.capturing = stream.captured, None, False
        if stream.broken:
            stream.broken = False
            raise CudaError("invalidated", CUresult.CUDA_ERROR_STREAM_CAPTURE_INVALIDATED)
        return self.add(self.graphs, work)

    @_api()
    def cuGraphInstantiate(self, graph, flags):
        return self.add(self.executables, self._live(self.graphs, graph))

    @_api()
    def cuGraphLaunch(self, executable, stream):
        for work in self._live(self.executables, executable):
            if hasattr(work, "spoil"):
                work.spoil()
            self.enqueue(stream, work)

    @_api()
    def cuGraphDestroy(self, graph):
        self._free(self.graphs, graph)

    @_api()
    def cuGraphExecDestroy(self, executable):
        self._free(self.executables, executable)


DRIVER_CALLS = [name for name in vars(FakeGpu) if name.startswith("cu")]


def bindings_module(gpu):
    def with_status(method):
        @wraps(method)
        def function(*arguments):
            try:
                result = method(*arguments)
            except CudaError as error:
                return (error.args[1],)
            return (CUresult.CUDA_SUCCESS,) if result is None else (CUresult.CUDA_SUCCESS, result)

        return function

    module = ModuleType("cuda.bindings.driver")
    vars(module).update({name: with_status(getattr(gpu, name)) for name in DRIVER_CALLS})
    vars(module).update({enum.__name__: enum for enum in ENUMS})
    return module


def pycuda_module(gpu):
    class Device:
        def __init__(self, ordinal):
            self._device = gpu.cuDeviceGet(ordinal)

        def name(self):
            return gpu.name

        def compute_capability(self):
            return gpu.compute_capability

        def get_attribute(self, attribute):
            return gpu.cuDeviceGetAttribute(attribute, self._device)

        def total_memory(self):
            return gpu.cuDeviceTotalMem(self._device)

        def retain_primary_context(self):
            context = gpu.cuDevicePrimaryCtxRetain(self._device)
            return SimpleNamespace(push=lambda: gpu.cuCtxPushCurrent(context), pop=gpu.cuCtxPopCurrent)

    class Stream:
        handle = None

        def __init__(self, flags=0):
            self.handle = gpu.cuStreamCreate(flags)
            self.synchronize = partial(gpu.cuStreamSynchronize, self.handle)

        def __del__(self):
            if self.handle:
                gpu.cuStreamDestroy(self.handle)

    class DeviceAllocation(int):
        def free(self):
            gpu.cuMemFree(int(self))

    class PagelockedHostAllocation(mmap.mmap):
        def free(self):
            gpu.cuMemHostUnregister(self.pointer)

    def pagelocked_empty(shape, dtype):
        pages = PagelockedHostAllocation(-1, int(np.prod(shape)) * np.dtype(dtype).itemsize)
        array = np.ndarray(shape, dtype, pages)
        array.view(np.uint8).fill(_GARBAGE)
        pages.pointer = array.ctypes.data
        gpu.cuMemHostRegister(pages.pointer, array.nbytes, 0)
        return array

    # The real functions are C++, so no traceback keeps their `stream` alive.
    def memcpy_htod_async(dest, src, stream):
        stream = stream.handle
        gpu.cuMemcpyHtoDAsync(dest, src.ctypes.data, src.nbytes, stream)

    def memcpy_dtoh_async(dest, src, stream):
        stream = stream.handle
        gpu.cuMemcpyDtoHAsync(dest.ctypes.data, src, dest.nbytes, stream)

    module = ModuleType("pycuda.driver")
    vars(module).update(
        Error=CudaError,
        Device=Device,
        device_attribute=SimpleNamespace(MULTIPROCESSOR_COUNT=16),
        Stream=Stream,
        init=lambda flags=0: gpu.cuInit(flags),
        mem_alloc=lambda size: DeviceAllocation(gpu.cuMemAlloc(size)),
        pagelocked_empty=pagelocked_empty,
        memcpy_htod_async=memcpy_htod_async,
        memcpy_dtoh_async=memcpy_dtoh_async,
    )
    return module


@contextmanager
def fake_gpu(adapter=None, **description):
    """Make `open_device` find a FakeGpu, and check at the end that nothing was misused or leaked."""
    with suppress(ImportError):  # PyTorch loads this, and it must not meet the stand-in
        import cuda.bindings.runtime  # noqa: F401
    gpu = FakeGpu(**description)
    with pytest.MonkeyPatch.context() as patch:
        for module in bindings_module(gpu), pycuda_module(gpu):
            patch.setitem(sys.modules, module.__name__, module)
        patch.setitem(os.environ, "RGBD_CUDA", adapter or "")
        yield gpu
        gpu.assert_clean()
