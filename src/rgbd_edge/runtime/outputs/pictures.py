"""Saving frames: with their detections as a picture, a folder or a video, or raw as a recording."""

import logging
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing, contextmanager
from pathlib import Path

import cv2
import numpy as np

from rgbd_edge.capture.source import NOMINAL_RATE_HZ
from rgbd_edge.core.errors import InputError
from rgbd_edge.core.files import StrPath, atomic_path, write_atomic
from rgbd_edge.core.frame import Frame
from rgbd_edge.runtime.outputs import Sink
from rgbd_edge.runtime.outputs.drawing import annotate
from rgbd_edge.runtime.result import Result

logger = logging.getLogger(__name__)

_SUFFIXES = (".jpg", ".jpeg", ".png")
VIDEO_CODECS = {".mp4": "mp4v", ".mkv": "mp4v", ".avi": "MJPG"}  # OpenCV's wheels have no H.264 encoder
_RATE_FRAMES = 10
_RATES_HZ = (1.0, 120.0)
_LONGEST_GAP_S = 1.0


@contextmanager
def recording(folder: StrPath, every: int = 1) -> Iterator[Callable[[Frame], None]]:
    from rgbd_edge.capture.recorder import Recorder

    with Recorder(Path(folder), every) as recorder:
        yield recorder.add
    logger.info("Frames recorded in %s: %d.", recorder.folder, recorder.written)


@contextmanager
def saved_pictures(path: StrPath) -> Iterator[Sink]:
    """Save every frame to a video or into a folder, or the last frame to a picture file.

    What was given is saved however the block ends.
    """
    path = Path(path).expanduser()
    if path.is_dir() or not (path.suffix or path.exists()):

        def save(result: Result) -> None:
            # The number keeps the order, and keeps a picture from replacing the file that it came from.
            name = f"_{Path(result.frame.name).name}" if result.frame.name else ""
            _write(path / f"{result.index:06d}{name}.jpg", result)

        yield save
    elif path.suffix.lower() in VIDEO_CODECS:
        with closing(Video(path)) as video:
            yield lambda result: video.add(_bgr(result), result.frame.timestamp_s)
    elif path.suffix.lower() in _SUFFIXES:
        last: list[Result] = []

        def keep(result: Result) -> None:
            last[:] = [result]

        try:
            yield keep
        except Exception:
            last.clear()  # a failed run leaves the earlier picture; Ctrl-C is no failure
            raise
        finally:
            if last:
                _write(path, last[0])
    else:
        raise InputError(
            f"Cannot save pictures as {path}. Give an .mp4, .avi or .mkv video, a .jpg or .png file, "
            "or a folder."
        )


def _bgr(result: Result) -> np.ndarray:
    return cv2.cvtColor(annotate(result.frame, result.found), cv2.COLOR_RGB2BGR)


def _write(path: Path, result: Result) -> None:
    write_atomic(path, cv2.imencode(path.suffix, _bgr(result))[1].tobytes())


class Video:
    """Plays at the speed of the capture. The file appears at `close`, unless it got no pictures.

    The first pictures set the rate and the size. Each is shown until the time of the next.
    """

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
