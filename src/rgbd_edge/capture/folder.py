"""Playing a folder of images in our layout, or in that of TUM or BOP."""

import logging
from collections.abc import Iterator
from itertools import groupby
from pathlib import Path

from rgbd_edge.calibrate.camera_json import Camera
from rgbd_edge.capture import bop, tum
from rgbd_edge.capture.frame_files import COLOR_FOLDER, DEPTH_FOLDER, FrameFiles, FrameReader, images_by_stem
from rgbd_edge.capture.pairing import TimedFiles, at_nominal_rate, pair_files
from rgbd_edge.capture.source import Aligner, Source, SourceOptions
from rgbd_edge.core.errors import InputError
from rgbd_edge.core.frame import Frame

logger = logging.getLogger(__name__)


class FolderSource(Source):
    def __init__(self, source: str, options: SourceOptions) -> None:
        folder = Path(source).expanduser()
        timed, layout_camera = _list(folder, options.max_skew_ms)
        frames = [files for _, files in timed]
        color = next((files.color for files in frames if files.color), None)
        depth = next((files.depth for files in frames if files.depth), None)
        if not color and not depth:
            raise InputError(
                f"{folder} has no images in {COLOR_FOLDER}/ or {DEPTH_FOLDER}/. Give the folder that holds "
                "those two, as in color/0001.jpg and depth/0001.png."
            )
        self._both_sensors = bool(color and depth)
        if color and depth and all(map(_absent_sensor, frames)):
            raise InputError(
                f"No color image in {folder} has a depth image, as with {color.name} "
                f"and {depth.name}. Give each pair the same stem or, if the stems are "
                f"times, raise --max-skew-ms from {options.max_skew_ms:g}."
            )
        self._reader = FrameReader.for_folder(
            folder, frames, options.depth_units_per_meter, options.calibration, layout_camera
        )
        rig = self._reader.camera.rig
        self._aligner = Aligner(rig, options) if rig else None
        self._runs = [
            (absent, list(run)) for absent, run in groupby(timed, lambda one: _absent_sensor(one[1]))
        ]
        count = sum(len(run) for absent, run in self._runs if not self._is_lone(absent, len(run)))
        sensors = "color and depth" if self._both_sensors else "color only" if color else "depth only"
        super().__init__(f"{folder}: {count} frame{'s' * (count != 1)}, {sensors}")

    def _is_lone(self, absent: str | None, run_length: int) -> bool:
        return self._both_sensors and absent is not None and run_length == 1

    def _frames(self) -> Iterator[Frame]:
        for absent, run in self._runs:
            if self._is_lone(absent, len(run)):
                self.unpaired += 1
                continue
            if absent and self._both_sensors:
                logger.warning("No %s for %d frames from %s on.", absent, len(run), run[0][1].name)
            for timestamp_s, files in run:
                yield self._read(files, timestamp_s)

    def _read(self, files: FrameFiles, timestamp_s: float) -> Frame:
        if self._aligner is None:
            return self._reader.read(files, timestamp_s)
        color, depth_m = self._reader.images(files)
        try:
            return self._aligner.frame(color, depth_m, timestamp_s, files.name)
        except InputError as error:
            raise InputError(
                f"{files.color or files.depth} and {self._reader.camera.path}: {error}"
            ) from error


def _list(folder: Path, max_skew_ms: float) -> tuple[list[TimedFiles], Camera | None]:
    """The frames in playing order, and what the layout itself says of their camera."""
    if bop.is_scene(folder):
        scene = bop.list_scene(folder)
        return at_nominal_rate(scene.images.values()), scene.camera
    if tum.is_tum(folder):
        return tum.list_tum(folder, max_skew_ms), tum.benchmark_camera(folder)
    color = images_by_stem(folder / COLOR_FOLDER) or images_by_stem(folder / "rgb")
    return pair_files(color, images_by_stem(folder / DEPTH_FOLDER), max_skew_ms), None


def _absent_sensor(files: FrameFiles) -> str | None:
    return "color" if files.color is None else "depth" if files.depth is None else None
