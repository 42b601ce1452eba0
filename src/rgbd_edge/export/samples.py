"""The frames that an export calibrates on, and the others that it is checked on."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import islice
from pathlib import Path

import numpy as np

from rgbd_edge.capture.sources import open_source
from rgbd_edge.core.detections import Truth
from rgbd_edge.core.errors import InputError
from rgbd_edge.core.frame import Frame
from rgbd_edge.datasets.formats import dataset_splits, is_dataset, open_dataset

MAX_FRAMES = 128  # half to calibrate on, half to check on
MAX_SOURCE_FRAMES = 4096  # read from a recording or a camera, to pick from


@dataclass(frozen=True, eq=False)
class Samples:
    """`truths` belongs to `held_out`, and is None where the frames have no labels."""

    calibration: Sequence[Frame]
    held_out: Sequence[Frame]
    truths: Sequence[Truth] | None = None
    labels: tuple[str, ...] = ()


def read_samples(data: str | Path, count: int = MAX_FRAMES, **source_options: object) -> Samples:
    """Evenly spaced frames of a dataset or of any source. A `test` split is never read."""
    if not is_dataset(data):
        frames = _spread_over_source(data, count, source_options)
        if not frames:
            raise InputError(f"{data} holds no frames.")
        return Samples(frames[1::2], frames[::2])
    splits = [split for split in dataset_splits(data) if split != "test"]
    if not splits:
        raise InputError(f"{data} has only a test split, which must stay unseen. Add a train or val split.")
    units = source_options.get("depth_units_per_meter")
    datasets = [open_dataset(data, split, depth_units_per_meter=units) for split in splits[:2]]  # type: ignore[arg-type]
    validation = datasets[1] if len(datasets) > 1 else ()
    held_out = [validation[index] for index in _spread(len(validation), count // 2)]
    rest = [datasets[0][index] for index in _spread(len(datasets[0]), count - len(held_out))]
    # A small validation split is topped up, since AP on a handful of frames is mostly noise.
    lent = set(_spread(len(rest), max(0, (len(rest) - len(held_out) + 1) // 2)))
    held_out += [rest[index] for index in sorted(lent)]
    return Samples(
        [sample.frame for index, sample in enumerate(rest) if index not in lent],
        [sample.frame for sample in held_out],
        [sample.truth for sample in held_out],
        datasets[0].labels,
    )


def _spread(total: int, count: int) -> list[int]:
    return np.linspace(0, total - 1, min(total, count)).round().astype(int).tolist()


def _spread_over_source(source: str | Path, count: int, options: dict[str, object]) -> list[Frame]:
    kept: list[Frame] = []
    every = 1
    with open_source(source, **options) as frames:
        for index, frame in enumerate(islice(frames, count if frames.live else MAX_SOURCE_FRAMES)):
            if index % every == 0:
                kept.append(replace(frame, name=frame.name or f"frame {index}"))
            if len(kept) > count:  # the length is not known ahead, so thin out while reading
                kept, every = kept[::2], every * 2
    return kept
