"""Building networks, and keeping them in safetensors files that describe themselves."""

from collections.abc import Callable
from pathlib import Path

import msgspec
import safetensors.torch
from safetensors import SafetensorError, safe_open
from torch import Tensor

from rgbd_edge.core.errors import InputError, ModelError
from rgbd_edge.core.files import write_atomic
from rgbd_edge.core.spec import ModelSpec
from rgbd_edge.models.combo_hod import ComboHod
from rgbd_edge.models.compact.network import Compact
from rgbd_edge.models.gated import Gated
from rgbd_edge.models.network import Network
from rgbd_edge.models.yolov2 import YoloV2

ARCHITECTURES: dict[str, Callable[[ModelSpec, bool], Network]] = {
    "compact": Compact,
    "gated": Gated,
    "combo-hod": ComboHod,
    "yolov2": YoloV2,
}


def build_network(spec: ModelSpec, pretrained: bool = False) -> Network:
    if spec.architecture not in ARCHITECTURES:
        raise InputError(f"There is no model {spec.architecture!r}. Choose from: {', '.join(ARCHITECTURES)}.")
    return ARCHITECTURES[spec.architecture](spec, pretrained)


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


def read_tensors(path: Path) -> tuple[dict[str, Tensor], dict[str, str]]:
    try:
        with safe_open(path, "pt") as stored:
            return {name: stored.get_tensor(name) for name in stored.keys()}, stored.metadata() or {}  # noqa: SIM118
    except SafetensorError as error:
        raise ModelError(
            f"{path} is truncated or is not a safetensors file ({error}). Copy it again."
        ) from error
