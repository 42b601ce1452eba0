"""Simulated scenes as a dataset, named "simulated" or "simulated:N" for N training scenes."""

import re
from dataclasses import dataclass, replace

import numpy as np

from rgbd_edge.capture.simulated import FIRST_SEED
from rgbd_edge.capture.simulation import KINDS, render_scene
from rgbd_edge.core.detections import LabelledFrame, Truth
from rgbd_edge.core.errors import InputError

_DEFAULT_SCENES = {"train": 2000, "val": 100, "test": 100}
_SEEDS_PER_SPLIT = FIRST_SEED // len(_DEFAULT_SCENES)
MAX_SCENES = 10_000_000


@dataclass(frozen=True)
class SimulatedDataset:
    """One scene a seed. Everything is an "object", unless `by_kind` makes a class of each shape."""

    seeds: range
    size_px: tuple[int, int] = (320, 240)
    by_kind: bool = False

    @property
    def labels(self) -> tuple[str, ...]:
        return tuple(KINDS) if self.by_kind else ("object",)

    def __len__(self) -> int:
        return len(self.seeds)

    def __getitem__(self, index: int) -> LabelledFrame:
        seed = self.seeds[index]
        scene = render_scene(seed, self.size_px)
        class_ids = (
            np.asarray(scene.kinds, np.int64) if self.by_kind else np.zeros(len(scene.boxes), np.int64)
        )
        return LabelledFrame(
            replace(scene.frame, name=f"scene{seed}"), Truth(scene.boxes, class_ids, scene.ignored)
        )


def splits(name: str) -> list[str]:
    return list(_DEFAULT_SCENES) if name.partition(":")[0] == "simulated" else []


def open_split(name: str, split: str) -> SimulatedDataset:
    scenes = dict(_DEFAULT_SCENES)
    _, colon, count = name.partition(":")
    if colon:
        if not re.fullmatch(r"\d{1,9}", count) or not 0 < int(count) <= MAX_SCENES:
            raise InputError(
                f"{name!r} needs a number of scenes from 1 to {MAX_SCENES}, as in simulated:500."
            )
        scenes["train"] = int(count)
    first = list(scenes).index(split) * _SEEDS_PER_SPLIT
    return SimulatedDataset(range(first, first + scenes[split]))
