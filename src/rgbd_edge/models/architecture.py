"""What training gives to an architecture, and what it gets from one."""

import logging
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import torch
from torch import Tensor

from rgbd_edge.core.spec import Inputs, ModelSpec
from rgbd_edge.datasets.dataset import Dataset
from rgbd_edge.models.network import Network

_logger = logging.getLogger(__name__)

_ANY_OBJECT = "object"
Loss = dict[str, Tensor]  # the parts by name; training minimizes their sum


class Start(NamedTuple):
    """What a run asks an architecture to start from."""

    spec: ModelSpec
    training: Dataset
    source: Network | None  # a checkpoint of the same architecture
    pretrained: bool  # whether layers that `source` leaves unfilled may get published weights
    seed: int
    mirror: bool
    load: Callable[[Path], Network]  # for further checkpoints that its options name


class Stage(NamedTuple):
    """A network for one sensor that is trained first. The final run gets its checkpoint as `option`."""

    inputs: Inputs
    option: str


class Architecture(NamedTuple):
    """All that the rest of the library knows about one.

    Attributes:
        build: The network of a spec, with weights still to be loaded.
        start: Takes a `Start` and any of `start_options`. None if the network is not made by training.
        loss: Takes the network, its `features` and a `Batch`. None if `start` already solves the weights.
        options: Those that a user may set in the spec.
        start_options: Those that matter only to `start`. `dataset_options` among them name datasets.
        levels: The values of its `fuse_at` option.
        spec_defaults: Where they differ from those of `ModelSpec`.
        first_stage: From a run's inputs and options to what must be trained before it.
        stream_option: The start option that takes a depth-only checkpoint for the depth stream.
    """

    build: Callable[[ModelSpec], Network]
    start: Callable[..., Network] | None = None
    loss: Callable[[Any, list[Tensor], "Batch"], Loss] | None = None
    options: tuple[str, ...] = ()
    start_options: tuple[str, ...] = ()
    dataset_options: tuple[str, ...] = ()
    levels: range = range(0)
    spec_defaults: Mapping[str, Any] = {}
    first_stage: Callable[[Inputs | None, Mapping[str, Any]], Stage | None] = lambda inputs, options: None
    stream_option: str | None = None


class Batch(NamedTuple):
    """Images as the graph takes them, and labels padded to (N, objects)."""

    color: Tensor
    depth: Tensor
    boxes: Tensor
    class_ids: Tensor
    counted: Tensor  # False for padding and for ignore regions
    ignored: Tensor
    labelled: Tensor = torch.ones(1, 1, dtype=torch.bool)  # (N, classes); of the others, nothing is known

    @property
    def size_px(self) -> tuple[int, int]:
        return self.depth.shape[2], self.depth.shape[1]

    def images(self, spec: ModelSpec) -> tuple[Tensor | None, Tensor | None]:
        """Color and depth, with None for a sensor that the model does not use."""
        return self.color if spec.uses_color else None, self.depth if spec.uses_depth else None

    def to(self, device: torch.device) -> "Batch":
        return Batch(*(tensor.to(device, non_blocking=True) for tensor in self))


def paired_iou(first: Tensor, second: Tensor) -> Tensor:
    (ax1, ay1, ax2, ay2), (bx1, by1, bx2, by2) = first.unbind(-1), second.unbind(-1)
    shared = (ax2.minimum(bx2) - ax1.maximum(bx1)).relu() * (ay2.minimum(by2) - ay1.maximum(by1)).relu()
    return shared / ((ax2 - ax1) * (ay2 - ay1) + (bx2 - bx1).relu() * (by2 - by1).relu() - shared + 1e-9)


def transfer_weights(source: Network, target: Network, labels: Sequence[str] = ()) -> None:
    """Copy every tensor that has the same name and shape. Class rows follow their labels by name.

    `labels` are the target's classes as the source calls them, if it does so differently.
    """
    labels, shared = labels or target.spec.labels, target.rows_before_classes
    known, state = source.state_dict(), target.state_dict()
    copied = 0
    for name, tensor in state.items():
        if name not in known:
            continue
        if name.startswith(target.class_layers):
            copied += _copy_class_rows(known[name], tensor, source.spec.labels, labels, shared)
        elif known[name].shape == tensor.shape:
            tensor.copy_(known[name])
            copied += 1
    _logger.info("Took %d of %d tensors from the starting checkpoint.", copied, len(state))


def _copy_class_rows(
    old: Tensor, new: Tensor, old_labels: Sequence[str], labels: Sequence[str], shared: int
) -> bool:
    old, new = old.unflatten(0, (-1, shared + len(old_labels))), new.unflatten(0, (-1, shared + len(labels)))
    if old[:, 0].shape != new[:, 0].shape:
        return False
    new[:, :shared] = old[:, :shared]
    # What a model learned of any object, or of its only class, helps every new class.
    general = old_labels[0] if len(old_labels) == 1 else _ANY_OBJECT
    for row, label in enumerate(labels):
        if (source := label if label in old_labels else general) in old_labels:
            new[:, shared + row] = old[:, shared + old_labels.index(source)]
    return True
