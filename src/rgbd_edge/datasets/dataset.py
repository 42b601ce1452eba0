"""What training and evaluation read."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from copy import deepcopy
from dataclasses import dataclass
from pathlib import Path
from typing import Protocol

import numpy as np

from rgbd_edge.capture.frame_files import FrameFiles
from rgbd_edge.core.detections import LabelledFrame, Truth
from rgbd_edge.core.errors import InputError
from rgbd_edge.core.frame import Frame
from rgbd_edge.core.images import image_size_px
from rgbd_edge.core.spec import Inputs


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


_collected: ContextVar[list[InputError] | None] = ContextVar("problems", default=None)


def report(error: InputError) -> None:
    """Raise `error`. Inside `collecting`, record it and return, so that the reader can skip the item."""
    problems = _collected.get()
    if problems is None:
        raise error
    problems.append(error)


@contextmanager
def collecting() -> Iterator[list[InputError]]:
    """Yield the list that `report` fills until the block ends."""
    problems: list[InputError] = []
    token = _collected.set(problems)
    try:
        yield problems
    finally:
        _collected.reset(token)


MAX_OVERSHOOT_PX = 2.0  # rounding and 1-based corners put boxes this far past the edge


class Reader(Protocol):
    def read(self, files: FrameFiles) -> Frame: ...


@dataclass(frozen=True, eq=False)
class FileDataset:
    labels: tuple[str, ...]
    reader: Reader
    files: Sequence[FrameFiles]
    truths: Sequence[Truth]

    def __len__(self) -> int:
        return len(self.files)

    def __getitem__(self, index: int) -> LabelledFrame:
        # A copy, so that augmenting in place cannot move the labels of the next epoch.
        return LabelledFrame(self.reader.read(self.files[index]), deepcopy(self.truths[index]))


def clip_boxes(boxes: np.ndarray, size_px: tuple[int, int], names: Sequence[str]) -> np.ndarray:
    """Clip (n, 4) corners to the image. A box that is empty or well outside is refused by its name."""
    clipped = boxes.clip(0, size_px * 2)
    inside = (np.abs(boxes - clipped) <= MAX_OVERSHOOT_PX).all(axis=1)
    for row in np.flatnonzero(~inside | (clipped[:, 2:] <= clipped[:, :2]).any(axis=1)).tolist():
        empty = (boxes[row, 2:] <= boxes[row, :2]).any()
        cause = "has no area" if empty else f"lies outside its {size_px[0]}x{size_px[1]} image"
        corners = ", ".join(f"{value:g}" for value in boxes[row])
        raise InputError(f"{names[row]} {cause}: its corners are {corners}. Correct or remove the box.")
    return clipped.astype(np.float32)


def checked_truth(
    boxes: Sequence[Sequence[float]] | np.ndarray,
    class_ids: Sequence[int],
    ignored: Sequence[bool],
    size_px: tuple[int, int],
    names: Sequence[str],
) -> Truth:
    """One frame's labels, clipped. Each box that `clip_boxes` refuses is reported and left out."""
    corners = np.array(boxes, np.float64).reshape(-1, 4)
    kept = np.ones(len(corners), bool)
    try:
        clipped = clip_boxes(corners, size_px, names)
    except InputError:
        for row, name in enumerate(names):
            try:
                clip_boxes(corners[row : row + 1], size_px, [name])
            except InputError as error:
                report(error)
                kept[row] = False
        clipped = clip_boxes(corners[kept], size_px, [])
    return Truth(clipped, np.array(class_ids, np.int64)[kept], np.array(ignored, bool)[kept])


def frame_size_px(
    files: FrameFiles, stated_px: tuple[int | None, int | None] = (None, None), stated_in: Path | None = None
) -> tuple[int, int]:
    """The size of the frame's images, which must agree with each other and with the labels."""
    picture = files.color or files.depth
    assert picture is not None
    width, height = image_size_px(picture)
    if files.color and files.depth and (depth_px := image_size_px(files.depth)) != (width, height):
        raise InputError(
            f"{files.color} is {width}x{height} but {files.depth} is {depth_px[0]}x{depth_px[1]}. "
            "Depth must be aligned to the color camera; resizing alone would misplace it. "
            "If a labelling tool resized the color images, export them again without resizing."
        )
    if (stated_px[0] or width, stated_px[1] or height) != (width, height):
        raise InputError(
            f"{picture} is {width}x{height} but {stated_in} labelled it at {stated_px[0]}x{stated_px[1]}, so "
            "its boxes would be misplaced. Export the labels without resizing or rotating."
        )
    return width, height


SENSORS = ("color", "depth")
_SAMPLED_FRAMES = 200


def sensors_in(frame: Frame) -> set[str]:
    images = zip(SENSORS, (frame.color, frame.depth), strict=True)
    return {sensor for sensor, image in images if image is not None and (image > 0).any()}


def require_sensors(dataset: Dataset, split: str, inputs: Inputs) -> None:
    absent = set(SENSORS) if inputs == "both" else {inputs}
    for index in spread(len(dataset), _SAMPLED_FRAMES):
        absent -= sensors_in(dataset[index].frame)
        if not absent:
            return
    other = ", or train with --inputs ".join(["", *(sensor for sensor in SENSORS if sensor not in absent)])
    raise InputError(
        f"The {split} split has no {' or '.join(sorted(absent))}, which --inputs {inputs} needs. "
        f"Add those images{other}."
    )
