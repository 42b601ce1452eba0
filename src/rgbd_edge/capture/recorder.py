"""Recording frames into a folder that plays back as they came."""

import logging
from collections import deque
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

import numpy as np

from rgbd_edge.calibrate.camera_json import Camera, write_camera
from rgbd_edge.calibrate.rig_files import CAMERA_FILE
from rgbd_edge.capture.depth_units import exact_units, stored_exactly
from rgbd_edge.capture.frame_files import COLOR_FOLDER
from rgbd_edge.capture.frame_writing import Encoded, encode_frame, require_unused, write_frame
from rgbd_edge.capture.source import NOMINAL_RATE_HZ
from rgbd_edge.core.errors import InputError
from rgbd_edge.core.frame import Frame

logger = logging.getLogger(__name__)

_ENCODERS = 3
_MAX_PENDING = 8  # frames that wait for the disk before `add` does; few, so that closing is quick


class Recorder:
    """Writes one frame in `every`, in the background and in order. Use it in a `with` block.

    A file's stem is its capture time. Depth is 16-bit PNG in the sensor's own unit, or float TIFF where no
    such unit holds it exactly.

    Attributes:
        written: How many frames are on the disk.
    """

    def __init__(self, folder: str | Path, every: int = 1) -> None:
        if every < 1:
            raise InputError(f"Cannot record one frame in {every}. Give 1 or more.")
        self.folder = Path(folder).expanduser()
        require_unused(self.folder)
        (self.folder / COLOR_FOLDER).mkdir(parents=True)  # fails for the second of two started at once
        self.written = 0
        self._every, self._seen = every, 0
        self._last_us, self._shift_us = -1, 0
        self._units_per_meter: float | None = None
        self._camera = Camera(self.folder / CAMERA_FILE)
        self._stems: list[str] = []  # of the frames that the main entry of camera.json describes
        self._encoders, self._writer = ThreadPoolExecutor(_ENCODERS), ThreadPoolExecutor(1)
        self._pending: deque[Future] = deque()
        self._failure: Exception | None = None

    def add(self, frame: Frame) -> None:
        self._raise_failure()
        self._seen += 1
        if (self._seen - 1) % self._every:
            return
        while self._pending and (self._pending[0].done() or len(self._pending) >= _MAX_PENDING):
            self._pending.popleft().result()
        stem = self._stem(frame.timestamp_s)
        depth = None if frame.depth is None else self._stored(frame.depth)
        color = None if frame.color is None else frame.color.copy()  # the caller may draw on its own
        camera = Camera(self._camera.path, frame.size_px, frame.intrinsics, self._units_per_meter)
        files = self._encoders.submit(encode_frame, stem, color, depth)
        self._pending.append(self._writer.submit(self._write, stem, camera, files))

    def close(self) -> None:
        """Wait for the frames that are still to be written."""
        self._writer.shutdown()
        self._encoders.shutdown()
        with suppress(OSError):  # if empty, so that a run that recorded nothing can be repeated
            (self.folder / COLOR_FOLDER).rmdir()
        self._raise_failure()

    def __enter__(self) -> "Recorder":
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def _stem(self, time_s: float) -> str:
        time_us = round(time_s * 1e6) + self._shift_us
        if time_us <= self._last_us:  # the frame would replace another, or play out of order
            if not self._shift_us:
                logger.warning(
                    "The source's clock does not advance at %.3f s. Later times are shifted.", time_s
                )
            shift_us = self._last_us + round(1e6 / NOMINAL_RATE_HZ) - time_us
            self._shift_us, time_us = self._shift_us + shift_us, time_us + shift_us
        self._last_us = time_us
        return f"{time_us // 10**6:010}.{time_us % 10**6:06}"

    def _stored(self, depth_m: np.ndarray) -> np.ndarray:
        depth_m = np.where((depth_m > 0) & (depth_m < np.inf), depth_m, np.float32(0))
        self._units_per_meter = self._units_per_meter or exact_units(depth_m)
        stored = stored_exactly(depth_m, self._units_per_meter) if self._units_per_meter else None
        return depth_m if stored is None else stored

    def _write(self, stem: str, camera: Camera, files: Future[Encoded]) -> None:
        if self._failure:
            return
        try:
            self._describe(stem, camera)
            write_frame(self.folder, files.result())
            self.written += 1
        except Exception as error:  # raised again in the caller's thread
            self._failure = error

    def _describe(self, stem: str, camera: Camera) -> None:
        """Keep camera.json ahead of the images. It is rewritten only when the camera changes."""
        old = self._camera
        if camera != replace(old, frames={}):
            earlier = old.frames
            if (camera.size_px, camera.intrinsics) != (old.size_px, old.intrinsics):
                earlier = earlier | dict.fromkeys(self._stems, Camera(old.path, old.size_px, old.intrinsics))
                self._stems = []
            self._camera = replace(camera, frames=earlier)
            write_camera(self._camera)
        self._stems.append(stem)

    def _raise_failure(self) -> None:
        if isinstance(self._failure, OSError):
            raise InputError(
                f"Cannot write to {self.folder}: {self._failure.strerror}. The {self.written} frames before "
                "that are kept. Free some space, or record to another disk."
            ) from self._failure
        if self._failure:
            raise self._failure
