"""The frames that an export calibrates on, and the others that it is checked on."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import islice
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from rgbd_edge.capture.options import SourceOptions
from rgbd_edge.core.detections import LabelledFrame, Truth
from rgbd_edge.core.errors import InputError
from rgbd_edge.core.files import StrPath
from rgbd_edge.core.frame import Frame
from rgbd_edge.core.resize import at_input_scale
from rgbd_edge.core.spec import ModelSpec
from rgbd_edge.datasets.dataset import Dataset, paths_of, spread
from rgbd_edge.datasets.formats import dataset_splits, is_dataset, open_dataset
from rgbd_edge.sources import open_source, source_paths

if TYPE_CHECKING:
    from typing_extensions import Unpack

MAX_FRAMES = 128  # half to calibrate on, half to check on
MAX_SOURCE_FRAMES = 4096  # read from a recording or a camera, to pick from


@dataclass(frozen=True, eq=False)
class Samples:
    """Frames are kept at the model's scale, so memory does not grow with the camera's resolution."""

    calibration: Sequence[Frame]
    held_out: Sequence[Frame]
    truths: Sequence[Truth] | None = None  # of `held_out`
    labels: tuple[str, ...] = ()
    paths: Sequence[Path] = ()  # every file or folder that they were read from


def read_samples(
    data: StrPath, spec: ModelSpec, count: int = MAX_FRAMES, **source_options: "Unpack[SourceOptions]"
) -> Samples:
    """Evenly spaced frames of a dataset or of any source. A `test` split is never read."""
    if not is_dataset(data):
        frames = _spread_over_source(data, spec, count, source_options)
        if not frames:
            raise InputError(f"{data} holds no frames.")
        return Samples(frames[1::2], frames[::2], paths=source_paths(data, **source_options))
    datasets = _open_splits(data, source_options)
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
        [path for dataset in datasets for path in paths_of(dataset)],
    )


def _open_splits(data: StrPath, options: SourceOptions) -> list[Dataset]:
    """The one to calibrate on, and the one to check on if there is another."""
    given = {name for name, value in options.items() if value is not None and value is not False}
    if unused := sorted(given - {"depth_units_per_meter", "split"}):
        raise InputError(f"The dataset {data} has no use for `{unused[0]}`. Leave it out.")
    splits = [split] if (split := options.get("split")) else dataset_splits(data)
    if not (splits := [split for split in splits if split != "test"]):
        raise InputError(f"The test split of {data} must stay unseen. Give a train or val split.")
    units = options.get("depth_units_per_meter")
    return [open_dataset(data, split, depth_units_per_meter=units) for split in splits[:2]]


def _spread_over_dataset(dataset: Dataset, spec: ModelSpec, count: int) -> list[LabelledFrame]:
    samples = []
    for index in spread(len(dataset), count):
        sample = dataset[index]
        frame = at_input_scale(sample.frame, spec)
        boxes = sample.truth.boxes * np.tile(np.divide(frame.size_px, sample.frame.size_px), 2)
        samples.append(LabelledFrame(frame, replace(sample.truth, boxes=boxes)))
    return samples


def _spread_over_source(source: StrPath, spec: ModelSpec, count: int, options: SourceOptions) -> list[Frame]:
    kept: list[Frame] = []
    every = 1
    with open_source(source, **options) as frames:
        for index, frame in enumerate(islice(frames, count if frames.live else MAX_SOURCE_FRAMES)):
            if index % every == 0:
                kept.append(replace(at_input_scale(frame, spec), name=frame.name or f"frame {index}"))
            if len(kept) > count:  # the length is not known ahead, so thin out while reading
                kept, every = kept[::2], every * 2
    return kept
