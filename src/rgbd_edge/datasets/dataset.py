"""What training and evaluation read."""

from typing import Protocol

import numpy as np

from rgbd_edge.core.detections import LabelledFrame


class Dataset(Protocol):
    """One split. Frames are read when asked for, and the object can be pickled for loader workers."""

    @property
    def labels(self) -> tuple[str, ...]:
        """The class names that `Truth.class_ids` index. Every split of a dataset has the same."""

    def __len__(self) -> int: ...

    def __getitem__(self, index: int) -> LabelledFrame: ...


def spread(total: int, count: int) -> list[int]:
    """At most `count` evenly spaced indices below `total`."""
    return np.linspace(0, total - 1, min(total, count)).round().astype(int).tolist()
