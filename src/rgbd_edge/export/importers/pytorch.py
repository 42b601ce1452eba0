"""Models that run in PyTorch: they are traced, and the graph is held to PyTorch's own result."""

from collections.abc import Sequence
from functools import partial
from pathlib import Path

from rgbd_edge.core.backend import Backend
from rgbd_edge.core.damage import with_sensors_out
from rgbd_edge.core.frame import Frame
from rgbd_edge.core.model_files import is_checkpoint
from rgbd_edge.core.parity import Parity, compare_backends
from rgbd_edge.export.importers.base import ImportedModel, ImportOptions
from rgbd_edge.export.importers.lightnet import import_lightnet
from rgbd_edge.export.tracing import trace
from rgbd_edge.models.checkpoint import load_checkpoint
from rgbd_edge.models.network import Network
from rgbd_edge.runtime.backends.pytorch import TorchBackend


def open_checkpoint(path: Path, options: ImportOptions) -> ImportedModel:
    """One of ours, or Lightnet's."""
    if is_checkpoint(path):
        options.refuse_all_but("size_px", model=path)
        network = load_checkpoint(path, options.size_px)
    else:
        network = import_lightnet(path, options)
    return ImportedModel(network.spec, partial(trace, network), partial(_compare, network))


def _compare(network: Network, backend: Backend, frames: Sequence[Frame]) -> Parity:
    frames = list(with_sensors_out(frames, network.spec))
    return compare_backends(TorchBackend(network), backend, frames, name="PyTorch")
