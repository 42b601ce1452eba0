"""Checkpoints on PyTorch's CUDA kernels, in eager mode."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from pathlib import Path
from typing import TYPE_CHECKING, Any

from rgbd_edge.core.backend import ALL_OUTPUT_NAMES, Tensors, blank_inputs
from rgbd_edge.core.errors import BackendError
from rgbd_edge.runtime.backends.pytorch import read_network

if TYPE_CHECKING:
    from rgbd_edge.models.network import Network

DEVICE = "cuda"
_precision_lock = threading.Lock()


class TorchCudaBackend:
    """Moves a network that is in evaluation mode to the GPU.

    Args:
        exact: Keep TF32 off, as a parity reference must. False leaves PyTorch's own settings.
    """

    name = "torch-cuda"
    inputs: Tensors

    def __init__(self, network: "Network", exact: bool = True) -> None:
        import torch

        if not torch.cuda.is_available():
            raise BackendError(
                f"PyTorch {torch.__version__} finds no usable NVIDIA GPU. Install the driver and a PyTorch "
                "built for this machine's CUDA, or use --backend torch."
            )
        self.spec = network.spec
        self.inputs = blank_inputs(self.spec)
        self._views = {name: torch.from_numpy(tensor) for name, tensor in self.inputs.items()}
        self._forward: Any = torch.inference_mode()(network.to(DEVICE).forward)
        self._precision = _without_tf32 if exact else nullcontext

    def run(self) -> Tensors:
        with self._precision():
            outputs = self._forward(**{name: view.to(DEVICE) for name, view in self._views.items()})
        return {name: output.cpu().numpy() for name, output in zip(ALL_OUTPUT_NAMES, outputs, strict=False)}

    def close(self) -> None:
        self._views, self._forward = {}, None


def load(path: Path, threads: int | None) -> TorchCudaBackend:
    return TorchCudaBackend(read_network(path, threads))


@contextmanager
def _without_tf32() -> Iterator[None]:
    """The settings are the whole process's, so they are put back for the program's other networks."""
    import torch

    backends: Any = torch.backends
    convolution, product = backends.cudnn.conv, backends.cuda.matmul
    with _precision_lock:
        before = convolution.fp32_precision, product.fp32_precision
        convolution.fp32_precision = product.fp32_precision = "ieee"
        try:
            yield
        finally:
            convolution.fp32_precision, product.fp32_precision = before
