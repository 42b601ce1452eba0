"""What training gives to an architecture, and what it gets from one."""

from typing import NamedTuple

import torch
from torch import Tensor

from rgbd_edge.core.spec import ModelSpec

Loss = dict[str, Tensor]  # the parts by name; training minimizes their sum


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
