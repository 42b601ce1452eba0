"""Decoded frames, kept in memory while they fit. The rest are read each time."""

from pathlib import Path

import cv2
import numpy as np
import psutil

from rgbd_edge.core.detections import LabelledFrame, Truth
from rgbd_edge.core.frame import Frame
from rgbd_edge.core.resize import place, resize_depth
from rgbd_edge.core.spec import ModelSpec
from rgbd_edge.core.system import ROOT, read_system_file
from rgbd_edge.datasets.dataset import Dataset

MEMORY_SHARE = 0.35
_DETAIL = 2  # frames are kept at up to this many times the model's scale, for zooming in
_LIMIT_FILES = ("memory.max", "memory/memory.limit_in_bytes")  # of control groups, versions 2 and 1


def usable_memory_bytes(root: Path = ROOT) -> int:
    """The memory that this process may use, which in a container is less than the machine's."""
    limits = (read_system_file(root / "sys/fs/cgroup" / name) for name in _LIMIT_FILES)
    return min([psutil.virtual_memory().total, *(int(limit) for limit in limits if limit.isdecimal())])


class FrameCache:
    """A dataset whose frames are shrunk to what `spec` can use, or left whole without one."""

    def __init__(self, dataset: Dataset, spec: ModelSpec | None, memory_share: float) -> None:
        self.labels = dataset.labels
        self._dataset, self._spec = dataset, spec
        self._kept: dict[int, LabelledFrame] = {}
        self._room_bytes = int(usable_memory_bytes() * memory_share)

    def __len__(self) -> int:
        return len(self._dataset)

    def __getitem__(self, index: int) -> LabelledFrame:
        if index in self._kept:
            return self._kept[index]
        sample = _shrink(self._dataset[index], self._spec) if self._spec else self._dataset[index]
        size_bytes = sum(
            image.nbytes for image in (sample.frame.color, sample.frame.depth) if image is not None
        )
        if size_bytes <= self._room_bytes:
            self._room_bytes -= size_bytes
            self._kept[index] = sample
        return sample

    def fill(self) -> None:
        """Decode now, so that loader workers inherit the frames and keep none of their own."""
        for index in range(len(self)):
            self[index]
            if index not in self._kept:
                break
        self._room_bytes = 0


def _shrink(sample: LabelledFrame, spec: ModelSpec) -> LabelledFrame:
    frame, truth = sample.frame, sample.truth
    scale = min(1.0, _DETAIL * float(place(frame.size_px, spec.size_px, spec.resize).scale.max()))
    width, height = (max(1, round(side * scale)) for side in frame.size_px)
    color = depth = None
    if frame.color is not None:
        color = cv2.resize(frame.color, (width, height), interpolation=cv2.INTER_AREA)
    if frame.depth is not None:
        depth = np.empty((height, width), np.float32)
        resize_depth(frame.depth, depth)
    boxes = truth.boxes * np.tile(np.array([width, height], np.float32) / frame.size_px, 2)
    return LabelledFrame(Frame(color, depth), Truth(boxes, truth.class_ids, truth.ignored))
