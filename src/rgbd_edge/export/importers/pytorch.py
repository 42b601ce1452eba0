"""Models that run in PyTorch: they are traced, and the graph is held to PyTorch's own result."""

import os
from collections.abc import Sequence
from functools import partial
from pathlib import Path

import torch
from torch import nn

from rgbd_edge.core.backend import Backend
from rgbd_edge.core.damage import with_sensors_out
from rgbd_edge.core.errors import InputError, ModelError
from rgbd_edge.core.frame import Frame
from rgbd_edge.core.model_files import is_checkpoint
from rgbd_edge.core.parity import Parity, compare_backends
from rgbd_edge.core.spec import DEFAULT_SIZE_PX, ModelSpec
from rgbd_edge.export.importers.base import ImportedModel, ImportOptions
from rgbd_edge.export.importers.lightnet import import_lightnet
from rgbd_edge.export.tracing import trace, trace_foreign
from rgbd_edge.models.checkpoint import load_checkpoint
from rgbd_edge.models.gated.network import Gated
from rgbd_edge.models.network import Network
from rgbd_edge.models.torchvision_heads import (
    TorchvisionDetector,
    TorchvisionOriginal,
    is_torchvision,
    torchvision_settings,
)
from rgbd_edge.models.user_module import UserNetwork, evaluating, load_module, sensors_of
from rgbd_edge.runtime.backends.pytorch import TorchBackend


def open_checkpoint(path: Path, options: ImportOptions) -> ImportedModel:
    """One of ours, or Lightnet's."""
    if is_checkpoint(path):
        options.refuse_all_but("size_px", "max_candidates", model=path)
        network = load_checkpoint(path, options.size_px)
    else:
        taken = "labels", "depth_range_m", "anchors", "channel_order", "fuse_at"
        options.refuse_all_but("size_px", "max_candidates", *taken, model=path)
        network = import_lightnet(path, options)
    if options.max_candidates:
        if isinstance(network, Gated):
            raise InputError(
                f"The candidates of {path} were fixed with its gates. Leave `max_candidates` out."
            )
        network.spec = network.spec.replace(max_candidates=options.max_candidates)
    return ImportedModel(network.spec, partial(trace, network), partial(_compare, network))


def open_module(model: object, options: ImportOptions) -> ImportedModel:
    """A module of the user's, or the name of a function that returns one."""
    module = load_module(model) if isinstance(model, str | os.PathLike) else model
    if not isinstance(module, nn.Module):
        raise InputError(f"`model` is a path or a torch.nn.Module, not a {type(module).__name__}.")
    if isinstance(module, torch.jit.ScriptModule):
        raise ModelError("PyTorch no longer exports TorchScript. Give the module that it was made from.")
    taken = "labels", "size_px", "max_candidates", "inputs", "resize", "pad_value", "nms_iou"
    options.refuse_all_but(*taken, model="A module")
    fields = torchvision_settings(module) if is_torchvision(module) else {}
    fields |= {name: value for name in taken if (value := getattr(options, name)) is not None}
    asks = {"labels": "the classes, in their training order", "size_px": "the input's width and height"}
    if missing := [f"`{name}` ({ask})" for name, ask in asks.items() if name not in fields]:
        raise InputError(f"A module does not describe itself. Add {' and '.join(missing)}.")
    fields = {"inputs": sensors_of(module)} | fields | {"size_px": tuple(fields["size_px"])}
    spec = ModelSpec(architecture="module", depth_encoding="own", **fields)
    if not options.max_candidates:  # K grows with the area, as from our own models' usual size
        spec = spec.replace(size_px=DEFAULT_SIZE_PX).resized(spec.size_px)
    network = UserNetwork(module, spec)

    def compare(backend: Backend, frames: Sequence[Frame]) -> Parity:
        inner = network.module
        original = (
            TorchvisionOriginal(inner, backend.spec) if isinstance(inner, TorchvisionDetector) else network
        )
        with evaluating(network):
            return _compare(original, backend, frames)

    return ImportedModel(spec, evaluating(network)(partial(trace_foreign, network)), compare)


def _compare(network: Network, backend: Backend, frames: Sequence[Frame]) -> Parity:
    frames = list(with_sensors_out(frames, network.spec))
    return compare_backends(TorchBackend(network), backend, frames, name="PyTorch")
