"""Starting a network from a checkpoint that may have other classes or sensors."""

import logging

from torch import Tensor

from rgbd_edge.core.errors import InputError
from rgbd_edge.models.network import Network

logger = logging.getLogger(__name__)


def transfer_weights(source: Network, target: Network) -> None:
    """Copy every tensor that has the same name and shape. Class rows follow their labels by name."""
    if source.spec.architecture != target.spec.architecture:
        raise InputError(
            f"--init is a {source.spec.architecture} model, not a {target.spec.architecture} one."
        )
    known, state = source.state_dict(), target.state_dict()
    copied = 0
    for name, tensor in state.items():
        if name not in known:
            continue
        if name.startswith(target.class_layers):
            copied += _copy_class_rows(known[name], tensor, source.spec.labels, target)
        elif known[name].shape == tensor.shape:
            tensor.copy_(known[name])
            copied += 1
    logger.info("Took %d of %d tensors from the starting checkpoint.", copied, len(state))


def _copy_class_rows(old: Tensor, new: Tensor, old_labels: tuple[str, ...], target: Network) -> bool:
    shared, labels = target.rows_before_classes, target.spec.labels
    old, new = old.unflatten(0, (-1, shared + len(old_labels))), new.unflatten(0, (-1, shared + len(labels)))
    if old[:, 0].shape != new[:, 0].shape:
        return False
    new[:, :shared] = old[:, :shared]
    for row, label in enumerate(labels):
        # What a one-class model learned is "an object is here", which helps every new class.
        if label in old_labels or len(old_labels) == 1:
            new[:, shared + row] = old[:, shared + (old_labels.index(label) if label in old_labels else 0)]
    return True
