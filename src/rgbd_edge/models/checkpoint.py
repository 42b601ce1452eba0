"""Networks kept in safetensors files that describe themselves."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import msgspec
import safetensors.torch
from safetensors import SafetensorError, safe_open
from torch import Tensor

from rgbd_edge.core.errors import ModelError
from rgbd_edge.core.files import write_atomic
from rgbd_edge.core.spec import ModelSpec
from rgbd_edge.models.network import Network
from rgbd_edge.models.registry import build_network


def save_checkpoint(network: Network, path: Path) -> None:
    write_tensors(path, network.state_dict(), network.spec.to_metadata())


def load_checkpoint(path: Path, size_px: tuple[int, int] | None = None) -> Network:
    """The network in evaluation mode, for its own input size or for `size_px`."""
    weights, metadata = read_tensors(path)
    spec = ModelSpec.from_metadata(metadata, path)
    try:
        network = build_network(spec.resized(size_px or spec.size_px))
        network.load_state_dict(weights)
    except (RuntimeError, msgspec.ValidationError) as error:
        raise ModelError(
            f"{path} does not hold the weights of the {spec.architecture} network that it describes. "
            "Use a file written by rgbd-train."
        ) from error
    return network.eval()


def write_tensors(path: Path, tensors: dict[str, Tensor], metadata: dict[str, str]) -> None:
    plain = {name: tensor.detach().cpu().contiguous() for name, tensor in tensors.items()}
    write_atomic(path, safetensors.torch.save(plain, metadata))


def read_spec(path: Path) -> ModelSpec:
    with _opened(path) as stored:
        return ModelSpec.from_metadata(stored.metadata(), path)


def read_tensors(path: Path) -> tuple[dict[str, Tensor], dict[str, str]]:
    with _opened(path) as stored:
        return {name: stored.get_tensor(name) for name in stored.keys()}, stored.metadata() or {}  # noqa: SIM118


@contextmanager
def _opened(path: Path) -> Iterator[Any]:
    try:
        with safe_open(path, "pt") as stored:
            yield stored
    except SafetensorError as error:
        raise ModelError(
            f"{path} is truncated or is not a safetensors file ({error}). Copy it again."
        ) from error
