"""BOP: a dataset's folder with its splits (train_pbr/000000/, test/000001/), a split's folder, or one scene.

A split has its folder's name; the only folder that starts with train_, val_ or test_ is called train, val or
test. Scenes without scene_gt.json are left out. A split's folder or a scene alone is divided as `splitting`
says. Classes are named by their obj_id, as in BOP's own COCO files. Boxes are bbox_visib, the visible part.
An object of which less than a tenth shows is an ignore region, and a hidden one is left out.
Frames are named SCENE_IMAGE, and have the intrinsics and depth scale of scene_camera.json.
"""

from dataclasses import dataclass, replace
from pathlib import Path

import msgspec

from rgbd_edge.capture.bop import is_scene, list_scene
from rgbd_edge.capture.frame_files import FrameFiles, FrameReader, natural_key
from rgbd_edge.core.detections import Truth
from rgbd_edge.core.errors import InputError
from rgbd_edge.core.files import read_json
from rgbd_edge.core.frame import Frame
from rgbd_edge.datasets.dataset import FileDataset, checked_truth, frame_size_px, report
from rgbd_edge.datasets.splitting import block_of, blocks, in_order, named_splits

MIN_VISIBLE_SHARE = 0.1  # as in BOP's own evaluation


class _Object(msgspec.Struct):
    obj_id: int


class _Info(msgspec.Struct):
    bbox_visib: tuple[float, float, float, float]
    visib_fract: float = 1.0


@dataclass(frozen=True)
class _SceneReaders:
    by_frame: dict[str, FrameReader]

    def read(self, files: FrameFiles) -> Frame:
        return self.by_frame[files.name].read(files)


def splits(location: str) -> list[str]:
    folder = Path(location).expanduser()
    if scenes := _scenes(folder):
        return in_order(blocks(len(_frame_names(scenes))))
    return in_order(_stated_splits(folder))


def open_split(location: str, split: str, depth_units_per_meter: float | None) -> FileDataset:
    folder = Path(location).expanduser()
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
    files, truths, readers = [], [], {}
    for scene in scenes:
        try:
            found, reader = _open_scene(scene, chosen, class_ids, depth_units_per_meter)
        except InputError as error:
            report(error)
            continue
        for frame, truth in found:
            files.append(frame)
            truths.append(truth)
            readers[frame.name] = reader
    return FileDataset(tuple(map(str, object_ids)), _SceneReaders(readers), files, truths)


def _label_files(scene: Path) -> list[Path]:
    """scene_gt.json, or one such file a sensor."""
    paths = sorted(scene.glob("scene_gt*.json"))
    return [path for path in paths if not path.name.startswith(("scene_gt_info", "scene_gt_coco"))]


def _objects(path: Path) -> dict[int, list[_Object]]:
    return read_json(path, dict[int, list[_Object]], "a BOP label file")


def _folders(folder: Path) -> list[Path]:
    return sorted(
        (path for path in folder.glob("[!.]*/") if path.is_dir()), key=lambda path: natural_key(path.name)
    )


def _scenes(folder: Path) -> list[Path]:
    candidates = [folder] if is_scene(folder) else [one for one in _folders(folder) if one.name.isdecimal()]
    return [scene for scene in candidates if is_scene(scene) and _label_files(scene)]


def _stated_splits(folder: Path) -> dict[str, list[Path]]:
    return named_splits({one.name: scenes for one in _folders(folder) if (scenes := _scenes(one))})


def _frame_names(scenes: list[Path]) -> list[str]:
    return [_name(scene, image_id) for scene in scenes for image_id in _objects(_label_files(scene)[0])]


def _name(scene: Path, image_id: int) -> str:
    return f"{scene.absolute().name}_{image_id:06}"


def _open_scene(
    folder: Path, chosen: set[str] | None, class_ids: dict[int, int], depth_units_per_meter: float | None
) -> tuple[list[tuple[FrameFiles, Truth]], FrameReader]:
    scene = list_scene(folder)
    path, info_path = (
        folder / scene.camera.path.name.replace("scene_camera", name)
        for name in ("scene_gt", "scene_gt_info")
    )
    infos = read_json(info_path, dict[int, list[_Info]], "a BOP box file")
    sensors = {sensor for files in scene.images.values() for sensor in _sensors(files)}
    found = []
    for image_id, objects in sorted(_objects(path).items()):
        if chosen is not None and _name(folder, image_id) not in chosen:
            continue
        files, boxes = scene.images.get(image_id), infos.get(image_id, [])
        try:
            if files is None or _sensors(files) != sensors:
                raise InputError(
                    f"{path} lists image {image_id}, whose color or depth is missing. Restore it."
                )
            if len(boxes) != len(objects):
                raise InputError(
                    f"Image {image_id} has {len(objects)} objects in {path} but {len(boxes)} in "
                    f"{info_path.name}. Write that file again with the BOP toolkit's calc_gt_info.py."
                )
            size_px = frame_size_px(files)
        except InputError as error:
            report(error)
            continue
        ids = [class_ids[one.obj_id] for one in objects]
        truth = _truth(f"{info_path}: image {image_id}", boxes, ids, size_px)
        found.append((replace(files, name=_name(folder, image_id)), truth))
    frames = [files for files, _ in found]
    return found, FrameReader.for_folder(folder, frames, depth_units_per_meter, layout_camera=scene.camera)


def _sensors(files: FrameFiles) -> set[str]:
    return {sensor for sensor in ("color", "depth") if getattr(files, sensor)}


def _truth(where: str, infos: list[_Info], class_ids: list[int], size_px: tuple[int, int]) -> Truth:
    # A hidden object's box is all -1, and a sliver one pixel wide may have a width of 0.
    shown = {row: one for row, one in enumerate(infos) if not {0, -1} & {*one.bbox_visib[2:]}}
    return checked_truth(
        [(x, y, x + width, y + height) for x, y, width, height in (one.bbox_visib for one in shown.values())],
        [class_ids[row] for row in shown],
        [one.visib_fract < MIN_VISIBLE_SHARE for one in shown.values()],
        size_px,
        [f"{where}, object {row}" for row in shown],
    )
