"""The little of CUDA that an engine needs, and the choice of the library that provides it."""

import os
from collections.abc import Callable
from contextlib import AbstractContextManager
from dataclasses import dataclass
from importlib import import_module
from typing import Protocol

import numpy as np

from rgbd_edge.core.errors import BackendError

CHOICE_VARIABLE = "RGBD_CUDA"
# By preference: the library's module, and ours in this package, which has `open_gpu(driver)`.
ADAPTERS = {
    "cuda-bindings": ("cuda.bindings.driver", "bindings_adapter"),
    "pycuda": ("pycuda.driver", "pycuda_adapter"),
}
_INSTALL = {
    "cuda-bindings": 'Run: pip install "cuda-bindings<13" for CUDA 12 (JetPack 6), or cuda-bindings for 13.',
    "pycuda": f"Run: pip install pycuda, or unset {CHOICE_VARIABLE}.",
}


@dataclass(frozen=True)
class GpuInfo:
    name: str
    compute_capability: tuple[int, int]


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


def open_device() -> Device:
    """Open the GPU with the library that RGBD_CUDA names, or else the first one installed."""
    choice = os.environ.get(CHOICE_VARIABLE, "").strip().lower()
    if choice and choice not in ADAPTERS:
        raise BackendError(
            f"{CHOICE_VARIABLE} is {choice!r}. Set it to {' or '.join(ADAPTERS)}, or unset it."
        )
    names = [choice] if choice else list(ADAPTERS)
    for name in names:
        library, adapter = ADAPTERS[name]
        try:
            driver = import_module(library)
        except ModuleNotFoundError:
            continue
        except ImportError as error:  # pycuda links to the driver
            raise no_gpu(name, error) from error
        return import_module(f"{__package__}.{adapter}").open_gpu(driver)
    raise BackendError(f"TensorRT needs {' or '.join(names)} to reach the GPU. {_INSTALL[names[0]]}")


def no_gpu(adapter: str, cause: Exception) -> BackendError:
    summary = str(cause).strip().partition("\n")[0][:200]
    return BackendError(
        f"{adapter} finds no usable NVIDIA GPU and driver ({summary}). Install the driver or JetPack, check "
        "CUDA_VISIBLE_DEVICES, and start a container with --runtime nvidia. Or use --backend onnxruntime."
    )
