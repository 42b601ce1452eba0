"""The frames that a run trains and validates on."""

import os
from dataclasses import dataclass

import cv2
import numpy as np

from rgbd_edge.core.detections import LabelledFrame
from rgbd_edge.core.errors import InputError
from rgbd_edge.core.files import StrPath
from rgbd_edge.core.frame import Frame
from rgbd_edge.core.spec import Inputs
from rgbd_edge.datasets.dataset import Dataset, require_sensors
from rgbd_edge.datasets.formats import dataset_splits, open_dataset

# The depth encoding reads slopes of log depth, in which a strong edge of 50 gray levels becomes a 5% step.
_DEPTHS_M = (2 * np.exp((128 - np.arange(256)) / 1000)).astype(np.float32)


def open_split(dataset: StrPath | Dataset, split: str, depth_units_per_meter: float | None) -> Dataset:
    """That split of a dataset's name or path. A `Dataset` is one split already."""
    if isinstance(dataset, str | os.PathLike):
        return open_dataset(os.fspath(dataset), split, depth_units_per_meter=depth_units_per_meter)
    if not all(hasattr(dataset, name) for name in ("labels", "__len__", "__getitem__")):
        raise InputError(
            f"A {type(dataset).__name__} is not a dataset. Give a path, or what open_dataset returns."
        )
    return dataset


def open_validation(
    dataset: StrPath | Dataset, validation: StrPath | Dataset | None, depth_units_per_meter: float | None
) -> Dataset | None:
    """`validation`, or else the `val` split of `dataset` if it has one."""
    if validation is not None:
        return open_split(validation, "val", depth_units_per_meter)
    if isinstance(dataset, str | os.PathLike) and "val" in dataset_splits(os.fspath(dataset)):
        return open_split(dataset, "val", depth_units_per_meter)
    return None


def require_usable(training: Dataset, validation: Dataset | None, inputs: Inputs) -> None:
    for split, dataset in ("train", training), ("val", validation):
        if dataset is not None:
            if not any(len(dataset[index].truth.boxes) for index in range(len(dataset))):
                raise InputError(f"The {split} split has no labelled object. Label some of its frames.")
            require_sensors(dataset, split, inputs)


@dataclass(frozen=True)
class GrayAsDepth:
    """Each frame's depth is replaced by a relief of its brightness. Brighter is nearer.

    A depth stream can so start from what edges look like in color.
    """

    dataset: Dataset

    @property
    def labels(self) -> tuple[str, ...]:
        return self.dataset.labels

    def __len__(self) -> int:
        return len(self.dataset)

    def __getitem__(self, index: int) -> LabelledFrame:
        sample = self.dataset[index]
        color = sample.frame.color
        if color is None:
            return sample
        return LabelledFrame(
            Frame(color, cv2.LUT(cv2.cvtColor(color, cv2.COLOR_RGB2GRAY), _DEPTHS_M)), sample.truth
        )
