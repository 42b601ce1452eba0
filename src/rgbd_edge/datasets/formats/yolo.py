"""YOLO: a text file of `class cx cy w h` rows for each image, with data.yaml, obj.data or classes.txt."""

import logging
import math
import os
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cache, partial
from pathlib import Path, PureWindowsPath
from typing import Any

import yaml

from rgbd_edge.calibrate.rig import Rig
from rgbd_edge.capture.folder import COLOR_FOLDERS, DEPTH_FOLDER_NAME
from rgbd_edge.capture.frame_files import child, color_images, entries, subfolders
from rgbd_edge.capture.frame_names import folded
from rgbd_edge.capture.options import SourceOptions
from rgbd_edge.core.errors import InputError, brief
from rgbd_edge.core.files import MAX_TEXT_BYTES, read_text
from rgbd_edge.core.images import COLOR_SUFFIXES
from rgbd_edge.datasets.dataset import report, reported
from rgbd_edge.datasets.formats.label_files import (
    Box,
    Labels,
    Split,
    by_folded_stem,
    class_name,
    labelled_frames,
    read_lines,
    starts_like,
)
from rgbd_edge.datasets.splitting import USUAL_SPLITS, block_of, blocks, split_folders, split_name

logger = logging.getLogger(__name__)

MAX_CONFIG_BYTES = 2**20
MAX_CLASSES = 100_000
UNDIVIDED = ""  # the only key of `splits` where the dataset states none
_SUFFIXES = (".yaml", ".yml", ".data")
_USUAL_STEMS = ("data", "dataset", "obj")
_NOTHING: tuple[object, ...] = ("", "~", "null", "None", [])


@dataclass(frozen=True)
class Config:
    """`splits` holds folders and list files as written. `keypoint_values` follow each box in a row."""

    path: Path
    root: Path
    splits: dict[str, list[str]]
    names: dict[int, str]
    names_file: Path | None
    keypoint_values: int = 0
    depth_units_per_meter: float | None = None


def splits(location: Path) -> list[str]:
    config = find_config(location)
    if config and UNDIVIDED in config.splits:
        return list(blocks(len(_images(config, UNDIVIDED)[0])))
    return list(config.splits) if config else []


def read_split(location: Path, split: str, options: SourceOptions) -> Split:
    config = find_config(location)
    assert config is not None
    indexes = {name: index for index, name in enumerate(dict.fromkeys(config.names.values()))}
    if UNDIVIDED in config.splits:
        colors, whole_folders = _images(config, UNDIVIDED)[0], False
        colors = block_of(colors, split, config.root, lambda color: f"{color.parent.name}/{color.stem}")
    else:
        colors, whole_folders = _images(config, split)

    def boxes(path: Path | None, size_px: tuple[int, int]) -> Iterator[Box]:
        rows: dict[tuple[float, ...], str] = {}  # a repeated row counts once
        for line_number, line in read_lines(path) if path else ():
            with reported():
                rows.setdefault(_row(line, where := f"{path}, line {line_number}", config), where)
        for (number, *shares), where in rows.items():
            corners = [share * side for share, side in zip(shares, size_px * 2, strict=True)]
            yield Box(corners, indexes[config.names[int(number)]], False, where)

    texts = dict(zip(colors, _label_files(colors, whole_folders), strict=True))
    labelled = {color: Labels(path, partial(boxes, path)) for color, path in texts.items()}
    layout = Rig(depth_units_per_meter=config.depth_units_per_meter, path=config.path)
    stated = (resolve(one, config.root, config.path.parent) for own in config.splits.values() for one in own)
    paths = [
        config.path,
        *filter(None, (config.names_file, *stated)),
        *{p.parent for p in texts.values() if p},
    ]
    return Split(config.root, tuple(indexes), labelled_frames(labelled, config.root, options, layout), paths)


def _images(config: Config, split: str) -> tuple[list[Path], bool]:
    """The split's images, and whether they came as whole folders."""
    colors, whole_folders = [], True
    for written in dict.fromkeys(config.splits[split]):
        path = resolve(written, config.root, config.path.parent)
        if path is None:
            raise InputError(f"{config.path}: there is no {written} in {config.root}. Correct '{split}'.")
        whole_folders &= path.is_dir()
        if path.is_dir():
            colors += _images_below(path)
        else:
            colors += [path] if path.suffix.lower() in COLOR_SUFFIXES else _listed(path, config.root)
    if not colors:
        raise InputError(
            f"{config.path}: the split {split or 'train'} has no images. Add them, or correct its path."
        )
    return list(dict.fromkeys(colors)), whole_folders


def _images_below(folder: Path) -> list[Path]:
    """Less those in folders of depth. A link that leads back is followed once."""
    seen, waiting, images = set(), [folder], []
    while waiting:
        if (real := (current := waiting.pop()).resolve()) not in seen:
            seen.add(real)
            images += color_images(current)
            waiting += [
                path for path in subfolders(current)[::-1] if not DEPTH_FOLDER_NAME.fullmatch(path.name)
            ]
    return images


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
            report(f"{path}, line {number}: there is no image {line[:200]!r}. Restore or unlist it.")
    return colors


