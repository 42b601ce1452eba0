"""YOLO: a text file of `class cx cy w h` rows for each image."""

import logging
import math
from collections import Counter
from functools import cache
from pathlib import Path, PureWindowsPath

import numpy as np
from PIL import ExifTags, Image

from rgbd_edge.calibrate.camera_json import Camera
from rgbd_edge.capture.frame_files import FrameReader
from rgbd_edge.core.detections import Truth
from rgbd_edge.core.errors import InputError
from rgbd_edge.core.files import MAX_TEXT_BYTES
from rgbd_edge.core.images import COLOR_SUFFIXES
from rgbd_edge.datasets.depth_pairing import folded, pair_depth, recorded_stem
from rgbd_edge.datasets.file_dataset import FileDataset, checked_truth, frame_size_px
from rgbd_edge.datasets.label_files import by_stem, child, entries, images_below, read_lines
from rgbd_edge.datasets.problems import report
from rgbd_edge.datasets.splitting import block_of, blocks
from rgbd_edge.datasets.yolo_config import UNDIVIDED, Config, find_config, resolve

logger = logging.getLogger(__name__)

_OVERSHOOT = 0.0101  # Ultralytics accepts values up to 1.01, so datasets have them
_COLOR_FOLDERS = ("images", "jpegimages", "color", "rgb")


def splits(location: str) -> list[str]:
    config = find_config(Path(location))
    if config and UNDIVIDED in config.splits:
        return list(blocks(len(_images(config, UNDIVIDED)[0])))
    return list(config.splits) if config else []


def open_split(location: str, split: str, depth_units_per_meter: float | None) -> FileDataset:
    config = find_config(Path(location))
    assert config is not None
    indexes = {name: index for index, name in enumerate(dict.fromkeys(config.names.values()))}
    class_ids = {number: indexes[name] for number, name in config.names.items()}
    if UNDIVIDED in config.splits:
        colors, whole_folders = block_of(_images(config, UNDIVIDED)[0], split, config.root, _order), False
    else:
        colors, whole_folders = _images(config, split)
    label_files = _label_files(colors, whole_folders)
    files, truths = [], []
    for color, frame, path in zip(colors, pair_depth(colors, config.root), label_files, strict=True):
        if frame is None:
            continue
        try:
            size_px = frame_size_px(frame)
            _refuse_rotation(color)
            truths.append(_truth(path, size_px, class_ids, config))
            files.append(frame)
        except InputError as error:
            report(error)
    stated = Camera(config.path, depth_units_per_meter=config.depth_units_per_meter)
    reader = FrameReader.for_folder(config.root, files, depth_units_per_meter, layout_camera=stated)
    return FileDataset(tuple(indexes), reader, files, truths)


def _order(color: Path) -> str:
    return f"{color.parent.name}/{recorded_stem(color.stem)}"


def _images(config: Config, split: str) -> tuple[list[Path], bool]:
    """The split's images, and whether they came as whole folders."""
    colors, whole_folders = [], True
    for written in dict.fromkeys(config.splits[split]):
        path = resolve(written, config.root, config.path.parent)
        if path is None:
            raise InputError(f"{config.path}: there is no {written} in {config.root}. Correct '{split}'.")
        whole_folders &= path.is_dir()
        colors += images_below(path) if path.is_dir() else _listed(path, config.root)
    if not colors:
        raise InputError(
            f"{config.path}: the split {split or 'train'} has no images. Add them, or correct its path."
        )
    return list(dict.fromkeys(colors)), whole_folders


def _listed(path: Path, root: Path) -> list[Path]:
    @cache
    def images(folder: str) -> dict[str, Path]:
        found = resolve(folder, path.parent, root)
        return {folded(image.name): image for image in entries(found, *COLOR_SUFFIXES)} if found else {}

    colors = []
    for number, line in read_lines(path, MAX_TEXT_BYTES):
        written = PureWindowsPath(line.strip('"'))
        if line.isprintable() and (color := images(str(written.parent)).get(folded(written.name))):
            colors.append(color)
        else:
            report(
                InputError(f"{path}, line {number}: there is no image {line[:200]!r}. Restore or unlist it.")
            )
    return colors


