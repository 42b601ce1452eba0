"""A dataset of image files. Each label format only has to list its frames and their boxes."""

from collections.abc import Sequence
from copy import deepcopy
from dataclasses import dataclass

import numpy as np

from rgbd_edge.capture.frame_files import FrameFiles, FrameReader
from rgbd_edge.core.detections import LabelledFrame, Truth
from rgbd_edge.core.errors import InputError

MAX_OVERSHOOT_PX = 2.0  # rounding and 1-based corners put boxes this far past the edge


@dataclass(frozen=True, eq=False)
class FileDataset:
    labels: tuple[str, ...]
    reader: FrameReader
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
