"""The frames that a run trains and validates on."""

import os
from bisect import bisect_right
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import accumulate, combinations
from typing import cast

import cv2
import numpy as np

from rgbd_edge.bench.accuracy import check_labels
from rgbd_edge.core.detections import LabelledFrame, plain_label
from rgbd_edge.core.errors import InputError
from rgbd_edge.core.files import StrPath
from rgbd_edge.core.frame import Frame
from rgbd_edge.core.spec import Inputs
from rgbd_edge.datasets.dataset import Dataset, require_sensors
from rgbd_edge.datasets.formats import dataset_splits, open_dataset
from rgbd_edge.datasets.simulated import SimulatedDataset

DatasetLike = StrPath | Dataset
# The depth encoding reads slopes of log depth, in which a strong edge of 50 gray levels becomes a 5% step.
_DEPTHS_M = (2 * np.exp((128 - np.arange(256)) / 1000)).astype(np.float32)


def open_split(dataset: DatasetLike, split: str, depth_units_per_meter: float | None) -> Dataset:
    """That split of a dataset's name or path. A `Dataset` is one split already."""
    if isinstance(dataset, str | os.PathLike):
        return open_dataset(dataset, split, depth_units_per_meter=depth_units_per_meter)
    if not all(hasattr(dataset, name) for name in ("labels", "__len__", "__getitem__")):
        raise InputError(
            f"A {type(dataset).__name__} is not a dataset. Give a path, or what open_dataset returns."
        )
    return dataset


def open_validation(
    datasets: Sequence[DatasetLike], validation: DatasetLike | None, depth_units_per_meter: float | None
) -> list[Dataset]:
    """`validation`, or else the `val` splits of `datasets`. Simulated scenes count only without real ones."""
    if validation is not None:
        return [open_split(validation, "val", depth_units_per_meter)]
    named = [one for one in datasets if isinstance(one, str | os.PathLike) and "val" in dataset_splits(one)]
    splits = [open_split(one, "val", depth_units_per_meter) for one in named]
    return [one for one in splits if not isinstance(one, SimulatedDataset)] or splits


def as_list(datasets: DatasetLike | Sequence[DatasetLike]) -> list[DatasetLike]:
    if not isinstance(datasets, list | tuple) or hasattr(datasets, "labels"):
        return [cast(DatasetLike, datasets)]
    if not datasets:
        raise InputError("`dataset` is an empty list. Give at least one dataset.")
    return list(datasets)


def require_usable(training: Dataset, validation: Dataset | None, inputs: Inputs) -> None:
    for split, dataset in ("train", training), ("val", validation):
        if dataset is not None:
            if not any(len(dataset[index].truth.boxes) for index in range(len(dataset))):
                raise InputError(f"The {split} split has no labelled object. Label some of its frames.")
            # A model for both sensors can learn from a set that has one. A model for one sensor cannot.
            for part in dataset.parts if isinstance(dataset, Joined) and inputs != "both" else [dataset]:
                require_sensors(part, split, inputs)
    if validation is not None:
        check_labels(training.labels, validation.labels)


@dataclass(frozen=True, eq=False)
class Part:
    """One of several datasets, with the class ids of the whole. `labelled` marks the classes that it has."""

    dataset: Dataset
    labels: tuple[str, ...]

    @cached_property
    def labelled(self) -> np.ndarray:
        return np.array([label in self.dataset.labels for label in self.labels])

    @cached_property
    def _class_ids(self) -> np.ndarray:
        return np.array([self.labels.index(label) for label in self.dataset.labels], np.int64)

    def __len__(self) -> int:
        return len(self.dataset)

    def __getitem__(self, index: int) -> LabelledFrame:
        sample = self.dataset[index]
        truth = replace(sample.truth, class_ids=self._class_ids[sample.truth.class_ids])
        return LabelledFrame(sample.frame, truth)


class Joined:
    """Datasets one after another, with their classes joined by name in the order of their first mention."""

    def __init__(self, datasets: Sequence[Dataset]) -> None:
        self.labels = tuple(dict.fromkeys(label for dataset in datasets for label in dataset.labels))
        for first, second in combinations(datasets, 2):
            spellings = {plain_label(label): label for label in first.labels if label not in second.labels}
            for label in set(second.labels) - set(first.labels):
                if other := spellings.get(plain_label(label)):
                    raise InputError(
                        f"One dataset has the class {other!r} and another has {label!r}. "
                        "Classes are joined by name, so spell them alike, or tell them apart clearly."
                    )
        self.parts = [Part(dataset, self.labels) for dataset in datasets if len(dataset)]
        self._starts = [0, *accumulate(map(len, self.parts))]

    def __len__(self) -> int:
        return self._starts[-1]

    def __getitem__(self, index: int) -> LabelledFrame:
        number = bisect_right(self._starts, index) - 1
        return self.parts[number][index - self._starts[number]]

    def labels_at(self, index: int) -> tuple[str, ...]:
        """The classes that were labelled in that frame. Others may be there without a box."""
        return self.parts[bisect_right(self._starts, index) - 1].dataset.labels


def joined(datasets: Sequence[Dataset]) -> Dataset:
    return datasets[0] if len(datasets) == 1 else Joined(datasets)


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
