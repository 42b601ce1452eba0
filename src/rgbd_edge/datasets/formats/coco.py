"""COCO JSON, given as a folder or as one file, in our own layout or those of the labelling tools."""

import os
import re
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cache, partial
from pathlib import Path, PureWindowsPath
from typing import Annotated, Any

import msgspec

from rgbd_edge.capture.frame_files import COLOR_FOLDER, DEPTH_FOLDER, color_images, entries, images_in
from rgbd_edge.capture.frame_names import UPLOAD_PREFIX, folded, natural_key, original_stem
from rgbd_edge.capture.options import SourceOptions
from rgbd_edge.core.errors import InputError
from rgbd_edge.core.files import read_json
from rgbd_edge.datasets.dataset import note, report, reported
from rgbd_edge.datasets.formats.label_files import (
    Box,
    Labels,
    Split,
    around,
    class_name,
    labelled_frames,
    require_one_spelling,
    rotated,
    starts_like,
)
from rgbd_edge.datasets.splitting import USUAL_SPLITS, block_of, blocks, in_order, named_splits, split_folders

_ROBOFLOW_FILE = "_annotations.coco.json"
_OTHER_JSON = rb'(?s)\s*\[|.*"(imagePath|_via_img_metadata)"'  # a list, or a file of LabelMe or VIA
_MAX_CROWD_SHARE = 0.25  # of the annotations; COCO's own have 1%
_IMAGE_FOLDERS = (COLOR_FOLDER, "images", "rgb", "data", "JPEGImages", "Images", "Color", "RGB")


@dataclass(frozen=True)
class LabelFile:
    """`stated` is what the file or its folder calls the split, such as train2017."""

    path: Path
    root: Path
    stated: str


class _Outline(msgspec.Struct):
    images: msgspec.Raw


_Id = int | str  # compared as text: tools mix 7 and "7"


class _Image(msgspec.Struct, gc=False):
    id: _Id
    file_name: str
    width: int | None = None
    height: int | None = None


class _Annotation(msgspec.Struct, gc=False):
    image_id: _Id
    category_id: _Id
    bbox: Annotated[list[float], msgspec.Meta(max_length=4)] | None = None
    segmentation: msgspec.Raw = msgspec.Raw()
    attributes: Any = None  # CVAT's
    id: _Id | None = None
    iscrowd: bool | float | None = False
    ignore: bool | float | None = False


class _Category(msgspec.Struct):
    id: _Id
    name: str
    supercategory: str | None = None

    def __post_init__(self) -> None:
        self.name = class_name(self.name, "a category")


class _Coco(msgspec.Struct):
    images: list[_Image]
    categories: list[_Category]
    annotations: list[_Annotation] = []


def splits(location: Path) -> list[str]:
    sources = label_files(location)
    if _is_undivided(sources):
        (source,) = sources.values()
        return list(blocks(len(_read(source.path).images))) or ["train"]  # opening it names the fault
    return list(sources)


def read_split(location: Path, split: str, options: SourceOptions) -> Split:
    sources = label_files(location)
    source = next(iter(sources.values())) if _is_undivided(sources) else sources[split]
    path, coco = source.path, _read(source.path)
    # Splits are joined by name, as each may number its own classes.
    documents = (coco if sources[name] is source else _read(sources[name].path) for name in in_order(sources))
    lists = list(map(_class_names, documents))
    labels = tuple(dict.fromkeys(name for names in lists for name in names))
    require_one_spelling(labels, source.root, lists)
    if not coco.images or not labels:
        raise InputError(f"{path} lists no {'categories' if coco.images else 'images'}. Export it again.")
    _refuse_repeats(path, "image id", [str(image.id) for image in coco.images])
    _refuse_repeats(path, "category id", [str(category.id) for category in coco.categories])
    images = coco.images
    if _is_undivided(sources):
        images = block_of(
            images, split, path, lambda image: image.file_name.replace("\\", "/").rsplit(".", 1)[0]
        )
    indexes = {name: index for index, name in enumerate(labels)}
    class_ids = {str(one.id): indexes[one.name] for one in coco.categories if one.name in indexes}
    by_image = _by_image(path, coco, class_ids)
    _settle_crowds(path, coco.annotations)

    def boxes(image: _Image, size_px: tuple[int, int]) -> Iterator[Box]:
        for one in by_image.pop(str(image.id), ()):
            where = f"{path}: annotation {one.id} of {image.file_name}"
            with reported():
                corners = _corners(one, size_px, where)
                yield Box(corners, class_ids[str(one.category_id)], bool(one.iscrowd or one.ignore), where)

    found, has_color = ImageFinder(source).locate([image.file_name for image in images])
    labelled = {
        file: Labels(path, partial(boxes, image), (image.width, image.height))
        for image, file in zip(images, found, strict=True)
        if file
    }
    frames = labelled_frames(labelled, source.root, options, depth_only=not has_color)
    siblings = sources if location.is_dir() else label_files(source.root)
    return Split(source.root, labels, frames, [path, *(one.path for one in siblings.values())])


