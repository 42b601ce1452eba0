"""Scenes as the BOP benchmark writes them, with a camera and a depth scale for each image."""

from dataclasses import dataclass
from pathlib import Path
from typing import Annotated

import msgspec

from rgbd_edge.calibrate.camera_json import Camera
from rgbd_edge.capture.frame_files import FrameFiles, images_by_stem
from rgbd_edge.core.errors import InputError
from rgbd_edge.core.files import read_json
from rgbd_edge.core.frame import Intrinsics

_CAMERAS = "scene_camera"


@dataclass(frozen=True)
class Scene:
    """`images` is keyed by the ids of the scene's JSON files, in order. Give `camera` to FrameReader."""

    images: dict[int, FrameFiles]
    camera: Camera


class _Entry(msgspec.Struct):
    matrix: Annotated[list[float], msgspec.Meta(min_length=9, max_length=9)] = msgspec.field(name="cam_K")
    mm_per_unit: Annotated[float, msgspec.Meta(gt=0)] | None = msgspec.field(name="depth_scale", default=None)


def is_scene(folder: Path) -> bool:
    return any(folder.glob(f"{_CAMERAS}*.json"))


def list_scene(folder: Path) -> Scene:
    sensor = _sensor_suffix(folder)
    path = folder / f"{_CAMERAS}{sensor}.json"
    entries = read_json(path, dict[int, _Entry], "a BOP camera file")
    color = images_by_stem(folder / f"rgb{sensor}") or images_by_stem(folder / f"gray{sensor}")
    depth = images_by_stem(folder / f"depth{sensor}")
    images, cameras = {}, {}
    for stem in color.keys() | depth.keys():
        if not stem.isdecimal() or int(stem) not in entries:
            raise InputError(
                f"{path} has no entry for {color.get(stem) or depth[stem]}. Add one, or remove it."
            )
        entry = entries[int(stem)]
        fx, _, cx, _, fy, cy, *_ = entry.matrix
        try:
            intrinsics = Intrinsics(fx, fy, cx, cy)
        except InputError as error:
            raise InputError(f"{path}, image {stem}: {error}") from error
        images[int(stem)] = FrameFiles(stem, color.get(stem), depth.get(stem))
        cameras[stem] = Camera(
            path, None, intrinsics, 1000 / entry.mm_per_unit if entry.mm_per_unit else None
        )
    return Scene(dict(sorted(images.items())), Camera(path, frames=cameras))


def _sensor_suffix(folder: Path) -> str:
    suffixes = sorted(path.stem.removeprefix(_CAMERAS) for path in folder.glob(f"{_CAMERAS}*.json"))
    suffixes = [suffix for suffix in suffixes if (folder / f"depth{suffix}").is_dir()] or suffixes
    if len(suffixes) > 1 and suffixes[0]:
        raise InputError(
            f"{folder} holds several sensors ({', '.join(suffixes)}). Link one sensor's images and its "
            f"{_CAMERAS} file into a folder of their own."
        )
    return suffixes[0] if suffixes else ""
