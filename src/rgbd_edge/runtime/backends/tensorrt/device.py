"""The little of CUDA that an engine needs, on cuda-bindings or on pycuda."""

import os
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager, suppress
from dataclasses import dataclass
from functools import cache, partial
from importlib import import_module
from types import ModuleType
from typing import Any, Protocol

import numpy as np

from rgbd_edge.core.errors import BackendError, brief

CHOICE_VARIABLE = "RGBD_CUDA"
_INSTALL = {
    "cuda-bindings": 'Run: pip install "cuda-bindings<13" for CUDA 12 (JetPack 6), or cuda-bindings for 13.',
    "pycuda": f"Run: pip install pycuda, or unset {CHOICE_VARIABLE}.",
}
_NAME_BYTES = 256
_NON_BLOCKING = 1  # CU_STREAM_NON_BLOCKING, for which pycuda has no name


@dataclass(frozen=True)
class GpuInfo:
    """Every Orin has the same name and capability. Its model and power mode show only in the other two."""

    name: str
    compute_capability: tuple[int, int]
    multiprocessors: int
    memory_gib: int


class Stream(Protocol):
    """A queue of GPU work that never waits for the default stream. Use it inside `Device.current()`."""

    handle: int

    def mirror(self, host: np.ndarray) -> int:
        """Ready `host`, whole pages of bytes, for copies. Return the address of a device buffer as large."""

    def upload(self, host: np.ndarray, address: int) -> None: ...

    def download(self, host: np.ndarray, address: int) -> None:
        """Like `upload`, this only queues the copy."""

    def synchronize(self) -> None: ...

    def capture(self, enqueue: Callable[[], None]) -> Callable[[], None] | None:
        """Record what `enqueue` queues as a CUDA graph, and return its launch. None without a graph API."""

    def close(self) -> None:
        """Release the stream, and all that `mirror` and `capture` made."""


class Device(Protocol):
    """The first visible GPU, through the primary context, which TensorRT and PyTorch also use.

    As with the CUDA runtime, that context is kept until the process ends. Failures raise BackendError.
    """

    adapter: str
    gpu: GpuInfo

    def current(self) -> AbstractContextManager[None]:
        """Make the context current in this thread, then put back whichever was."""

    def open_stream(self) -> Stream: ...


def call(function: Callable[..., tuple[Any, ...]], *arguments: object) -> Any:
    """The bindings return a status and then any result, and do not raise."""
    status, *results = function(*arguments)
    if status != 0:
        raise BackendError(f"{function.__name__} failed: {status.name}")
    return results[0] if results else None


class BindingsStream:
    """On NVIDIA's cuda-bindings, 12.8 and later. Host memory is pinned in place."""

    def __init__(self, driver: ModuleType) -> None:
        self._driver = driver
        self._stream = call(driver.cuStreamCreate, int(driver.CUstream_flags.CU_STREAM_NON_BLOCKING))
        self.handle = int(self._stream)
        self._owned = ExitStack()
        self._owned.callback(call, driver.cuStreamDestroy, self._stream)

    def mirror(self, host: np.ndarray) -> int:
        driver = self._driver
        call(driver.cuMemHostRegister, host.ctypes.data, host.nbytes, 0)
        self._owned.callback(lambda: call(driver.cuMemHostUnregister, host.ctypes.data))  # keeps `host` alive
        pointer = call(driver.cuMemAlloc, host.nbytes)
        self._owned.callback(call, driver.cuMemFree, pointer)
        return int(pointer)

    def upload(self, host: np.ndarray, address: int) -> None:
        call(self._driver.cuMemcpyHtoDAsync, address, host.ctypes.data, host.nbytes, self._stream)

    def download(self, host: np.ndarray, address: int) -> None:
        call(self._driver.cuMemcpyDtoHAsync, host.ctypes.data, address, host.nbytes, self._stream)

    def synchronize(self) -> None:
        call(self._driver.cuStreamSynchronize, self._stream)

    def capture(self, enqueue: Callable[[], None]) -> Callable[[], None]:
        driver = self._driver
        # The global mode would make other threads' allocations fail meanwhile, PyTorch's included.
        mode = driver.CUstreamCaptureMode.CU_STREAM_CAPTURE_MODE_THREAD_LOCAL
        call(driver.cuStreamBeginCapture, self._stream, mode)
        try:
            enqueue()
        except BaseException:
            with suppress(BackendError):  # a broken capture must be ended too, and that reports it again
                call(driver.cuGraphDestroy, call(driver.cuStreamEndCapture, self._stream))
            raise
        graph = call(driver.cuStreamEndCapture, self._stream)
        self._owned.callback(call, driver.cuGraphDestroy, graph)
        executable = call(driver.cuGraphInstantiate, graph, 0)
        self._owned.callback(call, driver.cuGraphExecDestroy, executable)
        return partial(call, driver.cuGraphLaunch, executable, self._stream)

    def close(self) -> None:
        self._owned.close()


