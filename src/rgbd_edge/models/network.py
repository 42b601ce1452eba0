"""What every architecture offers to training and to export."""

import torch
from torch import Tensor, nn

from rgbd_edge.core.spec import ModelSpec

_FEW_CLASSES = 2  # up to here, one sort of all pairs is quicker than two smaller ones


class Network(nn.Module):
    """A detector whose `forward` is the graph contract.

    Attributes:
        class_layers: Submodules whose rows come in blocks: `rows_before_classes`, then one for each label.
    """

    class_layers: tuple[str, ...] = ()
    rows_before_classes = 0

    def __init__(self, spec: ModelSpec) -> None:
        super().__init__()
        self.spec = spec

    def dense(self, color: Tensor | None, depth: Tensor | None) -> tuple[Tensor, Tensor]:
        """Every cell's box (N, cells, 4) in input pixels, and its class logits (N, cells, classes)."""
        raise NotImplementedError

    def features(self, color: Tensor | None, depth: Tensor | None) -> list[Tensor]:
        """The maps that the loss decodes. Training may compute these in half precision."""
        raise NotImplementedError

    def generic_layers(self) -> list[nn.Module]:
        """Early color layers whose pretrained edges and blobs suit any task, so training may skip them."""
        return []

    def unnormalized_layers(self) -> list[nn.Module]:
        """Trained layers whose batch norm was folded in, so that each filter has a scale of its own."""
        return []

    def forward(self, color: Tensor | None = None, depth: Tensor | None = None) -> tuple[Tensor, ...]:
        """`color` (N, H, W, 3) uint8 and `depth` (N, H, W) meters to `boxes`, `scores` and `class_ids`."""
        boxes, logits = self.dense(color, depth)
        boxes, logits, class_ids = top_candidates(boxes, logits, self.spec.max_candidates)
        return boxes, logits.sigmoid(), class_ids


def top_candidates(boxes: Tensor, ranks: Tensor, count: int) -> tuple[Tensor, Tensor, Tensor]:
    """The `count` best pairs of a cell and a class: their boxes, ranks and class ids, best first."""
    classes = ranks.shape[2]
    count, cells = min(count, ranks.shape[1]), None
    if classes > _FEW_CLASSES:
        # The best pairs all lie in the best cells, which saves sorting cells x classes values.
        cells = ranks.amax(dim=2).topk(count).indices
        ranks = _rows(ranks, cells)
    best, pairs = ranks.flatten(1).topk(count)
    if classes == 1:
        return _rows(boxes, pairs), best, torch.zeros_like(pairs, dtype=torch.int32)
    # "//" traces to Equal on booleans, which TensorRT 10.3 excludes.
    places = ((pairs.float() + 0.5) / classes).long()
    return (
        _rows(boxes, places if cells is None else cells.gather(1, places)),
        best,
        (pairs - places * classes).int(),
    )


def _rows(values: Tensor, rows: Tensor) -> Tensor:
    if len(values) == 1:  # as in an export, where this is one operator in place of three
        return values.index_select(1, rows[0])
    return values.gather(1, rows[..., None].expand(-1, -1, values.shape[2]))