def _corners(annotation: _Annotation, size_px: tuple[int, int], where: str) -> Sequence[float]:
    try:
        if not annotation.bbox:
            polygons = msgspec.json.decode(annotation.segmentation, type=list[list[float]])
            return around(point for one in polygons for point in zip(one[::2], one[1::2], strict=True))
        x, y, width, height = annotation.bbox
        degrees = annotation.attributes.get("rotation") if isinstance(annotation.attributes, dict) else 0
        # A turned ellipse or polygon has a segmentation, and its box is upright already.
        degrees = 0 if re.search(rb"\d", annotation.segmentation) else float(degrees or 0)
    except (ValueError, TypeError, msgspec.DecodeError) as error:
        raise InputError(
            f"{where} needs a bbox of four numbers or a polygon, with any rotation as a number. Correct it."
        ) from error
    return rotated((x, y, x + width, y + height), degrees, size_px)


def _settle_crowds(path: Path, annotations: list[_Annotation]) -> None:
    """COCO allows a pixel mask only for a crowd, so tools mark single objects as crowds to export theirs."""
    masks = [
        one
        for one in annotations
        if one.iscrowd and not one.ignore and memoryview(one.segmentation)[:1] == b"{"
    ]
    for one in masks:
        if isinstance(one.attributes, dict) and "occluded" in one.attributes:
            one.iscrowd = False
            note(
                "Masks that CVAT marked as crowds (iscrowd), read as objects", f"{path}: annotation {one.id}"
            )
    if (count := sum(bool(one.iscrowd) for one in masks)) > max(1, _MAX_CROWD_SHARE * len(annotations)):
        report(
            f"{path} marks {count} of its {len(annotations)} annotations as crowds (iscrowd), as tools do "
            "with every pixel mask. Training would ignore them. Set iscrowd to 0 for single objects, or add "
            '"ignore": 1 to true crowds.'
        )


def _is_undivided(sources: dict[str, LabelFile]) -> bool:
    return len(sources) == 1 and sources.keys().isdisjoint(USUAL_SPLITS)


def _read(path: Path) -> _Coco:
    return read_json(path, _Coco, "a COCO file")


def _class_names(coco: _Coco) -> list[str]:
    used_ids = {str(annotation.category_id) for annotation in coco.annotations}
    categories = sorted(coco.categories, key=lambda category: natural_key(str(category.id)))
    # Roboflow lists the parent of all other classes as a class with no boxes.
    parents = {one.supercategory for one in categories[1:]}
    unused_parent = categories and parents == {categories[0].name} and str(categories[0].id) not in used_ids
    return [one.name for one in (categories[1:] if unused_parent else categories)]


def _refuse_repeats(path: Path, what: str, values: list[str]) -> None:
    for value, count in Counter(values).items():
        if count > 1:
            raise InputError(f"{path} lists {what} {value} {count} times. Each must be unique.")


def _by_image(path: Path, coco: _Coco, class_ids: dict[str, int]) -> dict[str, list[_Annotation]]:
    image_ids = {str(image.id) for image in coco.images}
    by_image = defaultdict(list)
    for row, annotation in enumerate(coco.annotations):
        if annotation.id is None:
            annotation.id = f"at index {row}"
        for key, known in (("image_id", image_ids), ("category_id", class_ids)):
            if str(value := getattr(annotation, key)) not in known:
                fault = f"annotation {annotation.id} has {key} {value}, which the file does not list"
                report(f"{path}: {fault}. Correct or remove it.")
                break
        else:
            by_image[str(annotation.image_id)].append(annotation)
    return by_image