class BindingsDevice:
    adapter = "cuda-bindings"

    def __init__(self, driver: ModuleType) -> None:
        self._driver = driver
        call(driver.cuInit, 0)
        device = call(driver.cuDeviceGet, 0)
        name = call(driver.cuDeviceGetName, _NAME_BYTES, device).partition(b"\0")[0].decode()
        major, minor, multiprocessors = (
            call(
                driver.cuDeviceGetAttribute,
                getattr(driver.CUdevice_attribute, f"CU_DEVICE_ATTRIBUTE_{key}"),
                device,
            )
            for key in ("COMPUTE_CAPABILITY_MAJOR", "COMPUTE_CAPABILITY_MINOR", "MULTIPROCESSOR_COUNT")
        )
        memory_gib = round(call(driver.cuDeviceTotalMem, device) / 2**30)
        self.gpu = GpuInfo(name, (major, minor), multiprocessors, memory_gib)
        self._context = call(driver.cuDevicePrimaryCtxRetain, device)

    @contextmanager
    def current(self) -> Iterator[None]:
        call(self._driver.cuCtxPushCurrent, self._context)
        try:
            yield
        finally:
            call(self._driver.cuCtxPopCurrent)

    def open_stream(self) -> BindingsStream:
        return BindingsStream(self._driver)


class PycudaStream:
    """Copies through pinned buffers of its own, as pycuda's `register_host_memory` is broken."""

    def __init__(self, driver: ModuleType) -> None:
        self._driver = driver
        self._stream = driver.Stream(_NON_BLOCKING)
        self.handle = self._stream.handle
        self._owned = ExitStack()
        self._pinned: dict[int, np.ndarray] = {}  # by device address
        self._arriving: dict[int, np.ndarray] = {}

    def mirror(self, host: np.ndarray) -> int:
        pinned = self._driver.pagelocked_empty(host.shape, host.dtype)
        self._owned.callback(pinned.base.free)
        allocation = self._driver.mem_alloc(host.nbytes)
        self._owned.callback(allocation.free)
        self._pinned[int(allocation)] = pinned
        return int(allocation)

    def upload(self, host: np.ndarray, address: int) -> None:
        np.copyto(self._pinned[address], host)
        self._driver.memcpy_htod_async(address, self._pinned[address], self._stream)

    def download(self, host: np.ndarray, address: int) -> None:
        self._driver.memcpy_dtoh_async(self._pinned[address], address, self._stream)
        self._arriving[address] = host

    def synchronize(self) -> None:
        self._stream.synchronize()
        while self._arriving:
            address, host = self._arriving.popitem()
            np.copyto(host, self._pinned[address])

    def capture(self, enqueue: Callable[[], None]) -> None:
        """Its releases, up to 2026.1, have no graph API, so each frame is enqueued anew."""

    def close(self) -> None:
        self._stream = None  # pycuda destroys a stream with its last reference
        self._pinned.clear()
        self._owned.close()


class PycudaDevice:
    adapter = "pycuda"

    def __init__(self, driver: ModuleType) -> None:
        self._driver = driver
        driver.init()
        device = driver.Device(0)
        self.gpu = GpuInfo(
            device.name(),
            device.compute_capability(),
            device.get_attribute(driver.device_attribute.MULTIPROCESSOR_COUNT),
            round(device.total_memory() / 2**30),
        )
        self._context = device.retain_primary_context()

    @contextmanager
    def current(self) -> Iterator[None]:
        try:
            self._context.push()
            try:
                yield
            finally:
                self._context.pop()
        except self._driver.Error as error:
            raise BackendError(str(error)) from error

    def open_stream(self) -> PycudaStream:
        return PycudaStream(self._driver)


# By preference, with the module of each library.
ADAPTERS: dict[str, tuple[str, Callable[[ModuleType], Device]]] = {
    "cuda-bindings": ("cuda.bindings.driver", BindingsDevice),
    "pycuda": ("pycuda.driver", PycudaDevice),
}


def open_device() -> Device:
    """Open the GPU with the library that RGBD_CUDA names, or else the first one installed."""
    choice = os.environ.get(CHOICE_VARIABLE, "").strip().lower()
    if choice and choice not in ADAPTERS:
        raise BackendError(
            f"{CHOICE_VARIABLE} is {choice!r}. Set it to {' or '.join(ADAPTERS)}, or unset it."
        )
    names = [choice] if choice else list(ADAPTERS)
    for name in names:
        try:
            driver = import_module(ADAPTERS[name][0])
        except ModuleNotFoundError:
            continue
        except ImportError as error:  # pycuda links to the driver
            raise _no_gpu(name, error) from error
        return open_gpu(name, driver)
    raise BackendError(f"TensorRT needs {' or '.join(names)} to reach the GPU. {_INSTALL[names[0]]}")


@cache  # also because pycuda leaves a context pushed when it drops one that is not current
def open_gpu(adapter: str, driver: ModuleType) -> Device:
    try:
        return ADAPTERS[adapter][1](driver)
    # cuda-bindings raises a RuntimeError where the driver's library is missing, and pycuda has its own.
    except (BackendError, getattr(driver, "Error", RuntimeError)) as error:
        raise _no_gpu(adapter, error) from error


def _no_gpu(adapter: str, cause: Exception) -> BackendError:
    return BackendError(
        f"{adapter} finds no usable NVIDIA GPU and driver ({brief(cause)}). Install the driver or JetPack, "
        "check CUDA_VISIBLE_DEVICES, and start a container with --runtime nvidia. On a Jetson, the user must "
        "be in the groups video and render. Or use `backend` onnxruntime."
    )