def _label_files(colors: list[Path], whole_folders: bool) -> list[Path | None]:
    """None stands for an image of background."""
    folders = {folder: _label_folder(folder) for folder in dict.fromkeys(color.parent for color in colors)}
    texts = {folder: by_stem(entries(labels, ".txt")) for folder, labels in folders.items()}
    found = [texts[color.parent].get(folded(color.stem)) for color in colors]
    if not any(found):
        expected = folders[colors[0].parent] / f"{colors[0].stem}.txt"
        raise InputError(f"No image of the split has a label file, such as {expected}. Put the labels there.")
    uses = Counter(filter(None, found))
    for path in (path for path, count in uses.items() if count > 1):
        report(InputError(f"{path} labels {uses[path]} images of the same stem. Remove all but one of them."))
    unused = (path for own in texts.values() for path in own.values() if path not in uses)
    if whole_folders and (orphans := sorted(path for path in unused if path.stem.lower() != "classes")):
        logger.warning("%d label files have no image, such as %s.", len(orphans), orphans[0])
    return found


def _label_folder(folder: Path) -> Path:
    """The last `images` in the path becomes `labels`. Darknet keeps the labels beside the images."""
    for above in (folder, *folder.parents):
        if above.name.lower() in _COLOR_FOLDERS:
            labels = (child(above.parent, "labels") or above.parent / "labels") / folder.relative_to(above)
            beside = not labels.is_dir() and any(entries(folder, ".txt"))
            return folder if beside else labels
    return child(folder, "labels") or folder


def _refuse_rotation(color: Path) -> None:
    """Rows are fractions of a size that they do not state, so nothing else would show the turn."""
    if color.suffix.lower() in (".jpg", ".jpeg"):
        with Image.open(color) as image:
            if image.getexif().get(ExifTags.Base.Orientation, 1) not in (0, 1):
                raise InputError(
                    f"{color} has a rotation tag, so its boxes may be for the turned picture or the stored "
                    "one. Save it as it was shown when labelled, without the tag."
                )


def _truth(path: Path | None, size_px: tuple[int, int], class_ids: dict[int, int], config: Config) -> Truth:
    rows: dict[tuple[float, ...], str] = {}  # a repeated row counts once
    for number, line in read_lines(path) if path else ():
        where = f"{path}, line {number}"
        try:
            rows.setdefault(_row(line, where, config), where)
        except InputError as error:
            report(error)
    corners = np.array([row[1:] for row in rows]).reshape(-1, 4)
    corners = np.where(np.abs(corners - 0.5) <= 0.5 + _OVERSHOOT, corners.clip(0, 1), corners)
    ids = [class_ids[int(row[0])] for row in rows]
    return checked_truth(corners * (size_px * 2), ids, [False] * len(ids), size_px, list(rows.values()))


def _row(line: str, where: str, config: Config) -> tuple[float, ...]:
    """The class and the corners, as fractions of the image."""
    try:
        number, *values = map(float, line.split())
    except ValueError:
        number, values = math.nan, []
    if not math.isfinite(number + sum(values)):
        raise InputError(
            f"{where} is not a row of numbers: {line[:80]!r}. Write 'class cx cy w h', with spaces between "
            "them and decimal points."
        )
    if number not in config.names:
        raise InputError(
            f"{where} has class {number:g}, but {config.path} names the classes {min(config.names)} to "
            f"{max(config.names)}. Correct the row or add the name."
        )
    if len(values) in (4, 4 + config.keypoint_values, 5 + config.keypoint_values):  # a score may come last
        cx, cy, width, height = values = values[:4]
        corners = (cx - width / 2, cy - height / 2, cx + width / 2, cy + height / 2)
    elif len(values) >= 6 and len(values) % 2 == 0 and not config.keypoint_values:
        corners = (min(values[::2]), min(values[1::2]), max(values[::2]), max(values[1::2]))
    else:
        raise InputError(
            f"{where} has {len(values) + 1} values. Write 'class cx cy w h' or a class and a polygon; for "
            f"keypoints, state their kpt_shape in {config.path.name}."
        )
    if max(values) >= 2:
        raise InputError(
            f"{where} has the value {max(values):g}, which lies outside the image. Divide pixels by the "
            f"image's size; for keypoints, state their kpt_shape in {config.path.name}."
        )
    return number, *corners
