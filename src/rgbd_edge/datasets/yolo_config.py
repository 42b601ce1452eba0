"""Where a YOLO dataset keeps its images and class names: data.yaml, Darknet's obj.data or classes.txt."""

import math
import os
from dataclasses import dataclass
from pathlib import Path, PureWindowsPath
from typing import Any

import yaml

from rgbd_edge.core.errors import InputError
from rgbd_edge.core.files import read_text
from rgbd_edge.datasets.label_files import (
    child,
    class_name,
    entries,
    read_lines,
    split_folders,
)
from rgbd_edge.datasets.splitting import USUAL_SPLITS, split_name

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
    keypoint_values: int = 0
    depth_units_per_meter: float | None = None


def find_config(location: Path) -> Config | None:
    location = Path(os.path.normpath(location.expanduser().absolute()))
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
            cause = " ".join(str(error).split())[:300]
            raise InputError(
                f"{path} is not valid YAML: {cause}. Indent with spaces; put Windows paths in single quotes."
            ) from error
    fields: dict[str, Any] = {}
    for key, value in found.items() if isinstance(found, dict) else ():
        if value not in _NOTHING and fields.setdefault(split_name(key.lower()), value) is not value:
            raise InputError(f"{path} gives {split_name(key.lower())} twice. Keep one.")
    return fields


def _read(path: Path) -> Config:
    fields = _fields(path)
    root = path.parent
    if "path" in fields:
        stated = PureWindowsPath(_texts(path, fields, "path")[0])
        tries = (root / os.path.expanduser(stated.as_posix()), root / stated.name)  # noqa: PTH111
        roots = [Path(os.path.normpath(one)) for one in tries if os.access(one, os.F_OK)]
    else:
        roots = []
    splits = {name: _texts(path, fields, name) for name in USUAL_SPLITS if name in fields}
    if not splits:
        raise InputError(f"{path} names no split. Add a line such as 'train: images/train'.")
    first = next(iter(splits.values()))[0]
    root = next((one for one in roots if resolve(first, one)), root)
    if len(splits) > 1 and not any(resolve(one, root, path.parent) for one in splits.get("test", ())):
        splits.pop("test", None)  # Roboflow lists it even where it exported none
    keypoint_values = int(math.prod(_numbers(path, fields, "kpt_shape")[:2])) if "kpt_shape" in fields else 0
    units = _numbers(path, fields, "depth_scale")[0] if "depth_scale" in fields else None
    return Config(path, root, splits, _names(path, root, fields), keypoint_values, units)


def _from_folders(root: Path) -> Config | None:
    """As Label Studio exports: images/, labels/ and classes.txt."""
    classes, images = child(root, "classes.txt"), child(root, "images")
    if not (classes and images and child(root, "labels")):
        return None
    folders = split_folders(images) or {UNDIVIDED: images}
    splits = {name: [str(folder)] for name, folder in folders.items()}
    return Config(classes, root, splits, _names(classes, root, {"names": classes.name}))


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


def _names(path: Path, root: Path, fields: dict[str, Any]) -> dict[int, str]:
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
        return {index: class_name(name, path) for index, name in enumerate(names)}
    if not all(key.isdecimal() and len(key) < 10 for key in names):
        raise InputError(f"{path}: names must map numbers to names, as in '0: cup'. Correct it.")
    return {int(key): class_name(names[key], path) for key in sorted(names, key=int)}
