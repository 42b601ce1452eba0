"""Timed pictures as a video that plays at the speed of the capture."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

import cv2
import numpy as np

from rgbd_edge.capture.source import NOMINAL_RATE_HZ
from rgbd_edge.core.errors import InputError
from rgbd_edge.core.files import atomic_path

VIDEO_CODECS = {".mp4": "mp4v", ".mkv": "mp4v", ".avi": "MJPG"}  # OpenCV's wheels have no H.264 encoder
_RATE_FRAMES = 10
_RATES_HZ = (1.0, 120.0)
_LONGEST_GAP_S = 1.0


class Video:
    """The first pictures set the rate and the size. Each is shown, until the time of the next."""

    def __init__(self, path: Path) -> None:
        self._path = path
        self._cleanup = ExitStack()
        self._held: list[tuple[np.ndarray, float]] = []
        self._writer: cv2.VideoWriter | None = None
        self._last: tuple[np.ndarray, float] | None = None
        self._owed_frames = 0.0

    def add(self, bgr: np.ndarray, time_s: float) -> None:
        self._held.append((bgr, time_s))
        if self._writer is not None or len(self._held) >= _RATE_FRAMES:
            self._flush()

    def close(self) -> None:
        if self._held:
            self._flush()
        self._cleanup.close()

    def _flush(self) -> None:
        held, self._held = self._held, []
        writer = self._writer = self._writer or self._open(held)
        for bgr, time_s in held:
            if self._last:
                step_s = np.clip(time_s - self._last[1], 0, _LONGEST_GAP_S)
                self._owed_frames = max(self._owed_frames + step_s * self._rate_hz - 1, -1)
                while self._owed_frames > 0.5:
                    writer.write(self._last[0])
                    self._owed_frames -= 1
            if bgr.shape[1::-1] != self._size_px:
                bgr = cv2.resize(bgr, self._size_px)
            writer.write(bgr)
            self._last = bgr, time_s

    def _open(self, held: list[tuple[np.ndarray, float]]) -> cv2.VideoWriter:
        steps_s = np.diff([time_s for _, time_s in held])
        steps_s = steps_s[steps_s > 0]
        # A low quantile, since dropped frames lengthen steps, and a gap can be filled but not made.
        rate_hz = 1 / np.quantile(steps_s, 0.25, method="lower") if len(steps_s) else NOMINAL_RATE_HZ
        self._rate_hz = round(float(np.clip(rate_hz, *_RATES_HZ)), 2)
        height, width = held[0][0].shape[:2]
        self._size_px = width + width % 2, height + height % 2  # the codecs need even sides
        return self._cleanup.enter_context(_writing(self._path, self._rate_hz, self._size_px))


@contextmanager
def _writing(path: Path, rate_hz: float, size_px: tuple[int, int]) -> Iterator[cv2.VideoWriter]:
    with atomic_path(path) as scratch:
        scratch.touch()  # OpenCV would not say why a folder cannot be written
        name, codec = str(scratch.absolute()), cv2.VideoWriter.fourcc(*VIDEO_CODECS[path.suffix.lower()])
        writer = cv2.VideoWriter(name, cv2.CAP_FFMPEG, codec, rate_hz, size_px)
        if not writer.isOpened():
            raise InputError(
                f"OpenCV cannot write {path}. Check the free space, and that OpenCV was built with FFmpeg, "
                "as opencv-python-headless is. Or save to a folder."
            )
        yield writer
        writer.release()
        # OpenCV 4 reports no failed write, so ask the file. Its length is the last thing written.
        if cv2.VideoCapture(name, cv2.CAP_FFMPEG).get(cv2.CAP_PROP_FRAME_COUNT) < 1:
            raise InputError(f"{path} could not be written whole. Check the free space on its disk.")


@contextmanager
def video_file(path: Path) -> Iterator[Video]:
    """`path` appears at the end, even after an error or Ctrl-C. With no pictures, it is left alone."""
    video = Video(path)
    try:
        yield video
    finally:
        video.close()