def _label_files(colors: list[Path], whole_folders: bool) -> list[Path | None]:
    """None stands for an image of background."""
    folders = {folder: _label_folder(folder) for folder in dict.fromkeys(color.parent for color in colors)}
    texts = {folder: by_folded_stem(entries(labels, ".txt")) for folder, labels in folders.items()}
    found = [texts[color.parent].get(folded(color.stem)) for color in colors]
    if not any(found):
        expected = folders[colors[0].parent] / f"{colors[0].stem}.txt"
        raise InputError(f"No image of the split has a label file, such as {expected}. Put the labels there.")
    uses = Counter(filter(None, found))
    for path in (path for path, count in uses.items() if count > 1):
        report(f"{path} labels {uses[path]} images of the same stem. Remove all but one of them.")
    unused = (path for own in texts.values() for path in own.values() if path not in uses)
    if whole_folders and (orphans := sorted(path for path in unused if path.stem.lower() != "classes")):
        logger.warning("%d label files have no image, such as %s.", len(orphans), orphans[0])
    return found


def _label_folder(folder: Path) -> Path:
    """The last `images` in the path becomes `labels`. Darknet keeps the labels beside the images."""
    for above in (folder, *folder.parents):
        if above.name.lower() in COLOR_FOLDERS:
            labels = (child(above.parent, "labels") or above.parent / "labels") / folder.relative_to(above)
            beside = not labels.is_dir() and any(entries(folder, ".txt"))
            return folder if beside else labels
    return child(folder, "labels") or folder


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
        if len(values) == 5 and not 0 <= values[4] <= 1:
            raise InputError(
                f"{where} ends in {values[4]:g}, which is no score. Write a rotated box as its four corners."
            )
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


def find_config(location: Path) -> Config | None:
    location = Path(os.path.normpath(location.absolute()))
    if location.is_file():
        return _read(location) if location.suffix.lower() in _SUFFIXES else None
    paths = sorted(path for path in entries(location, *_SUFFIXES) if _describes_dataset(path))
    paths = [path for path in paths if path.stem.lower() == "data"] or paths
    if len(paths) > 1:
        raise InputError(f"{paths[0]} and {paths[1].name} both describe a dataset. Give the one to use.")
    return _read(paths[0]) if paths else _from_folders(location)


def resolve(written: str, *bases: Path) -> Path | None:
    """The file or folder that a path means here, though it may come from another machine."""
    path = PureWindowsPath(written)
    parts = [part for part in path.parts[bool(path.anchor) :] if part != ".."]
    # Roboflow's ../train is inside the dataset, whatever lies beside it.
    tries = [base.joinpath(*parts) for base in bases if not path.anchor]
    tries += [base / os.path.expanduser(path.as_posix()) for base in bases]  # noqa: PTH111 (never raises)
    for start, dropped in enumerate(parts[:-1], 1):
        if split_name(dropped) in USUAL_SPLITS:
            break  # the rest would fit another split as well
        if path.anchor or dropped in ("data", *(base.name for base in bases)):
            tries += [base.joinpath(*parts[start:]) for base in bases]
    return next((Path(os.path.normpath(one)) for one in tries if os.access(one, os.F_OK)), None)


def _describes_dataset(path: Path) -> bool:
    """Calibrations and training settings are YAML too. A broken data.yaml is told of, not passed over."""
    try:
        fields = _fields(path)
    except InputError:
        if path.stem.lower() in _USUAL_STEMS:
            raise
        return False
    stated = fields.keys() & USUAL_SPLITS, fields.keys() & {"names", "nc", "classes"}
    return any(stated) if path.stem.lower() in _USUAL_STEMS else all(stated)


def _fields(path: Path) -> dict[str, Any]:
    if path.suffix.lower() == ".data":
        rows = (line.partition("=") for _, line in read_lines(path, MAX_CONFIG_BYTES))
        found = {key.strip(): value.strip() for key, _, value in rows}
    else:
        try:
            # The base loader builds only text, lists and mappings: `no` and `007` stay names, tags call
            # nothing, and an alias is a reference, never a copy.
            found = yaml.load(read_text(path, MAX_CONFIG_BYTES), yaml.BaseLoader)
        except (yaml.YAMLError, RecursionError) as error:
            raise InputError(
                f"{path} is not valid YAML: {brief(error)}. Indent with spaces; put Windows paths in "
                "single quotes."
            ) from error
    fields: dict[str, Any] = {}
    for key, value in found.items() if isinstance(found, dict) else ():
        if value not in _NOTHING and fields.setdefault(split_name(key.lower()), value) is not value:
            raise InputError(f"{path} gives {split_name(key.lower())} twice. Keep one.")
    return fields


