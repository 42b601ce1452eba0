"""`Device` on pycuda. Its releases, up to 2026.1, have no graph API, so each frame is enqueued anew."""

from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from functools import cache
from types import ModuleType

import numpy as np

from rgbd_edge.core.errors import BackendError
from rgbd_edge.runtime.backends.tensorrt.device import GpuInfo, no_gpu

_NON_BLOCKING = 1  # CU_STREAM_NON_BLOCKING, for which pycuda has no name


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
        return None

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
        self.gpu = GpuInfo(device.name(), device.compute_capability())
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


@cache  # also because pycuda leaves a context pushed when it drops one that is not current
def open_gpu(driver: ModuleType) -> PycudaDevice:
    try:
        return PycudaDevice(driver)
    except driver.Error as error:
        raise no_gpu(PycudaDevice.adapter, error) from error
