"""Where tools put COCO files, and the images that those name."""

import os
import unicodedata
from dataclasses import dataclass
from functools import cache
from pathlib import Path, PureWindowsPath

import msgspec

from rgbd_edge.calibrate.camera_json import CAMERA_FILE
from rgbd_edge.capture.frame_files import COLOR_FOLDER, DEPTH_FOLDER, images_by_stem
from rgbd_edge.core.errors import InputError
from rgbd_edge.core.files import read_json
from rgbd_edge.datasets.depth_pairing import LABEL_STUDIO_PREFIX, color_images, original_stem
from rgbd_edge.datasets.splitting import USUAL_SPLITS, named_splits

_ROBOFLOW_FILE = "_annotations.coco.json"
_IMAGE_FOLDERS = (COLOR_FOLDER, "images", "rgb", "data")


@dataclass(frozen=True)
class LabelFile:
    """`stated` is what the file or its folder calls the split, such as train2017."""

    path: Path
    root: Path
    stated: str


class _Outline(msgspec.Struct):
    images: msgspec.Raw


def label_files(location: Path) -> dict[str, LabelFile]:
    """By split name. A lone file under any name but train, val or test states no split."""
    if location.is_file():
        paths = [location] if location.suffix.lower() == ".json" else []
    else:
        paths = (
            [path for path in _json_files(location) if _is_coco(path)]
            or [path for path in _json_files(location / "annotations") if path.name.startswith("instances_")]
            or [path for path in _json_files(location / "annotations") if _is_coco(path)]
            or sorted(location.glob(f"[!.]*/{_ROBOFLOW_FILE}"))
        )
    return named_splits({found.stated: found for found in map(_describe, paths)})


def _json_files(folder: Path) -> list[Path]:
    return sorted(path for path in folder.glob("[!.]*.[jJ][sS][oO][nN]") if path.name != CAMERA_FILE)


def _is_coco(path: Path) -> bool:
    """Reports and detections get saved beside the splits. A known name counts even if the file is damaged."""
    if path.stem in USUAL_SPLITS or path.name == _ROBOFLOW_FILE:
        return True
    try:
        return memoryview(read_json(path, _Outline, "a COCO file").images)[:1] == b"["
    except InputError:
        return False


def _describe(path: Path) -> LabelFile:
    folder = path.parent if path.parent.name not in ("", "..") else path.parent.resolve()
    if path.name == _ROBOFLOW_FILE:
        is_split = set(named_splits({folder.name: None})) <= set(USUAL_SPLITS)
        return LabelFile(folder / path.name, folder.parent if is_split else folder, folder.name)
    root = folder.parent if folder.name.lower() == "annotations" else folder
    return LabelFile(folder / path.name, root, path.stem.removeprefix("instances_"))


def recorded_names(file_names: list[str]) -> dict[str, str]:
    """Each path less its extension and what tools add to names, which would shuffle the frames' order."""
    parts = {name: name.replace("\\", "/").rpartition("/") for name in file_names}
    stems = {name: original_stem(last.rsplit(".", 1)[0]) for name, (_, _, last) in parts.items()}
    # Prefixes of digits alone are dates or counters.
    if any(LABEL_STUDIO_PREFIX.match(stem) and not stem[:8].isdecimal() for stem in stems.values()):
        stems = {name: LABEL_STUDIO_PREFIX.sub("", stem) for name, stem in stems.items()}
    return {name: "".join(parts[name][:2]) + stem for name, stem in stems.items()}


class ImageFinder:
    """`file_name` often holds a path from the labelling machine, so its longest existing ending counts."""

    def __init__(self, source: LabelFile) -> None:
        root, stated = source.root, source.stated
        folders = [root / name / stated for name in _IMAGE_FOLDERS]
        folders += [root / stated / name for name in _IMAGE_FOLDERS]
        folders += [root / stated, *(root / name for name in _IMAGE_FOLDERS), source.path.parent, root]
        self._folders = [folder for folder in dict.fromkeys(folders) if folder.is_dir()]
        self._depth_folder = root / DEPTH_FOLDER
        self._index = cache(_index)
        self._places = cache(self._list_places)

    def color(self, file_name: str) -> Path | None:
        path = PureWindowsPath(file_name)
        return self._find(path, self._places(path.parts[bool(path.anchor) : -1]))

    def depth(self, file_name: str) -> Path | None:
        """For a dataset that has no color."""
        return self._find(PureWindowsPath(file_name), [self._depth_folder])

    def _list_places(self, parts: tuple[str, ...]) -> list[Path]:
        endings = [parts[start:] for start in range(len(parts) + 1) if ".." not in parts[start:]]
        places = (folder.joinpath(*ending) for ending in endings for folder in self._folders)
        # Path.is_dir raises on a name that is too long.
        return [one for one in places if one != self._depth_folder and os.path.isdir(one)]  # noqa: PTH112

    def _find(self, path: PureWindowsPath, places: list[Path]) -> Path | None:
        stem = original_stem(path.stem)
        for key in (path.name, stem, LABEL_STUDIO_PREFIX.sub("", stem)):
            for place in places:
                if found := self._index(place, place == self._depth_folder).get(_key(key)):
                    exact = [one for one in found if one.name == path.name]
                    if len(found) > 1 and not exact:
                        raise InputError(f"{found[0]} and {found[1].name} could both be {path}. Remove one.")
                    return (exact or found)[0]
        return None


def _key(name: str) -> str:
    return unicodedata.normalize("NFC", name).casefold()


def _index(folder: Path, is_depth: bool) -> dict[str, list[Path]]:
    """By name and by stem, since exports change extensions."""
    index: dict[str, list[Path]] = {}
    for path in images_by_stem(folder).values() if is_depth else color_images(folder):
        for name in (path.name, original_stem(path.stem)):
            index.setdefault(_key(name), []).append(path)
    return index
