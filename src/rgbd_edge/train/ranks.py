"""The processes that torchrun starts. Without torchrun there is one, of rank 0."""

import atexit
import os
from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Literal, TypeVar

from rgbd_edge.core.errors import BackendError, InputError, RgbdError

if TYPE_CHECKING:
    import torch

Device = Literal["auto", "cpu", "cuda"]
T = TypeVar("T")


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

    def require_batch_size(self, batch_size: int) -> None:
        if batch_size % self.count or batch_size < 2 * self.count:
            raise InputError(
                f"{self.count} ranks split each batch. Make `batch_size` a multiple of that, "
                f"and at least {2 * self.count}."
            )

    def join(self, device: str) -> None:
        """Connect the ranks. `from_leader` and `average` need it, and every rank must call them alike."""
        from torch import distributed

        if self.count > 1 and not distributed.is_initialized():
            on_gpus = pick_device(device).type == "cuda"
            distributed.init_process_group("cpu:gloo,cuda:nccl" if on_gpus else "gloo")
            atexit.register(distributed.destroy_process_group)

    def from_leader(self, work: Callable[[], T]) -> T:
        """Only the leader does `work`. Every rank gets its result, or its complaint."""
        import torch

        if self.count == 1:
            return work()
        outcome: list[Any] = [None, None]
        if self.leads:
            try:
                outcome[0] = work()
            except (RgbdError, OSError) as error:
                outcome[1] = error
        torch.distributed.broadcast_object_list(outcome, device=torch.device("cpu"))
        if outcome[1] is not None:
            raise outcome[1]
        return outcome[0]

    def average(self, tensors: list["torch.Tensor"]) -> None:
        """Replace each tensor by its mean over the ranks, in one exchange."""
        import torch

        if self.count == 1:
            return
        flat = torch.cat([tensor.flatten() for tensor in tensors]) / self.count
        torch.distributed.all_reduce(flat)
        for tensor, mean in zip(tensors, flat.split([tensor.numel() for tensor in tensors]), strict=True):
            tensor.copy_(mean.view(tensor.shape))


ALONE = Ranks()


def pick_device(name: str) -> "torch.device":
    """Each rank of a machine takes the GPU of its own number."""
    import torch

    if name == "cpu" or (name == "auto" and not torch.cuda.is_available()):
        return torch.device("cpu")
    if not torch.cuda.is_available():
        raise BackendError("PyTorch sees no CUDA device. Install torch with CUDA, or set `device` to cpu.")
    index, count = int(os.environ.get("LOCAL_RANK", 0)), torch.cuda.device_count()
    if index >= count:
        raise BackendError(f"There are more ranks than GPUs. Give torchrun --nproc-per-node {count}.")
    torch.cuda.set_device(index)
    return torch.device("cuda", index)
