"""Writing datasets in our own layout."""

import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import msgspec
import numpy as np

from rgbd_edge.calibrate.rig_files import CAMERA_FILE
from rgbd_edge.capture.depth_units import to_stored
from rgbd_edge.capture.frame_files import COLOR_FOLDER
from rgbd_edge.capture.frame_names import as_text
from rgbd_edge.capture.options import check_options
from rgbd_edge.capture.recorder import CameraFile, encode_frame, require_unused, write_frame
from rgbd_edge.core.damage import without_sensor
from rgbd_edge.core.detections import Truth
from rgbd_edge.core.errors import InputError
from rgbd_edge.core.files import StrPath, check_outputs
from rgbd_edge.datasets.dataset import Dataset, paths_of

_FILE_STEM = re.compile(r"\w[\w .-]{0,199}")


def write_dataset(
    folder: StrPath, splits: Mapping[str, Dataset], *, depth_units_per_meter: float = 1000
) -> None:
    """Save datasets in our own layout, whole or not at all. A sensor that is out is written blank.

    Args:
        folder: A new or empty folder.
        splits: The dataset of each split, by its name, such as "train".
        depth_units_per_meter: Depth is rounded to this unit and stored in 16 bits. Color is lossless.
    """
    check_options({"depth_units_per_meter": depth_units_per_meter})
    if not isinstance(splits, Mapping):
        raise InputError('`splits` must name each dataset, as in {"train": dataset}.')
    if not splits or not all(map(len, splits.values())):
        raise InputError(f"Cannot write {folder}: it needs a split, and each split needs a frame.")
    for split in splits:
        if not _FILE_STEM.fullmatch(split) or f"{split}.json" == CAMERA_FILE:
            raise InputError(f"{split!r} cannot name a split's file. Use a word such as train, val or test.")
    check_outputs({"folder": folder}, {"splits": [path for one in splits.values() for path in paths_of(one)]})
    with new_folder(folder) as draft:
        cameras, stems = CameraFile(draft), set[str]()
        for split, dataset in splits.items():
            coco = CocoFile(dataset.labels)
            for index in range(len(dataset)):
                labelled = dataset[index]
                frame = labelled.frame
                stem = _new_stem(frame.name, f"{split}{index}", stems)
                color = without_sensor(frame, "color").color if frame.color is None else frame.color
                depth_m = np.zeros(frame.size_px[::-1]) if frame.depth is None else frame.depth
                write_frame(draft, encode_frame(stem, color, to_stored(depth_m, depth_units_per_meter, stem)))
                cameras.add(stem, frame.intrinsics, frame.size_px, depth_units_per_meter)
                coco.add(f"{COLOR_FOLDER}/{stem}.png", frame.size_px, labelled.truth)
            (draft / f"{split}.json").write_bytes(coco.encode())
        cameras.write()


def _new_stem(name: str | None, fallback: str, taken: set[str]) -> str:
    stem = name if name and _FILE_STEM.fullmatch(name) else fallback
    while stem.casefold() in taken:  # splits share the image folders
        stem = f"{stem}_{fallback}"
    taken.add(stem.casefold())
    return stem


@contextmanager
def new_folder(folder: StrPath) -> Iterator[Path]:
    """Yield a scratch path to make a folder at, which becomes `folder` only if the block succeeds."""
    folder = Path(folder).expanduser().resolve()
    require_unused(folder)
    folder.parent.mkdir(parents=True, exist_ok=True)
    with TemporaryDirectory(prefix=f".{folder.name}.", dir=folder.parent) as scratch:
        draft = Path(scratch) / folder.name
        yield draft
        draft.replace(folder)


class CocoFile:
    """One split's labels, with every field that the importers of CVAT and Label Studio ask for."""

    def __init__(self, labels: Sequence[str], info: Mapping[str, Any] | None = None) -> None:
        self._images: list[dict] = []
        self._boxes: list[dict] = []
        categories = [{"id": number, "name": name} for number, name in enumerate(labels, 1)]
        self._head = {"info": info or {}, "licenses": [], "categories": categories}

    def add(
        self, file_name: str, size_px: tuple[int, int], truth: Truth, scores: Sequence[float] = ()
    ) -> None:
        image_id, (width, height) = len(self._images) + 1, size_px
        self._images.append(
            {"id": image_id, "file_name": as_text(file_name), "width": width, "height": height}
        )
        for row, (x1, y1, x2, y2) in enumerate(truth.boxes.tolist()):
            ids = {
                "id": len(self._boxes) + 1,
                "image_id": image_id,
                "category_id": int(truth.class_ids[row]) + 1,
            }
            shape = {"bbox": [x1, y1, x2 - x1, y2 - y1], "area": (x2 - x1) * (y2 - y1), "segmentation": []}
            score = {"score": round(scores[row], 4)} if scores else {}
            self._boxes.append({**ids, **shape, "iscrowd": int(truth.ignored[row]), **score})

    def encode(self) -> bytes:
        return msgspec.json.encode({**self._head, "images": self._images, "annotations": self._boxes})
