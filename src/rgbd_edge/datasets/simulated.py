"""Simulated scenes as a dataset, with ":N" after either name for N training scenes.

"simulated" holds objects on tables. "simulated:stills" holds those and rooms, and labels people too.
"""

import re
from dataclasses import dataclass, replace

import numpy as np

from rgbd_edge.capture.simulated import FIRST_SEED
from rgbd_edge.capture.simulation import render_any, render_scene
from rgbd_edge.capture.simulation.objects import OBJECT_KINDS, PERSON
from rgbd_edge.core.detections import LabelledFrame, Truth
from rgbd_edge.core.errors import InputError

_DEFAULT_SCENES = {"train": 2000, "val": 100, "test": 100}
_SEEDS_PER_SPLIT = FIRST_SEED // len(_DEFAULT_SCENES)
MAX_SCENES = 10_000_000


@dataclass(frozen=True)
class SimulatedDataset:
    """One scene a seed. Each shape is an "object", unless `by_kind` makes a class of it.

    With `people`, most scenes are rooms, and "person" is the last label.
    """

    seeds: range
    size_px: tuple[int, int] = (320, 240)
    by_kind: bool = False
    people: bool = False

    @property
    def labels(self) -> tuple[str, ...]:
        return (OBJECT_KINDS if self.by_kind else ("object",)) + ("person",) * self.people

    def __len__(self) -> int:
        return len(self.seeds)

    def __getitem__(self, index: int) -> LabelledFrame:
        seed = self.seeds[index]
        scene = (render_any if self.people else render_scene)(seed, self.size_px)
        class_ids = scene.kinds if self.by_kind else (scene.kinds == PERSON).astype(np.int64)
        labelled = class_ids < len(self.labels)
        truth = Truth(scene.boxes[labelled], class_ids[labelled], scene.ignored[labelled])
        return LabelledFrame(replace(scene.frame, name=f"scene{seed}"), truth)


def splits(name: str) -> list[str]:
    return list(_DEFAULT_SCENES) if name.partition(":")[0] == "simulated" else []


def open_split(name: str, split: str) -> SimulatedDataset:
    scenes = dict(_DEFAULT_SCENES)
    people = name.startswith("simulated:stills")
    suffix = name.removeprefix("simulated:stills" if people else "simulated")
    count = suffix.removeprefix(":")
    if suffix:
        if not re.fullmatch(r":\d{1,9}", suffix) or not 0 < int(count) <= MAX_SCENES:
            raise InputError(
                f"{name!r} needs a number of scenes from 1 to {MAX_SCENES}, as in simulated:500."
            )
        scenes["train"] = int(count)
    first = list(scenes).index(split) * _SEEDS_PER_SPLIT
    return SimulatedDataset(range(first, first + scenes[split]), people=people)
