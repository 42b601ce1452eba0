"""Opening a dataset, whatever its label format. Each format is one module, and one row of FORMATS."""

import logging
import os
from itertools import islice
from pathlib import Path
from types import ModuleType
from typing import NamedTuple

from rgbd_edge.calibrate.rig_files import CAMERA_FILE
from rgbd_edge.capture.folder import color_folder_of
from rgbd_edge.capture.frame_files import color_images, entries, subfolders
from rgbd_edge.capture.options import SourceOptions, check_options
from rgbd_edge.core.errors import InputError
from rgbd_edge.core.files import StrPath
from rgbd_edge.datasets import simulated
from rgbd_edge.datasets.dataset import Dataset, FileDataset, noting
from rgbd_edge.datasets.formats import bop, coco, kitti, tools, voc, yolo
from rgbd_edge.datasets.formats.label_files import Split, starts_like
from rgbd_edge.datasets.splitting import in_order, split_folders

logger = logging.getLogger(__name__)

_MAX_PEEKED = 8  # folders, or files of one kind, that are looked into to explain a refusal
# Label files that are not read, by their suffix and their start.
_OTHER_LABELS = (
    (".json", rb'(?s).*"(_via_|shape_attributes)', "is a file of the VGG Image Annotator"),
    (".json", rb'(?s)\s*\[.*"coordinates"', "holds CreateML labels"),
    (
        ".json",
        rb'(?s)\s*\[.*"(rectanglelabels|annotator)"',
        "is a Label Studio file without full annotations, such as JSON-MIN",
    ),
    (".json", rb'(?s)\s*\[.*"category_id"', "holds COCO results, which lack the list of images"),
    (".json", rb'(?s).*"classTitle"', "holds Supervisely labels"),
    (".csv", rb"(?i)[^\n]*(x_?min|bbox|region_shape|label|class)", "holds labels as a table"),
    (".tfrecord", rb"", "is a TensorFlow record"),
)


class Format(NamedTuple):
    """`module` has `splits(location)`, which is empty for a path in another format, and `read_split`."""

    module: ModuleType
    layout: str


# The first match wins.
FORMATS = (
    Format(kitti, "a KITTI folder with image_2/ and label_2/"),
    Format(bop, "BOP scenes with scene_gt.json"),
    Format(coco, "a COCO file, or a folder with one a split, such as train.json beside color/ and depth/"),
    Format(yolo, "YOLO's data.yaml or its folder"),
    Format(voc, "a folder of Pascal VOC files"),
    Format(tools, "an export of LabelMe, Label Studio or CVAT"),
)


def is_dataset(path: StrPath) -> bool:
    return bool(simulated.splits(str(path))) or any(
        row.module.splits(Path(path).expanduser()) for row in FORMATS
    )


def dataset_splits(path: StrPath) -> list[str]:
    """The names of the splits of a dataset that `open_dataset` reads, with train, val and test first."""
    return _recognize(path)[1]


def open_dataset(path: StrPath, split: str, *, depth_units_per_meter: float | None = None) -> Dataset:
    """Open one split. Its labels are checked and its files found now; pixels are read later.

    Args:
        path: A dataset's folder or label file, in any format of `FORMATS`, or "simulated".
        split: One of `dataset_splits(path)`.
        depth_units_per_meter: The stored value of one meter, such as 1000. It wins over the dataset's own.

    Returns:
        A sequence whose items have a `frame` and its `truth`, with the class names in `labels`.
    """
    dataset = open_split(path, split, check_options({"depth_units_per_meter": depth_units_per_meter}))
    for text in getattr(dataset, "notes", ()):
        logger.warning("%s", text)
    return dataset


def open_split(path: StrPath, split: str, options: SourceOptions) -> Dataset:
    found, splits = _recognize(path)
    if split not in splits:
        raise InputError(f"{path} has no split {split!r}. Choose from: {', '.join(splits)}.")
    if found is None:
        return simulated.open_split(str(path), split)
    location = Path(path).expanduser()
    with noting() as noted:
        read = found.module.read_split(location, split, options)
    notes = tuple(f"{what} ({len(items)} in {split}), such as {items[0]}" for what, items in noted.items())
    files, truths = [files for files, _ in read.frames], [truth for _, truth in read.frames]
    return FileDataset(read.labels, files, truths, _paths(location, read), read.reader(files, options), notes)


def _recognize(path: StrPath) -> tuple[Format | None, list[str]]:
    if splits := simulated.splits(str(path)):
        return None, splits
    location = Path(path).expanduser()
    for row in FORMATS:
        if splits := row.module.splits(location):
            return row, in_order(splits)
    if cause := _other_labels(location):
        raise InputError(f"{cause}. That format is not read: export the labels as COCO, YOLO or Pascal VOC.")
    if (
        location.suffix.lower() in (".json", ".xml", ".txt")
        and location.is_file()
        and is_dataset(location.parent)
    ):
        raise InputError(f"{path} is only one file of a dataset. Give its folder.")
    if location.is_file() and location.suffix.lower() in (".zip", ".tar", ".gz", ".tgz", ".xz", ".7z"):
        raise InputError(f"{path} is an archive. Unpack it, and give the folder.")
    cause = f"{path} is not a dataset" if location.exists() else f"There is no dataset {path}"
    if color_folder_of(location) or color_images(location):
        cause += ": it has images but no labels that are read. Label it first, with rgbd-train label"
    inner = [folder for folder in subfolders(location)[:_MAX_PEEKED] if is_dataset(folder)]
    if inner:
        raise InputError(f"{path} is not a dataset, but {inner[0]} is. Give that folder.")
    raise InputError(f"{cause}. Give 'simulated', or {', or '.join(row.layout for row in FORMATS)}.")


def _other_labels(location: Path) -> str | None:
    """What a label file at or just below `location` is."""
    folders = (location, *subfolders(location)[:_MAX_PEEKED])
    for suffix, start, what in _OTHER_LABELS:
        files = [location] if location.suffix.lower() == suffix else []
        files += [path for folder in folders for path in islice(entries(folder, suffix), _MAX_PEEKED)]
        if found := next((path for path in files if starts_like(path, start)), None):
            return f"{found} {what}"
    return None


def _paths(location: Path, split: Split) -> tuple[Path, ...]:
    """With the other splits' files. The folder of a label file is left out: it may be a whole project's."""
    root = Path(os.path.abspath(split.root))  # noqa: PTH100 (drops "..", and keeps links)
    folders = {path.parent for files, _ in split.frames for path in (files.color, files.depth) if path}
    used = [Path(os.path.abspath(path)) for path in (*split.paths, *sorted(folders))]  # noqa: PTH100
    tops = (root.joinpath(*p.relative_to(root).parts[:1]) if p.is_relative_to(root) else p for p in used)
    return tuple(dict.fromkeys([location, *tops, *split_folders(root).values(), root / CAMERA_FILE]))
