"""Checkpoints on PyTorch's CPU kernels: the reference that exports are compared with."""

from pathlib import Path
from typing import TYPE_CHECKING

from rgbd_edge.core.backend import ALL_OUTPUT_NAMES, Tensors, blank_inputs
from rgbd_edge.core.system import require_torch

if TYPE_CHECKING:
    from rgbd_edge.models.network import Network


class TorchBackend:
    """Runs a network that is in evaluation mode and on the CPU."""

    name = "torch"
    inputs: Tensors

    def __init__(self, network: "Network") -> None:
        import torch

        self.spec = network.spec
        self.inputs = blank_inputs(self.spec)
        self._views = {name: torch.from_numpy(tensor) for name, tensor in self.inputs.items()}
        self._forward = torch.inference_mode()(network.forward)

    def run(self) -> Tensors:
        outputs = self._forward(**self._views)
        return {name: output.numpy() for name, output in zip(ALL_OUTPUT_NAMES, outputs, strict=False)}

    def close(self) -> None:
        self._views = {}


def load(path: Path, threads: int | None, size_px: tuple[int, int] | None = None) -> TorchBackend:
    return TorchBackend(read_network(path, threads, size_px))


def read_network(path: Path, threads: int | None, size_px: tuple[int, int] | None = None) -> "Network":
    require_torch(f"Running the checkpoint {path}")
    import torch

    from rgbd_edge.models.checkpoint import load_checkpoint

    if threads is not None:  # the setting is the whole process's, so it is left alone unless asked for
        torch.set_num_threads(threads)
    return load_checkpoint(path, size_px)
