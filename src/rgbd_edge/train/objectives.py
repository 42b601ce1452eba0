"""What each architecture that trains by gradient minimizes."""

from collections.abc import Callable
from typing import NamedTuple

from torch import Tensor

from rgbd_edge.core.errors import InputError
from rgbd_edge.core.spec import ModelSpec
from rgbd_edge.datasets.dataset import Dataset
from rgbd_edge.models.network import Network
from rgbd_edge.train.batches import Batch
from rgbd_edge.train.loss import dense_loss


class Objective(NamedTuple):
    """`prepare` fits anchors and the like before the network is built, alike for the same data."""

    loss: Callable[[Network, Batch], Tensor]
    prepare: Callable[[ModelSpec, Dataset], ModelSpec] = lambda spec, training: spec


def _anchor_free_loss(network: Network, batch: Batch) -> Tensor:
    return dense_loss(*network.dense(*batch.images(network.spec)), batch)


OBJECTIVES: dict[str, Objective] = {
    "compact": Objective(_anchor_free_loss),
}


def objective_of(architecture: str) -> Objective:
    if architecture not in OBJECTIVES:
        raise InputError(
            f"There is no model {architecture!r} to train. Choose from: {', '.join(OBJECTIVES)}."
        )
    return OBJECTIVES[architecture]
