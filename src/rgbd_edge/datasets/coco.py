"""Our own layout: color/, depth/, camera.json and one COCO file a split."""

import logging
import re
from collections import Counter, defaultdict
from pathlib import Path, PureWindowsPath

import msgspec
import numpy as np

from rgbd_edge.calibrate.camera_json import CAMERA_FILE
from rgbd_edge.capture.frame_files import (
    COLOR_FOLDER,
    DEPTH_FOLDER,
    FrameFiles,
    FrameReader,
    images_by_stem,
    natural_key,
)
from rgbd_edge.capture.images import image_size_px
from rgbd_edge.core.detections import Truth
from rgbd_edge.core.errors import InputError
from rgbd_edge.core.text_files import read_json
from rgbd_edge.datasets.file_dataset import FileDataset, clip_boxes

logger = logging.getLogger(__name__)

_USUAL_SPLITS = ("train", "val", "test")
_ROBOFLOW_SUFFIX = re.compile(r"_(png|jpe?g|bmp)\.rf\.\w+$", re.IGNORECASE)  # a.png is a_png.rf.<hash>.jpg
_Id = int | str  # compared as text: tools mix 7 and "7"


class _Image(msgspec.Struct):
    id: _Id
    file_name: str
    width: int | None = None
    height: int | None = None


class _Annotation(msgspec.Struct):
    image_id: _Id
    category_id: _Id
    bbox: tuple[float, float, float, float]
    id: _Id | None = None
    iscrowd: bool | float | None = False
    ignore: bool | float | None = False


class _Category(msgspec.Struct):
    id: _Id
    name: str
    supercategory: str | None = None

    def __post_init__(self) -> None:
        self.name = self.name.strip()
        if not self.name or re.search(r"[\x00-\x1f\x7f-\x9f]", self.name):
            raise ValueError(f"the class name {self.name!r} is empty or has control characters")


class _Coco(msgspec.Struct):
    images: list[_Image]
    categories: list[_Category]
    annotations: list[_Annotation] = []


class _Outline(msgspec.Struct):
    images: msgspec.Raw


def splits(location: str) -> list[str]:
    folder = Path(location).expanduser()
    paths = [path for path in folder.glob("[!.]*.json") if path.name != CAMERA_FILE]
    names = {path.stem for path in paths if path.stem in _USUAL_SPLITS or _looks_like_coco(path)}
    return [name for name in _USUAL_SPLITS if name in names] + sorted(names.difference(_USUAL_SPLITS))


def open_split(location: str, split: str, depth_units_per_meter: float | None) -> FileDataset:
    folder = Path(location).expanduser()
    documents = {name: read_json(folder / f"{name}.json", _Coco, "a COCO file") for name in splits(location)}
    labels = _labels(list(documents.values()))
    path, coco = folder / f"{split}.json", documents[split]
    if not coco.images or not labels:
        raise InputError(f"{path} lists no {'categories' if coco.images else 'images'}. Export it again.")
    _refuse_repeats(path, "image id", [str(image.id) for image in coco.images])
    _refuse_repeats(path, "category id", [str(category.id) for category in coco.categories])
    files = _find_files(path, coco.images)
    _refuse_repeats(path, "image", [frame.name for frame in files])
    reader = FrameReader.for_folder(folder, files, depth_units_per_meter)
    sizes_px = [_size_px(path, image, frame) for image, frame in zip(coco.images, files, strict=True)]
    return FileDataset(labels, reader, files, _truths(path, coco, labels, sizes_px))


def _looks_like_coco(path: Path) -> bool:
    """Reports and detections get saved beside the splits."""
    try:
        return memoryview(read_json(path, _Outline, "a COCO file").images)[:1] == b"["
    except InputError:
        return False


def _labels(documents: list[_Coco]) -> tuple[str, ...]:
    """Class names in the order of their ids. Splits are joined by name, as each may number its own."""
    names: dict[str, None] = {}
    for coco in documents:
        used_ids = {str(annotation.category_id) for annotation in coco.annotations}
        for category in sorted(coco.categories, key=lambda category: natural_key(str(category.id))):
            # Roboflow lists the parent of all classes as a class with no boxes.
            if str(category.id) in used_ids or not _is_parent(category, coco.categories):
                names.setdefault(category.name)
    return tuple(names)


