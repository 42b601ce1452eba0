"""Playing a folder of images, or a dataset, as a source."""

import logging
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from itertools import groupby
from pathlib import Path

from rgbd_edge.capture.folder import color_folder_of, list_frames, list_picture, recording_of
from rgbd_edge.capture.folder_layouts import is_bop_scene, is_tum
from rgbd_edge.capture.frame_files import (
    COLOR_FOLDER,
    DEPTH_FOLDER,
    IMAGE_SUFFIXES,
    FrameFiles,
    FrameReader,
    skew_limit_ms,
    times_s,
)
from rgbd_edge.capture.frame_names import playing_key
from rgbd_edge.capture.options import SourceOptions
from rgbd_edge.capture.source import Source
from rgbd_edge.capture.stereo import kitti_folder
from rgbd_edge.core.errors import InputError
from rgbd_edge.core.frame import Frame
from rgbd_edge.datasets.dataset import SENSORS, Dataset, FileDataset, collecting, paths_of
from rgbd_edge.datasets.formats import dataset_splits, is_dataset, open_split

logger = logging.getLogger(__name__)

_Entry = tuple[FrameFiles, Callable[[], Frame]]  # a frame's files, and how to read them


class FolderSource(Source):
    """Plays the `split` of a dataset that the options name, or else every frame."""

    def __init__(self, name: str, options: SourceOptions) -> None:
        plain = _lists_itself(name, options)
        for option in sorted(options.keys() & {"stereo_quality", "nearest_m"}):
            if not kitti_folder(Path(name).expanduser()):
                raise InputError(f"{name} is not stereo, so it has no use for `{option}`. Leave it out.")
        entries = _folder_entries(name, options) if plain else _dataset_entries(name, options)
        sensors = [sensor for sensor in SENSORS if any(getattr(files, sensor) for files, _ in entries)]
        timed = zip(times_s([files for files, _ in entries], options.get("rate_hz")), entries, strict=True)
        # A lone image is skipped. Two or more in a row show that the other sensor was out.
        runs = groupby(timed, lambda one: _absent(one[1][0]) if len(sensors) == 2 else None)
        self._runs = [(absent, list(run)) for absent, run in runs]
        count = sum(len(run) for absent, run in self._runs if not absent or len(run) > 1)
        what = f", {' and '.join(sensors)}{' only' * (len(sensors) == 1)}" if plain else ""
        super().__init__(f"{name}: {count} frame{'s' * (count != 1)}{what}")

    @staticmethod
    def paths(name: str, options: SourceOptions) -> list[Path]:
        if not _lists_itself(name, options):
            return [path for dataset in _open_splits(name, options)[0] for path in paths_of(dataset)]
        path = Path(name).expanduser()
        # A TUM list may name files anywhere, and color/ or a picture has its depth and camera elsewhere.
        reaches_out = path.is_file() or is_tum(path) or recording_of(path) != path
        listed = _listing(path, options) if reaches_out else ()
        images = [image for files in listed for image in (files.color, files.depth) if image]
        cameras = {rig.path for files in listed for rig in files.rigs if rig.path}
        folders = {image.parent for image in images}
        # The other pictures beside a lone one are no part of it, unless they make a recording.
        return [path, *cameras, *(images if path.is_file() and len(folders) == 1 else folders)]

    def _frames(self) -> Iterator[Frame]:
        for absent, run in self._runs:
            if absent and len(run) == 1:
                self.unpaired += 1
                continue
            if absent:
                logger.warning("No %s for %d frames from %s on.", absent, len(run), run[0][1][0].name)
            for time_s, (_, read) in run:
                yield replace(read(), timestamp_s=time_s)


def _lists_itself(name: str, options: SourceOptions) -> bool:
    """Whether its frames are found without reading labels."""
    folder = Path(name).expanduser()
    if options.get("split") is not None:
        return False
    if not folder.is_dir():
        return folder.suffix.lower() in IMAGE_SUFFIXES
    usual = color_folder_of(folder, (COLOR_FOLDER, "rgb")) or is_tum(folder) or is_bop_scene(folder)
    return bool(usual) or not is_dataset(folder)


def _listing(path: Path, options: SourceOptions) -> list[FrameFiles]:
    limit_ms = skew_limit_ms(options)
    return list_frames(path, limit_ms) if path.is_dir() else [list_picture(path, limit_ms)]


def _folder_entries(name: str, options: SourceOptions) -> list[_Entry]:
    frames = _listing(Path(name).expanduser(), options)
    if not frames:
        raise InputError(
            f"{name} has no images, neither directly nor in {COLOR_FOLDER}/ or {DEPTH_FOLDER}/. Give the "
            "folder that holds them, as in color/0001.jpg and depth/0001.png."
        )
    color, depth = (next(filter(None, (getattr(one, sensor) for one in frames)), None) for sensor in SENSORS)
    if color and depth and all(map(_absent, frames)):
        raise InputError(
            f"No color image in {name} has a depth image, as with {color.name} and {depth.name}. Give each "
            f"pair the same stem or, if the stems are times, raise `max_skew_ms` from "
            f"{skew_limit_ms(options):g}."
        )
    reader = FrameReader(frames, options)
    return [(files, partial(reader.read, files)) for files in frames]


def _open_splits(name: str, options: SourceOptions) -> tuple[list[Dataset], list[InputError]]:
    """A fault in the labels, or in one frame, is no reason not to play the rest."""
    datasets = []
    with collecting() as problems:
        for split in [one] if (one := options.get("split")) is not None else dataset_splits(name):
            try:
                datasets.append(open_split(name, split, options))
            except InputError as error:
                problems.append(error)
    return datasets, problems


def _dataset_entries(name: str, options: SourceOptions) -> list[_Entry]:
    datasets, problems = _open_splits(name, options)
    if problems and not any(map(len, datasets)):
        raise problems[0]
    if problems:
        logger.warning("%s has %d problems, so frames may be left out. %s", name, len(problems), problems[0])
    entries: dict[object, _Entry] = {}  # by file, since splits may share frames
    for dataset in datasets:
        for index in range(len(dataset)):
            files = dataset.files[index] if isinstance(dataset, FileDataset) else FrameFiles("", None, None)
            read = partial(lambda frames, row: frames[row].frame, dataset, index)
            entries.setdefault(files.color or files.depth or read, (files, read))
    listed = list(entries.values())
    # Labels may list their frames in any order.
    if options.get("rate_hz") or all(files.time_s is not None for files, _ in listed):
        listed.sort(key=lambda entry: playing_key(entry[0].name, entry[0].time_s))
        return listed
    return [(replace(files, time_s=None), read) for files, read in listed]


def _absent(files: FrameFiles) -> str | None:
    return "color" if files.color is None else "depth" if files.depth is None else None
