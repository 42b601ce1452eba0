"""`Device` on NVIDIA's cuda-bindings, 12.8 and later. Host memory is pinned in place."""

from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from functools import cache, partial
from types import ModuleType
from typing import Any

import numpy as np

from rgbd_edge.core.errors import BackendError
from rgbd_edge.runtime.backends.tensorrt.device import GpuInfo, no_gpu

_NAME_BYTES = 256


def call(function: Callable[..., tuple[Any, ...]], *arguments: object) -> Any:
    """The bindings return a status and then any result, and do not raise."""
    status, *results = function(*arguments)
    if status != 0:
        raise BackendError(f"{function.__name__} failed: {status.name}")
    return results[0] if results else None


class BindingsStream:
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
        attributes = driver.CUdevice_attribute
        major = call(
            driver.cuDeviceGetAttribute, attributes.CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR, device
        )
        minor = call(
            driver.cuDeviceGetAttribute, attributes.CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR, device
        )
        self.gpu = GpuInfo(name, (major, minor))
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


@cache
def open_gpu(driver: ModuleType) -> BindingsDevice:
    try:
        return BindingsDevice(driver)
    except (BackendError, RuntimeError) as error:  # the latter where the driver's library is missing
        raise no_gpu(BindingsDevice.adapter, error) from error