def _is_parent(category: _Category, categories: list[_Category]) -> bool:
    children = (other.supercategory == category.name for other in categories if other is not category)
    return len(categories) > 1 and all(children)


def _refuse_repeats(path: Path, what: str, values: list[str]) -> None:
    for value, count in Counter(values).items():
        if count > 1:
            raise InputError(f"{path} lists {what} {value} {count} times. Each must be unique.")


def _find_files(path: Path, images: list[_Image]) -> list[FrameFiles]:
    """Files are found by stem, since `file_name` often holds a path from the labelling machine."""
    folders = [path.parent / COLOR_FOLDER, path.parent / DEPTH_FOLDER]
    color, depth = (_by_original_stem(folder) for folder in folders)
    if not color and not depth:
        raise InputError(f"{path} has no images beside it. Put them in {folders[0]} and {folders[1]}.")
    names = [_ROBOFLOW_SUFFIX.sub("", PureWindowsPath(image.file_name).stem) for image in images]
    for folder, found in zip(folders, (color, depth), strict=True):
        if not folder.is_dir():
            logger.warning("There is no %s, so the frames have no %s.", folder, folder.name)
            continue
        missing = [name for name in names if name not in found]
        if missing:
            raise InputError(
                f"{folder} is missing {len(missing)} of the {len(names)} images that {path} lists: "
                f"{', '.join(missing[:5])}{', ...' * (len(missing) > 5)}. Restore or unlist them."
            )
    return [FrameFiles(name, color.get(name), depth.get(name)) for name in names]


def _by_original_stem(folder: Path) -> dict[str, Path]:
    found = images_by_stem(folder)
    stems = [_ROBOFLOW_SUFFIX.sub("", stem) for stem in found]
    _refuse_repeats(folder, "image", stems)  # augmented copies no longer match their depth
    return dict(zip(stems, found.values(), strict=True))


def _size_px(path: Path, image: _Image, files: FrameFiles) -> tuple[int, int]:
    picture = files.color or files.depth
    assert picture is not None
    width, height = image_size_px(picture)
    if files.color and files.depth and (depth_px := image_size_px(files.depth)) != (width, height):
        raise InputError(
            f"{files.color} is {width}x{height} but {files.depth} is {depth_px[0]}x{depth_px[1]}. "
            "Depth must be aligned to the color camera; resizing alone would misplace it."
        )
    if (image.width or width, image.height or height) != (width, height):
        raise InputError(
            f"{picture} is {width}x{height} but {path} labelled it at {image.width}x{image.height}, so its "
            "boxes would be misplaced. Export the labels without resizing or rotating."
        )
    return width, height


def _truths(path: Path, coco: _Coco, labels: tuple[str, ...], sizes_px: list[tuple[int, int]]) -> list[Truth]:
    indexes = {name: index for index, name in enumerate(labels)}
    class_ids = {str(category.id): indexes.get(category.name) for category in coco.categories}
    image_ids = {str(image.id) for image in coco.images}
    by_image = defaultdict(list)
    for row, annotation in enumerate(coco.annotations):
        if annotation.id is None:
            annotation.id = f"at index {row}"
        for key, known in (("image_id", image_ids), ("category_id", class_ids)):
            if str(value := getattr(annotation, key)) not in known:
                raise InputError(
                    f"{path}: annotation {annotation.id} has {key} {value}, which the file does not list. "
                    "Correct or remove it."
                )
        by_image[str(annotation.image_id)].append(annotation)
    truths = []
    for image, size_px in zip(coco.images, sizes_px, strict=True):
        found = by_image[str(image.id)]
        boxes = np.array([one.bbox for one in found], np.float64).reshape(-1, 4)
        boxes[:, 2:] += boxes[:, :2]
        names = [f"{path}: annotation {one.id} of {image.file_name}" for one in found]
        truths.append(
            Truth(
                clip_boxes(boxes, size_px, names),
                np.array([class_ids[str(one.category_id)] for one in found], np.int64),
                np.array([bool(one.iscrowd or one.ignore) for one in found], bool),
            )
        )
    return truths
