"""What each architecture that trains by gradient minimizes."""

from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

from torch import Tensor

from rgbd_edge.core.errors import InputError
from rgbd_edge.core.spec import ModelSpec
from rgbd_edge.datasets.dataset import Dataset
from rgbd_edge.models.architecture import Batch
from rgbd_edge.models.compact.loss import dense_loss
from rgbd_edge.models.network import Network
from rgbd_edge.models.yolov2 import PAD_VALUE, SIZE_PX
from rgbd_edge.train.anchors import fit_to_data
from rgbd_edge.train.region_loss import region_loss


class Objective(NamedTuple):
    """`prepare` fits anchors and the like before the network is built, alike for the same data."""

    loss: Callable[[Network, Batch], Tensor]
    prepare: Callable[[ModelSpec, Dataset], ModelSpec] = lambda spec, training: spec
    spec_defaults: Mapping[str, Any] = {}  # where they differ from ModelSpec's


def _anchor_free_loss(network: Network, batch: Batch) -> Tensor:
    return sum(dense_loss(*network.dense(*batch.images(network.spec)), batch).values())


OBJECTIVES: dict[str, Objective] = {
    "compact": Objective(_anchor_free_loss),
    "yolov2": Objective(region_loss, fit_to_data, {"size_px": SIZE_PX, "pad_value": PAD_VALUE}),
}


def objective_of(architecture: str) -> Objective:
    if architecture not in OBJECTIVES:
        raise InputError(
            f"There is no model {architecture!r} to train. Choose from: {', '.join(OBJECTIVES)}."
        )
    return OBJECTIVES[architecture]
