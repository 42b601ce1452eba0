"""The processes that torchrun starts. Without torchrun there is one, of rank 0."""

import os
from dataclasses import dataclass

import torch

from rgbd_edge.core.errors import BackendError


@dataclass(frozen=True)
class Ranks:
    rank: int = 0
    count: int = 1
    count_here: int = 1  # on this machine

    @classmethod
    def launched(cls) -> "Ranks":
        if "TORCHELASTIC_RUN_ID" not in os.environ:
            return cls()
        return cls(*(int(os.environ[name]) for name in ("RANK", "WORLD_SIZE", "LOCAL_WORLD_SIZE")))

    @property
    def leads(self) -> bool:
        return self.rank == 0


ALONE = Ranks()


def pick_device(name: str) -> torch.device:
    """Each rank of a machine takes the GPU of its own number."""
    if name == "cpu" or (name == "auto" and not torch.cuda.is_available()):
        return torch.device("cpu")
    if not torch.cuda.is_available():
        raise BackendError("PyTorch sees no CUDA device. Install a CUDA build of torch, or use --device cpu.")
    index, count = int(os.environ.get("LOCAL_RANK", 0)), torch.cuda.device_count()
    if index >= count:
        raise BackendError(f"There are more ranks than GPUs. Give torchrun --nproc-per-node {count}.")
    torch.cuda.set_device(index)
    return torch.device("cuda", index)
