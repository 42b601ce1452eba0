"""Recording frames into a folder that plays back as they came."""

import io
import math
from collections import deque
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import ExitStack, suppress
from dataclasses import replace
from functools import cache
from pathlib import Path

import numpy as np
from PIL import Image

from rgbd_edge.calibrate.rig import Rig
from rgbd_edge.calibrate.rig_files import CAMERA_FILE, write_rig
from rgbd_edge.capture.depth_units import exact_units, stored_exactly
from rgbd_edge.capture.frame_files import COLOR_FOLDER, DEPTH_FOLDER
from rgbd_edge.core.errors import InputError, require_number
from rgbd_edge.core.files import StrPath, atomic_path
from rgbd_edge.core.frame import Frame, Intrinsics
from rgbd_edge.core.png import encode_png

Encoded = dict[str, list[bytes | memoryview]]  # the parts of each file, by its path within the folder
_ENCODERS = 3
_MAX_PENDING = 8  # frames that wait for the disk before `add` does; few, so that closing is quick


class Recorder:
    """Writes one frame in `every`, in the background and in order. Use it in a `with` block.

    A file's stem is its capture time, or its number where that is unknown. Depth is 16-bit PNG in the
    sensor's own unit, or float TIFF where no such unit holds it exactly.

    Args:
        folder: A new or empty folder.
        every: Keep one frame in this many.

    Attributes:
        written: How many frames are on the disk.
    """

    def __init__(self, folder: StrPath, every: int = 1) -> None:
        require_number("every", every, 1, whole=True)
        self.folder = Path(folder).expanduser()
        require_unused(self.folder)
        try:
            (self.folder / COLOR_FOLDER).mkdir(parents=True)  # fails for the second of two started at once
        except OSError as error:
            raise InputError(
                f"Cannot record to {self.folder}: {error.strerror}. Give another folder."
            ) from error
        self.written = 0
        self._every, self._seen = every, 0
        self._run, self._last_us, self._offset_us = 1, -math.inf, 0
        self._closed = False
        self._units_per_meter: float | None = None
        self._cameras = CameraFile(self.folder)
        self._encoders, self._writer = ThreadPoolExecutor(_ENCODERS), ThreadPoolExecutor(1)
        self._pending: deque[Future] = deque()
        self._failure: Exception | None = None

    def add(self, frame: Frame) -> None:
        """Queue a frame, whose arrays are copied. An earlier frame's failed write is raised here."""
        self._raise_failure()
        if self._closed:
            raise InputError(f"The recording in {self.folder} is closed. Start a new one.")
        self._seen += 1
        if (self._seen - 1) % self._every:
            return
        while self._pending and (self._pending[0].done() or len(self._pending) >= _MAX_PENDING):
            self._pending.popleft().result()
        stem = self._stem(frame.timestamp_s)
        depth = None if frame.depth is None else self._stored(frame.depth)
        color = None if frame.color is None else frame.color.copy()  # the caller may draw on its own
        camera = frame.intrinsics, frame.size_px, self._units_per_meter
        files = self._encoders.submit(encode_frame, stem, color, depth)
        self._pending.append(self._writer.submit(self._write, stem, files, camera))

    def close(self) -> None:
        """Wait for the frames that are still to be written."""
        if self._closed:
            return
        self._closed = True
        self._writer.shutdown()
        self._encoders.shutdown()
        # A run that recorded nothing leaves nothing, so that it can be repeated.
        if not self.written:
            with suppress(OSError):
                (self.folder / CAMERA_FILE).unlink()
        for name in COLOR_FOLDER, DEPTH_FOLDER:
            with suppress(OSError):
                (self.folder / name).rmdir()
        self._raise_failure()

    def __enter__(self) -> "Recorder":
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def _stem(self, time_s: float | None) -> str:
        """Stems sort in the order of recording. A clock that does not advance begins a new, numbered run."""
        if time_s is None or not math.isfinite(time_s):
            self._run += math.isfinite(self._last_us)
            self._last_us, stem = math.inf, f"{(self._seen - 1) // self._every:06}"
        else:
            self._offset_us = max(self._offset_us, -round(time_s * 1e6))  # a name cannot hold a negative time
            time_us = round(time_s * 1e6) + self._offset_us
            self._run += time_us <= self._last_us
            self._last_us, stem = time_us, f"{time_us // 10**6:010}.{time_us % 10**6:06}"
        return stem if self._run == 1 else f"run{self._run}_{stem}"

    def _stored(self, depth_m: np.ndarray) -> np.ndarray:
        """A copy, with 0 for missing depth."""
        clean = depth_m.min() >= 0 and depth_m.max() < np.inf  # false for NaN too
        depth_m = depth_m if clean else np.where((depth_m > 0) & (depth_m < np.inf), depth_m, np.float32(0))
        self._units_per_meter = self._units_per_meter or exact_units(depth_m)
        stored = stored_exactly(depth_m, self._units_per_meter) if self._units_per_meter else None
        return depth_m.copy() if stored is None else stored

    def _write(self, stem: str, files: Future[Encoded], camera: tuple) -> None:
        if self._failure:
            return
        try:
            if self._cameras.add(stem, *camera):  # camera.json stays ahead of the images
                self._cameras.write()
            write_frame(self.folder, files.result())
            self.written += 1
        except Exception as error:  # raised again in the caller's thread
            self._failure = error

    def _raise_failure(self) -> None:
        if isinstance(self._failure, OSError):
            raise InputError(
                f"Cannot write to {self.folder}: {self._failure.strerror}. The {self.written} frames before "
                "that are kept. Free some space, or record to another disk."
            ) from self._failure
        if self._failure:
            raise self._failure


