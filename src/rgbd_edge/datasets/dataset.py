"""What training and evaluation read: a listing of frames, with their labels."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from copy import deepcopy
from dataclasses import dataclass
from pathlib import Path
from typing import Protocol

import numpy as np

from rgbd_edge.capture.frame_files import FrameFiles, FrameReader
from rgbd_edge.core.detections import LabelledFrame, Truth
from rgbd_edge.core.errors import InputError
from rgbd_edge.core.frame import Frame
from rgbd_edge.core.spec import Inputs

SENSORS = ("color", "depth")
_SAMPLED_FRAMES = 200
_collected: ContextVar[list[InputError] | None] = ContextVar("problems", default=None)
_noted: ContextVar[dict[str, list[str]] | None] = ContextVar("notes", default=None)


class Dataset(Protocol):
    """One split. Frames are read when asked for, and the object can be pickled for loader workers."""

    @property
    def labels(self) -> tuple[str, ...]:
        """The class names that `Truth.class_ids` index. Every split of a dataset has the same."""

    def __len__(self) -> int: ...

    def __getitem__(self, index: int) -> LabelledFrame: ...


@dataclass(frozen=True, eq=False)
class FileDataset:
    """A split that is stored as files. `paths` holds every file or folder that it reads, wherever it lies.

    `notes` counts what was mended in its labels.
    """

    labels: tuple[str, ...]
    files: Sequence[FrameFiles]
    truths: Sequence[Truth]
    paths: tuple[Path, ...]
    reader: FrameReader
    notes: tuple[str, ...] = ()

    def __len__(self) -> int:
        return len(self.files)

    def __getitem__(self, index: int) -> LabelledFrame:
        # A copy, so that augmenting in place cannot move the labels of the next epoch.
        return LabelledFrame(self.reader.read(self.files[index]), deepcopy(self.truths[index]))


def paths_of(dataset: Dataset) -> tuple[Path, ...]:
    """What no output may replace or join. A dataset that is not stored as files has none."""
    return getattr(dataset, "paths", ())


def spread(total: int, count: int) -> list[int]:
    """At most `count` evenly spaced indices below `total`."""
    return np.linspace(0, total - 1, min(total, count)).round().astype(int).tolist()


def sensors_in(frame: Frame) -> set[str]:
    """Black color and depth without a value count as absent."""
    images = zip(SENSORS, (frame.color, frame.depth), strict=True)
    return {sensor for sensor, image in images if image is not None and (image > 0).any()}


def require_sensors(dataset: Dataset, split: str, inputs: Inputs) -> None:
    absent = set(SENSORS) if inputs == "both" else {inputs}
    for index in spread(len(dataset), _SAMPLED_FRAMES):
        absent -= sensors_in(dataset[index].frame)
        if not absent:
            return
    other = ", or train with `inputs` ".join(["", *(sensor for sensor in SENSORS if sensor not in absent)])
    raise InputError(
        f"The {split} split has no {' or '.join(sorted(absent))}, which `inputs` {inputs} needs. "
        f"Add those images{other}."
    )


def report(problem: InputError | str) -> None:
    """Tell of a fault in one item. Training stops at the first, and a check wants them all.

    So this raises, except inside `collecting`, where it returns and the reader skips the item.
    """
    error = InputError(problem) if isinstance(problem, str) else problem
    if (problems := _collected.get()) is None:
        raise error
    problems.append(error)


@contextmanager
def reported() -> Iterator[None]:
    """`report` an `InputError` of the block."""
    try:
        yield
    except InputError as error:
        report(error)


@contextmanager
def collecting() -> Iterator[list[InputError]]:
    """Yield the list that `report` fills until the block ends."""
    token = _collected.set(problems := list[InputError]())
    try:
        yield problems
    finally:
        _collected.reset(token)


def note(what: str, where: str) -> None:
    """Count an item that was mended or left out. `what` names its kind, in the plural."""
    if (notes := _noted.get()) is not None:
        notes.setdefault(what, []).append(where)


@contextmanager
def noting() -> Iterator[dict[str, list[str]]]:
    """Yield the items of each kind that `note` counts until the block ends."""
    token = _noted.set(notes := dict[str, list[str]]())
    try:
        yield notes
    finally:
        _noted.reset(token)
