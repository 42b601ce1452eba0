"""BOP: a folder of splits (train_pbr/000000/, test/000001/), one split's folder, or one scene."""

from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

import msgspec

from rgbd_edge.capture.folder_layouts import bop_sensor, is_bop_scene, list_bop_scene
from rgbd_edge.capture.frame_files import FrameFiles, subfolders
from rgbd_edge.capture.options import SourceOptions
from rgbd_edge.core.detections import Truth
from rgbd_edge.core.errors import InputError
from rgbd_edge.core.files import read_json
from rgbd_edge.datasets.dataset import reported
from rgbd_edge.datasets.formats.label_files import Box, Split, checked_truth, frame_size_px
from rgbd_edge.datasets.splitting import block_of, blocks, named_splits

MIN_VISIBLE_SHARE = 0.1  # as in BOP's own evaluation


class _Object(msgspec.Struct):
    obj_id: int


class _Info(msgspec.Struct):
    bbox_visib: tuple[float, float, float, float]
    visib_fract: float = 1.0


def splits(folder: Path) -> list[str]:
    return list(blocks(len(_frame_names(scenes))) if (scenes := _scenes(folder)) else _stated_splits(folder))


def read_split(folder: Path, split: str, options: SourceOptions) -> Split:
    every = scenes = _scenes(folder)
    chosen = set(block_of(_frame_names(scenes), split, folder)) if scenes else None
    if not scenes:
        stated = _stated_splits(folder)
        scenes, every = stated[split], [scene for found in stated.values() for scene in found]
    paths = (path for scene in every for path in _label_files(scene))
    object_ids = sorted({one.obj_id for path in paths for found in _objects(path).values() for one in found})
    if not object_ids:
        raise InputError(f"The scenes of {folder} label no objects. Export the labels again.")
    class_ids = {object_id: index for index, object_id in enumerate(object_ids)}
    frames: list[tuple[FrameFiles, Truth]] = []
    for scene in scenes:
        with reported():
            frames += _read_scene(scene, chosen, class_ids, options)
    return Split(folder, tuple(map(str, object_ids)), frames, [folder])


def _label_files(scene: Path) -> list[Path]:
    """scene_gt.json, or one such file a sensor."""
    paths = sorted(scene.glob("scene_gt*.json"))
    return [path for path in paths if not path.name.startswith(("scene_gt_info", "scene_gt_coco"))]


def _objects(path: Path) -> dict[int, list[_Object]]:
    return read_json(path, dict[int, list[_Object]], "a BOP label file")


def _scenes(folder: Path) -> list[Path]:
    candidates = (
        [folder] if is_bop_scene(folder) else [one for one in subfolders(folder) if one.name.isdecimal()]
    )
    return [scene for scene in candidates if is_bop_scene(scene) and _label_files(scene)]


def _stated_splits(folder: Path) -> dict[str, list[Path]]:
    return named_splits({one.name: scenes for one in subfolders(folder) if (scenes := _scenes(one))})


def _frame_names(scenes: list[Path]) -> list[str]:
    return [_name(scene, image_id) for scene in scenes for image_id in _objects(_label_files(scene)[0])]


def _name(scene: Path, image_id: int) -> str:
    return f"{scene.absolute().name}_{image_id:06}"


def _read_scene(
    folder: Path, chosen: set[str] | None, class_ids: dict[int, int], options: SourceOptions
) -> Iterator[tuple[FrameFiles, Truth]]:
    listed = list_bop_scene(folder)
    path, info_path = (folder / f"{name}{bop_sensor(folder)}.json" for name in ("scene_gt", "scene_gt_info"))
    infos = read_json(info_path, dict[int, list[_Info]], "a BOP box file")
    sensors = any(files.color for files in listed.values()), any(files.depth for files in listed.values())
    for image_id, objects in sorted(_objects(path).items()):
        if chosen is not None and _name(folder, image_id) not in chosen:
            continue
        files, shown = listed.get(image_id), infos.get(image_id, [])
        with reported():
            if files is None or (bool(files.color), bool(files.depth)) != sensors:
                raise InputError(
                    f"{path} lists image {image_id}, whose color or depth is missing. Restore it."
                )
            if len(shown) != len(objects):
                raise InputError(
                    f"Image {image_id} has {len(objects)} objects in {path} but {len(shown)} in "
                    f"{info_path.name}. Write that file again with the BOP toolkit's calc_gt_info.py."
                )
            size_px, ids = frame_size_px(files, options), [class_ids[one.obj_id] for one in objects]
            truth = checked_truth(_boxes(f"{info_path}: image {image_id}", shown, ids, size_px), size_px)
            yield replace(files, name=_name(folder, image_id)), truth


def _boxes(where: str, infos: list[_Info], class_ids: list[int], size_px: tuple[int, int]) -> Iterator[Box]:
    for row, (info, class_id) in enumerate(zip(infos, class_ids, strict=True)):
        x, y, width, height = info.bbox_visib
        if -1 not in (width, height):  # which marks a hidden object
            ignored = info.visib_fract < MIN_VISIBLE_SHARE
            # The toolkit's width is the last pixel less the first.
            x2, y2 = x + width, y + height
            corners = x, y, x2 + (x2 < size_px[0]), y2 + (y2 < size_px[1])
            yield Box(corners, class_id, ignored, f"{where}, object {row}")