class CameraFile:
    """The camera.json of frames that are being written. Its main entry is the latest frame's camera."""

    def __init__(self, folder: Path) -> None:
        self._path = folder / CAMERA_FILE
        self._rig = Rig()
        self._stems: list[str] = []  # of the frames that the main entry describes

    def add(
        self, stem: str, camera: Intrinsics | None, size_px: tuple[int, int], units_per_meter: float | None
    ) -> bool:
        """Whether the file must be written again for this frame."""
        old, camera = self._rig.first, camera and replace(camera, size_px=size_px)
        other_camera = (old, old and old.size_px) != (camera, camera and camera.size_px)
        if other_camera:
            self._rig.frames.update(dict.fromkeys(self._stems, Rig(old)))
            self._stems = []
        self._stems.append(stem)
        changed = other_camera or units_per_meter != self._rig.depth_units_per_meter
        self._rig = replace(self._rig, first=camera, depth_units_per_meter=units_per_meter)
        return changed

    def write(self) -> None:
        write_rig(self._rig, self._path)


def require_unused(folder: Path) -> None:
    if folder.exists() and (not folder.is_dir() or any(folder.iterdir())):
        raise InputError(f"{folder} already exists. Give a new or empty folder.")


def encode_frame(stem: str, color: np.ndarray | None, stored_depth: np.ndarray | None) -> Encoded:
    """Lossless files for RGB color, and for depth in uint16 units or float32 meters."""
    files: Encoded = {} if color is None else {f"{COLOR_FOLDER}/{stem}.png": [encode_png(color)]}
    if stored_depth is not None and stored_depth.dtype.kind == "f":
        floats = np.ascontiguousarray(stored_depth, "<f4")
        files[f"{DEPTH_FOLDER}/{stem}.tiff"] = [_tiff_head(*floats.shape), floats.data]
    elif stored_depth is not None:
        files[f"{DEPTH_FOLDER}/{stem}.png"] = [encode_png(stored_depth)]
    return files


@cache
def _tiff_head(height: int, width: int) -> bytes:
    """What comes before the pixels. Floats compress slowly and little, so they are written as they lie."""
    blank = io.BytesIO()
    Image.new("F", (width, height)).save(blank, "TIFF")
    return blank.getvalue()[: -4 * width * height]


def write_frame(folder: Path, files: Encoded) -> None:
    """No file gets its name until all are written, so a full disk leaves no half of a frame."""
    with ExitStack() as stack:
        for name, parts in files.items():
            with stack.enter_context(atomic_path(folder / name)).open("wb") as file:
                file.writelines(parts)
