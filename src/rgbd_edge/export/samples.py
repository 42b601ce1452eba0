"""The frames that an export calibrates on, and the others that it is checked on."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import islice
from pathlib import Path

import numpy as np

from rgbd_edge.core.detections import LabelledFrame, Truth
from rgbd_edge.core.errors import InputError
from rgbd_edge.core.frame import Frame
from rgbd_edge.core.resize import at_input_scale
from rgbd_edge.core.spec import ModelSpec
from rgbd_edge.datasets.dataset import Dataset, spread
from rgbd_edge.datasets.formats import dataset_splits, is_dataset, open_dataset
from rgbd_edge.sources import open_source

MAX_FRAMES = 128  # half to calibrate on, half to check on
MAX_SOURCE_FRAMES = 4096  # read from a recording or a camera, to pick from


@dataclass(frozen=True, eq=False)
class Samples:
    """Frames are kept at the model's scale, so memory does not grow with the camera's resolution."""

    calibration: Sequence[Frame]
    held_out: Sequence[Frame]
    truths: Sequence[Truth] | None = None  # of `held_out`
    labels: tuple[str, ...] = ()


def read_samples(
    data: str | Path, spec: ModelSpec, count: int = MAX_FRAMES, **source_options: object
) -> Samples:
    """Evenly spaced frames of a dataset or of any source. A `test` split is never read."""
    if not is_dataset(data):
        frames = _spread_over_source(data, spec, count, source_options)
        if not frames:
            raise InputError(f"{data} holds no frames.")
        return Samples(frames[1::2], frames[::2])
    splits = [split for split in dataset_splits(data) if split != "test"]
    if not splits:
        raise InputError(f"{data} has only a test split, which must stay unseen. Add a train or val split.")
    units = source_options.get("depth_units_per_meter")
    datasets = [open_dataset(data, split, depth_units_per_meter=units) for split in splits[:2]]  # type: ignore[arg-type]
    held_out = _spread_over_dataset(datasets[1], spec, count // 2) if len(datasets) > 1 else []
    rest = _spread_over_dataset(datasets[0], spec, count - len(held_out))
    # A small validation split is topped up, since a handful of frames would show little.
    lent = spread(len(rest), max(0, (len(rest) - len(held_out) + 1) // 2))
    held_out += [rest[index] for index in lent]
    return Samples(
        [sample.frame for index, sample in enumerate(rest) if index not in lent],
        [sample.frame for sample in held_out],
        [sample.truth for sample in held_out],
        datasets[0].labels,
    )


def _spread_over_dataset(dataset: Dataset, spec: ModelSpec, count: int) -> list[LabelledFrame]:
    samples = []
    for index in spread(len(dataset), count):
        sample = dataset[index]
        frame = at_input_scale(sample.frame, spec)
        boxes = sample.truth.boxes * np.tile(np.divide(frame.size_px, sample.frame.size_px), 2)
        samples.append(LabelledFrame(frame, replace(sample.truth, boxes=boxes)))
    return samples


def _spread_over_source(
    source: str | Path, spec: ModelSpec, count: int, options: dict[str, object]
) -> list[Frame]:
    kept: list[Frame] = []
    every = 1
    with open_source(source, **options) as frames:
        for index, frame in enumerate(islice(frames, count if frames.live else MAX_SOURCE_FRAMES)):
            if index % every == 0:
                kept.append(replace(at_input_scale(frame, spec), name=frame.name or f"frame {index}"))
            if len(kept) > count:  # the length is not known ahead, so thin out while reading
                kept, every = kept[::2], every * 2
    return kept