def label_files(location: Path) -> dict[str, LabelFile]:
    """By split name. A lone file under any name but train, val or test states no split."""
    if location.is_file():
        paths = (
            [location]
            if location.suffix.lower() == ".json" and not starts_like(location, _OTHER_JSON)
            else []
        )
    else:
        inner = sorted(entries(location / "annotations", ".json"))
        paths = (
            sorted(filter(_is_coco, entries(location, ".json")))
            or [path for path in inner if path.name.startswith("instances_")]
            or list(filter(_is_coco, inner))
            or sorted(location.glob(f"[!.]*/{_ROBOFLOW_FILE}"))
            or [path for folder in split_folders(location).values() for path in _first_coco(folder)]
        )
    return named_splits({found.stated: found for found in (_describe(path, location) for path in paths)})


def _first_coco(folder: Path) -> list[Path]:
    return sorted(filter(_is_coco, entries(folder, ".json")))[:1]


def _is_coco(path: Path) -> bool:
    """Reports and detections get saved beside the splits. A known name counts even if the file is damaged."""
    if starts_like(path, _OTHER_JSON):
        return False
    if path.stem in USUAL_SPLITS or path.name == _ROBOFLOW_FILE:
        return True
    try:
        return memoryview(read_json(path, _Outline, "a COCO file").images)[:1] == b"["
    except InputError:
        return False


def _describe(path: Path, location: Path) -> LabelFile:
    folder = path.parent if path.parent.name not in ("", "..") else path.parent.resolve()
    in_own_folder = location.is_dir() and path.parent != location and folder.name.lower() != "annotations"
    if in_own_folder:
        return LabelFile(path, location, folder.name)
    if path.name == _ROBOFLOW_FILE:
        is_split = set(named_splits({folder.name: None})) <= set(USUAL_SPLITS)
        return LabelFile(folder / path.name, folder.parent if is_split else folder, folder.name)
    root = folder.parent if folder.name.lower() == "annotations" else folder
    return LabelFile(folder / path.name, root, path.stem.removeprefix("instances_"))


class ImageFinder:
    """`file_name` often holds a path from the labelling machine, so its longest existing ending counts."""

    def __init__(self, source: LabelFile) -> None:
        root, stated = source.root, source.stated
        folders = [root / name / stated for name in _IMAGE_FOLDERS]
        folders += [root / stated / name for name in _IMAGE_FOLDERS]
        folders += [root / stated, *(root / name for name in _IMAGE_FOLDERS), source.path.parent, root]
        self._folders = [folder for folder in dict.fromkeys(folders) if folder.is_dir()]
        self._source, self._depth_folder = source, root / DEPTH_FOLDER
        self._index = cache(_index)
        self._places = cache(self._list_places)

    def locate(self, file_names: list[str]) -> tuple[list[Path | None], bool]:
        """The file of each name, and whether those are color. Missing ones are reported."""
        root, listing = self._source.root, self._source.path
        found = list(map(self.color, file_names))
        has_color = any(found) or (root / COLOR_FOLDER).is_dir()
        found = found if has_color else list(map(self.depth, file_names))
        if missing := [name for name, path in zip(file_names, found, strict=True) if path is None]:
            report(
                f"{root} is missing {len(missing)} of the {len(file_names)} images that {listing} lists: "
                f"{', '.join(missing[:5])}{', ...' * (len(missing) > 5)}. Put them in color/ or images/, or "
                "unlist them."
            )
        _refuse_repeats(listing, "image", [str(path) for path in found if path])
        return found, has_color or not any(found)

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
        for key in (path.name, stem, UPLOAD_PREFIX.sub("", stem)):
            for place in places:
                if found := self._index(place, place == self._depth_folder).get(folded(key)):
                    exact = [one for one in found if one.name == path.name]
                    if len(found) > 1 and not exact:
                        raise InputError(f"{found[0]} and {found[1].name} could both be {path}. Remove one.")
                    return (exact or found)[0]
        return None


def _index(folder: Path, is_depth: bool) -> dict[str, list[Path]]:
    """By name and by stem, since exports change extensions."""
    index: dict[str, list[Path]] = {}
    for path in images_in(folder) if is_depth else color_images(folder):
        for name in (path.name, original_stem(path.stem)):
            index.setdefault(folded(name), []).append(path)
    return index
