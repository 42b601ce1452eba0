"""Checkpoints on PyTorch in eager mode. Its CPU kernels are the reference that exports are compared with."""

import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, nullcontext
from pathlib import Path
from typing import TYPE_CHECKING, Any, cast

from rgbd_edge.core.backend import ALL_OUTPUT_NAMES, Tensors, blank_inputs
from rgbd_edge.core.errors import BackendError
from rgbd_edge.core.system import require_torch

if TYPE_CHECKING:
    from rgbd_edge.models.network import Network

DEVICE = "cuda"
_precision_lock = threading.Lock()


class TorchBackend:
    """Runs a network that is in evaluation mode and on the CPU."""

    name = "torch"
    inputs: Tensors

    def __init__(self, network: "Network") -> None:
        import torch

        self.spec = network.spec
        self.inputs = blank_inputs(self.spec)
        self._views = {name: torch.from_numpy(tensor) for name, tensor in self.inputs.items()}
        self._forward: Any = torch.inference_mode()(network.forward)

    def run(self) -> Tensors:
        outputs = self._forward(**self._views)
        return {name: output.numpy() for name, output in zip(ALL_OUTPUT_NAMES, outputs, strict=False)}

    def close(self) -> None:
        self._views, self._forward = {}, None


def load(path: Path, threads: int | None, size_px: tuple[int, int] | None = None) -> TorchBackend:
    return TorchBackend(read_network(path, threads, size_px))


def read_network(path: Path, threads: int | None, size_px: tuple[int, int] | None = None) -> "Network":
    require_torch(f"Running the checkpoint {path}")
    import torch

    from rgbd_edge.models.checkpoint import load_checkpoint

    if threads is not None:  # the setting is the whole process's, so it is left alone unless asked for
        torch.set_num_threads(threads)
    return load_checkpoint(path, size_px)


class TorchCudaBackend(TorchBackend):
    """Moves a network that is in evaluation mode to the GPU.

    Args:
        exact: Keep TF32 off, as a parity reference must. False leaves PyTorch's own settings.
    """

    name = "torch-cuda"

    def __init__(self, network: "Network", exact: bool = True) -> None:
        import torch

        if not torch.cuda.is_available():
            raise BackendError(
                f"PyTorch {torch.__version__} finds no usable NVIDIA GPU. Install the driver and a PyTorch "
                "built for this machine's CUDA, or use `backend` torch."
            )
        super().__init__(network.to(DEVICE))
        self._precision = _without_tf32 if exact else nullcontext

    def run(self) -> Tensors:
        with self._precision():
            outputs = self._forward(**{name: view.to(DEVICE) for name, view in self._views.items()})
        return {name: output.cpu().numpy() for name, output in zip(ALL_OUTPUT_NAMES, outputs, strict=False)}


def load_on_gpu(path: Path, threads: int | None) -> TorchCudaBackend:
    return TorchCudaBackend(read_network(path, threads))


@contextmanager
def _without_tf32() -> Iterator[None]:
    """The settings are the whole process's, so they are put back for the program's other networks."""
    import torch

    backends: Any = torch.backends
    owners, name, off = (backends.cudnn, backends.cuda.matmul), "allow_tf32", cast(object, False)
    if hasattr(backends.cudnn, "conv"):  # from PyTorch 2.9, where the two ways must not be mixed
        owners, name, off = (backends.cudnn.conv, backends.cuda.matmul), "fp32_precision", "ieee"
    with _precision_lock, ExitStack() as afterwards:
        for owner in owners:
            afterwards.callback(setattr, owner, name, getattr(owner, name))
            setattr(owner, name, off)
        yield
