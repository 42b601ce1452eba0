"""Boxes on a frame: those that a model found, and the true ones."""

import re
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

import numpy as np

from rgbd_edge.core.errors import InputError
from rgbd_edge.core.frame import Frame

OPTICAL_FRAME = "camera_optical"
_ROW_SHAPES = {
    "boxes": (4,),
    "scores": (),
    "class_ids": (),
    "positions": (3,),
    "sizes_m": (2,),
    "depth_shares": (),
    "track_ids": (),
    "velocities_m_s": (3,),
    "contributions": (2,),
    "shapes": (),
}


@dataclass(frozen=True, eq=False)
class Detections:
    """Parallel arrays, best score first. Index with a mask, slice or index array to keep some rows.

    Arrays whose lengths or shapes disagree, and class ids that name no class, raise an `InputError`.

    Attributes:
        boxes: (n, 4) float32 x1, y1, x2, y2 in frame pixels. The image spans 0 to width, 0 to height.
        scores: (n,) float32 in 0..1.
        class_ids: (n,) integers that index `class_names`.
        positions: (n, 3) float32 meters in `coordinate_frame`, NaN where unknown.
        class_names: Every label that the model knows.
        sizes_m: (n, 2) width and height of each box at its object's distance, NaN where unknown.
        depth_shares: (n,) the share of each box that has valid depth.
        track_ids: (n,) integers from 1, or 0 for a detection that has no track yet. Set by a tracker.
        velocities_m_s: (n, 3) in `coordinate_frame`, NaN where unknown. Set by a tracker.
        coordinate_frame: The camera's optical frame (x right, y down, z forward), or the robot's.
        contributions: (n, 2) the shares of color and of depth in each score. Set by a gated model.
        truncated: All of the model's K candidates passed the threshold, so it may have left objects out.
        shapes: (n,) objects, each a `Shape` with a mask, points and a 3D box. Set by `Detector(shapes=True)`.
    """

    boxes: np.ndarray
    scores: np.ndarray
    class_ids: np.ndarray
    positions: np.ndarray
    class_names: tuple[str, ...] = ()
    sizes_m: np.ndarray | None = None
    depth_shares: np.ndarray | None = None
    track_ids: np.ndarray | None = None
    velocities_m_s: np.ndarray | None = None
    coordinate_frame: str = OPTICAL_FRAME
    contributions: np.ndarray | None = None
    truncated: bool = False
    shapes: np.ndarray | None = None

    def __post_init__(self) -> None:
        own, rows = vars(self), np.shape(self.boxes)[:1] or (0,)
        for name, row in _ROW_SHAPES.items():
            if (values := own[name]) is None and name not in ("boxes", "scores", "class_ids", "positions"):
                continue
            if type(values) is not np.ndarray:
                values = own[name] = np.asarray(values)
            if values.shape != rows + row:
                raise InputError(f"`{name}` must have the shape {rows + row}, not {values.shape}.")
        if ids := self.class_ids.tolist():
            if self.class_ids.dtype.kind not in "iu":
                raise InputError(f"`class_ids` must be integers, not {self.class_ids.dtype}.")
            if min(ids) < 0 or 0 < len(self.class_names) <= max(ids):
                raise InputError(f"`class_ids` must count from 0 into the {len(self.class_names)} names.")

    @classmethod
    def empty(cls, class_names: tuple[str, ...] = (), coordinate_frame: str = OPTICAL_FRAME) -> "Detections":
        """Nothing found. It has every array that a detector and a tracker give, each with no rows."""
        arrays: dict[str, Any] = {
            name: np.empty((0, *row), np.int64 if name.endswith("_ids") else np.float32)
            for name, row in _ROW_SHAPES.items()
            if name not in ("contributions", "shapes")
        }
        return cls(**arrays, class_names=class_names, coordinate_frame=coordinate_frame)

    def replace(self, **changes: Any) -> "Detections":
        """A copy with these fields changed. It shares the other arrays."""
        return Detections(**vars(self) | changes)

    def __len__(self) -> int:
        return len(self.scores)

    def __getitem__(self, rows: np.ndarray | slice | list[int] | int) -> "Detections":
        rows = np.atleast_1d(np.arange(len(self))[rows])
        return self.replace(
            **{name: one[rows] for name, one in vars(self).items() if type(one) is np.ndarray}
        )

    @property
    def labels(self) -> list[str]:
        """The class name of each row."""
        return [self.class_names[class_id] for class_id in self.class_ids]

    @property
    def distances_m(self) -> np.ndarray:
        """From the camera in a straight line, or from the robot along the floor. NaN where unknown."""
        return np.linalg.norm(self.positions[:, : 3 if self.coordinate_frame == OPTICAL_FRAME else 2], axis=1)


def class_list(classes: str | Iterable[str] | None) -> tuple[str, ...] | None:
    """Labels from a list, or from text with commas between them. None stands for all."""
    if classes is None:
        return None
    names = (
        classes if isinstance(classes, Iterable) and not isinstance(classes, str) else str(classes).split(",")
    )
    if not (labels := tuple(dict.fromkeys(label for name in names if (label := str(name).strip())))):
        raise InputError("`classes` names no class. Give at least one, or leave it out for all.")
    return labels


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
    """What a dataset holds at each index."""

    frame: Frame
    truth: Truth


def plain_label(label: str) -> str:
    """Without what differs between spellings of one class."""
    return re.sub(r"[\s_-]", "", label.casefold())
