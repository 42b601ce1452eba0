"""Opening a dataset, whatever its label format."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from rgbd_edge.core.errors import InputError
from rgbd_edge.datasets import simulated
from rgbd_edge.datasets.dataset import Dataset
from rgbd_edge.datasets.formats import bop, coco, kitti, voc, yolo


@dataclass(frozen=True)
class Format:
    """`splits` is empty for a path in another format. `open_split` also takes the depth units per meter."""

    layout: str
    splits: Callable[[str], list[str]]
    open_split: Callable[[str, str, float | None], Dataset]


# The first match wins, so names come before paths.
FORMATS = (
    Format("'simulated'", simulated.splits, simulated.open_split),
    Format("a KITTI folder with image_2/ and label_2/", kitti.splits, kitti.open_split),
    Format("BOP scenes with scene_gt.json", bop.splits, bop.open_split),
    Format(
        "a COCO file, or a folder with one a split, such as train.json beside color/ and depth/",
        coco.splits,
        coco.open_split,
    ),
    Format("YOLO's data.yaml or its folder", yolo.splits, yolo.open_split),
    Format("a folder of Pascal VOC files", voc.splits, voc.open_split),
)


def is_dataset(path: str | Path) -> bool:
    return any(candidate.splits(str(path)) for candidate in FORMATS)


def dataset_splits(path: str | Path) -> list[str]:
    """The names of the splits, with train, val and test first."""
    return _recognize(str(path))[1]


def open_dataset(path: str | Path, split: str, *, depth_units_per_meter: float | None = None) -> Dataset:
    """Open one split. Its labels are checked and its files found now; pixels are read later."""
    path = str(path)
    found, splits = _recognize(path)
    if split not in splits:
        raise InputError(f"{path} has no split {split!r}. Choose from: {', '.join(splits)}.")
    return found.open_split(path, split, depth_units_per_meter)


def _recognize(path: str) -> tuple[Format, list[str]]:
    for candidate in FORMATS:
        if splits := candidate.splits(path):
            return candidate, splits
    cause = f"{path} is not a dataset" if Path(path).exists() else f"There is no dataset {path}"
    raise InputError(f"{cause}. Give {', or '.join(row.layout for row in FORMATS)}.")
