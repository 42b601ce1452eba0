"""Color images presented as depth, so that a depth stream can start from what edges look like in color."""

from dataclasses import dataclass

import cv2
import numpy as np

from rgbd_edge.core.detections import LabelledFrame
from rgbd_edge.core.frame import Frame
from rgbd_edge.datasets.dataset import Dataset

# The depth encoding reads slopes of log depth, in which a strong edge of 50 gray levels becomes a 5% step.
_DEPTHS_M = (2 * np.exp((128 - np.arange(256)) / 1000)).astype(np.float32)


@dataclass(frozen=True)
class GrayAsDepth:
    """Each frame's depth is replaced by a relief of its brightness. Brighter is nearer."""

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
