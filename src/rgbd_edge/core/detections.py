"""Boxes on a frame: those that a model found, and the true ones."""

from dataclasses import dataclass, fields, replace

import numpy as np

from rgbd_edge.core.frame import Frame


@dataclass(frozen=True, eq=False)
class Detections:
    """Parallel arrays, best score first. Index with a mask, slice or index array to keep some rows.

    Attributes:
        boxes: (n, 4) float32 x1, y1, x2, y2 in frame pixels. The image spans 0 to width, 0 to height.
        scores: (n,) float32 in 0..1.
        class_ids: (n,) integers that index `class_names`.
        positions: (n, 3) float32 meters in the camera's optical frame, NaN where unknown.
        class_names: Every label that the model knows.
    """

    boxes: np.ndarray
    scores: np.ndarray
    class_ids: np.ndarray
    positions: np.ndarray
    class_names: tuple[str, ...] = ()

    def __len__(self) -> int:
        return len(self.scores)

    def __getitem__(self, rows: np.ndarray | slice | list[int] | int) -> "Detections":
        rows = np.atleast_1d(np.arange(len(self))[rows])
        values = {field.name: getattr(self, field.name) for field in fields(self)}
        kept: dict = {name: value[rows] for name, value in values.items() if isinstance(value, np.ndarray)}
        return replace(self, **kept)

    @property
    def labels(self) -> list[str]:
        """The class name of each row."""
        return [self.class_names[class_id] for class_id in self.class_ids]


@dataclass(frozen=True, eq=False)
class Truth:
    """The labels of one frame.

    Attributes:
        boxes: (n, 4) float32 x1, y1, x2, y2 in frame pixels.
        class_ids: (n,) int64 that index the dataset's labels.
        ignored: (n,) bool. Finding or missing these regions is neither rewarded nor penalized.
    """

    boxes: np.ndarray
    class_ids: np.ndarray
    ignored: np.ndarray


@dataclass(frozen=True, eq=False)
class LabelledFrame:
    frame: Frame
    truth: Truth