def _read(path: Path) -> Config:
    fields = _fields(path)
    root = path.parent
    stated = PureWindowsPath(_texts(path, fields, "path")[0] if "path" in fields else ".")
    tries = (root / os.path.expanduser(stated.as_posix()), root / stated.name)  # noqa: PTH111
    roots = [Path(os.path.normpath(one)) for one in tries if os.access(one, os.F_OK)]
    splits = {name: _texts(path, fields, name) for name in USUAL_SPLITS if name in fields}
    if not splits:
        raise InputError(f"{path} names no split. Add a line such as 'train: images/train'.")
    first = next(iter(splits.values()))[0]
    root = next((one for one in roots if resolve(first, one)), root)
    if len(splits) > 1 and not any(resolve(one, root, path.parent) for one in splits.get("test", ())):
        splits.pop("test", None)  # Roboflow lists it even where it exported none
    keypoint_values = int(math.prod(_numbers(path, fields, "kpt_shape")[:2])) if "kpt_shape" in fields else 0
    units = _numbers(path, fields, "depth_scale")[0] if "depth_scale" in fields else None
    return Config(path, root, splits, *_names(path, root, fields), keypoint_values, units)


def _from_folders(root: Path) -> Config | None:
    """Images and label files alone, as Label Studio and LabelImg write them."""
    images = child(root, *COLOR_FOLDERS)
    folders = split_folders(images or root) or {UNDIVIDED: images or root}
    folders = {name: child(folder, *COLOR_FOLDERS) or folder for name, folder in folders.items()}
    label_folders = {folder: _label_folder(folder) for folder in folders.values()}
    texts = []
    for folder, labels in label_folders.items():
        stems = {folded(image.stem) for image in entries(folder, *COLOR_SUFFIXES)}
        texts += [path for path in entries(labels, ".txt") if folded(path.stem) in stems]
    places = (root, *label_folders.values())
    classes = next(
        filter(None, (child(one, "classes.txt", "obj.names", "classes.names") for one in places)), None
    )
    splits = {name: [str(folder)] for name, folder in folders.items()}
    if classes and (texts or (images and child(root, "labels"))):
        return Config(
            classes,
            root,
            splits,
            *_names(
                classes,
                root,
                {"names": str(classes.relative_to(root)) if classes.is_relative_to(root) else str(classes)},
            ),
        )
    if not any(starts_like(path, rb"\s*\d+(\.0*)?([ \t]+-?[01]?\.?\d+(e-\d+)?){4}") for path in texts):
        return None
    firsts = (line.split()[0].partition(".")[0] for path in texts for _, line in read_lines(path))
    count = 1 + max((int(first) for first in firsts if first.isdecimal() and len(first) < 6), default=0)
    return Config(root, root, splits, *_names(root, root, {"nc": str(count)}))


def _texts(path: Path, fields: dict[str, Any], key: str) -> list[str]:
    values = fields[key] if isinstance(fields[key], list) else [fields[key]]
    if not all(isinstance(value, str) and value.isprintable() for value in values):
        raise InputError(
            f"{path}: {key} must be one plain value or a list of them. Put Windows paths in single quotes."
        )
    return values


def _numbers(path: Path, fields: dict[str, Any], key: str) -> list[float]:
    texts = _texts(path, fields, key)
    try:
        numbers = [float(text) for text in texts]
    except ValueError:
        numbers = [0]
    if not all(0 < number <= MAX_CLASSES for number in numbers):
        raise InputError(f"{path}: {key} must be a number above 0 and up to {MAX_CLASSES:,}. Correct it.")
    return numbers


def _names(path: Path, root: Path, fields: dict[str, Any]) -> tuple[dict[int, str], Path | None]:
    """The classes by number, and the file that lists them if there is one."""
    file = None
    count = next((int(_numbers(path, fields, key)[0]) for key in ("nc", "classes") if key in fields), None)
    names = fields.get("names", [f"class_{index}" for index in range(count or 0)])
    if isinstance(names, str):
        file = resolve(_texts(path, fields, "names")[0], root, path.parent)
        if file is None:
            raise InputError(f"{path}: names is neither a list nor a file. Write it as 'names: [cup, box]'.")
        names = [line for _, line in read_lines(file)]
    if not names:
        raise InputError(f"{path} names no classes. Add a line such as 'names: [cup, box]'.")
    if count not in (None, len(names)):
        raise InputError(f"{path} counts {count} classes but names {len(names)}. Correct one of the two.")
    if isinstance(names, list):
        return {index: class_name(name, path) for index, name in enumerate(names)}, file
    if not all(key.isdecimal() and len(key) < 10 for key in names):
        raise InputError(f"{path}: names must map numbers to names, as in '0: cup'. Correct it.")
    return {int(key): class_name(names[key], path) for key in sorted(names, key=int)}, file
