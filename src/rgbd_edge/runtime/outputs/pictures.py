"""Saving frames: with their detections as a picture, a folder or a video, or raw as a recording."""

import logging
import os
import re
import tempfile
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing, contextmanager, suppress
from itertools import pairwise
from pathlib import Path

import cv2
import numpy as np

from rgbd_edge.core.errors import InputError
from rgbd_edge.core.files import StrPath, write_atomic
from rgbd_edge.core.frame import Frame
from rgbd_edge.runtime.outputs import FileOutput, Sink, local_path
from rgbd_edge.runtime.outputs.drawing import annotate
from rgbd_edge.runtime.result import UNTIMED_STEP_S, Result, time_between

logger = logging.getLogger(__name__)

_SUFFIXES = (".jpg", ".jpeg", ".png")
VIDEO_CODECS = {".mp4": "mp4v", ".mkv": "mp4v", ".avi": "MJPG"}  # OpenCV's wheels have no H.264 encoder
_RATE_FRAMES = 10
_RATES_HZ = (1.0, 120.0)
_LONGEST_GAP_S = 1.0
_PROBE_BYTES = 2**13  # more than a block of the disk
_NUMBERED = re.compile(r"([0-9]{6,18})(_.*)?\.jpg", re.DOTALL)


def recording(folder: StrPath, every: int = 1) -> FileOutput[Frame]:
    """A frame output that writes one frame in `every`, without loss, into a new folder."""
    path = local_path("record", folder)
    return FileOutput(path, _recording(path, every))


@contextmanager
def _recording(folder: Path, every: int) -> Iterator[Callable[[Frame], None]]:
    from rgbd_edge.capture.recorder import Recorder

    with Recorder(folder, every) as recorder:
        yield recorder.add
    logger.info("Frames recorded in %s: %d.", recorder.folder, recorder.written)


def is_folder(path: Path) -> bool:
    return path.is_dir() or not (path.suffix or path.exists())


def saved_pictures(target: StrPath) -> FileOutput[Result]:
    """An output that draws every result into a video or a folder, or the last one into a picture file.

    An earlier video is kept under a numbered name. In a folder, the numbers go on after those that are there.
    """
    path = local_path("save", target)
    if is_folder(path):
        return FileOutput(path / "000000.jpg", _into_folder(path))
    if path.suffix.lower() in VIDEO_CODECS:
        return FileOutput(path, _into_video(path))
    if path.suffix.lower() in _SUFFIXES:
        return FileOutput(path, _last_picture(path))
    raise InputError(
        f"Cannot save pictures as {path}. Give an .mp4, .avi or .mkv video, a .jpg or .png file, or a folder."
    )


@contextmanager
def _into_folder(folder: Path) -> Iterator[Sink]:
    there = (_NUMBERED.fullmatch(path.name) for path in folder.glob("*.jpg"))
    if first := max((int(match[1]) + 1 for match in there if match), default=0):
        logger.info("%s holds earlier pictures, so this run's are numbered from %d.", folder, first)

    def save(result: Result) -> None:
        name = f"_{Path(result.frame.name).name}" if result.frame.name else ""
        if (path := folder / f"{first + result.index:06d}{name}.jpg").exists():
            raise InputError(f"Another run is saving pictures in {folder}. Give `save` another folder.")
        _write(path, result)

    yield save


@contextmanager
def _into_video(path: Path) -> Iterator[Sink]:
    with closing(Video(path)) as video:
        yield lambda result: video.add(_bgr(result), result.frame.timestamp_s)


@contextmanager
def _last_picture(path: Path) -> Iterator[Sink]:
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


def _bgr(result: Result) -> np.ndarray:
    return cv2.cvtColor(annotate(result.frame, result.found, result.zones), cv2.COLOR_RGB2BGR)


def _write(path: Path, result: Result) -> None:
    try:
        write_atomic(path, cv2.imencode(path.suffix, _bgr(result))[1].tobytes())
    except OSError as error:
        raise InputError(f"Cannot write {path}: {error.strerror}.") from error


class Video:
    """Plays at the speed of the capture. It grows as NAME.partial-1, and takes its own name at `close`.

    The first pictures set the rate and the size. Each is shown until the time of the next.
    """

    def __init__(self, path: Path) -> None:
        self._path = path
        self._cleanup = ExitStack()
        self._held: list[tuple[np.ndarray, float | None]] = []
        self._writer: cv2.VideoWriter | None = None
        self._last: tuple[np.ndarray, float | None] | None = None
        self._owed_frames, self._added = 0.0, 0
        self._fault: str | None = None

    def add(self, bgr: np.ndarray, time_s: float | None) -> None:
        self._held.append((bgr, time_s))
        self._added += 1
        if self._writer is not None or len(self._held) >= _RATE_FRAMES:
            self._flush()
        if self._added % _RATE_FRAMES == 0 and not self._has_room():
            self.close()

    def close(self) -> None:
        with self._cleanup:
            if self._held:
                self._flush()
            if self._writer is None:
                return
            self._writer.release()
            self._writer, whole = None, self._has_room()
            plays = cv2.VideoCapture(self._name, cv2.CAP_FFMPEG).grab()
        if not (whole and plays):
            kept = f" What was written is in {self._partial}." if plays else ""
            if not plays:
                self._partial.unlink()
            cause = self._fault or "it does not play"
            raise InputError(f"Cannot write {self._path}: {cause}. Check the free space on its disk.{kept}")
        if self._path.exists() and self._path.stat().st_size:
            earlier = self._path.replace(_new_file(self._path, "earlier"))
            logger.info("The earlier %s is kept as %s.", self._path, earlier)
        self._partial.replace(self._path)

    def _has_room(self) -> bool:
        """OpenCV reports no failed write, so make one of our own, and take it back."""
        size = self._partial.stat().st_size
        try:
            with self._partial.open("ab") as file:
                file.write(bytes(_PROBE_BYTES))
        except OSError as error:
            self._fault = error.strerror
        os.truncate(self._partial, size)
        return self._fault is None

    def _flush(self) -> None:
        held, self._held = self._held, []
        writer = self._writer = self._writer or self._open(held)
        for bgr, time_s in held:
            if self._last:
                step_s = min(time_between(self._last[1], time_s), _LONGEST_GAP_S)
                self._owed_frames = max(self._owed_frames + step_s * self._rate_hz - 1, -1)
                while self._owed_frames > 0.5:
                    writer.write(self._last[0])
                    self._owed_frames -= 1
            if bgr.shape[1::-1] != self._size_px:
                bgr = cv2.resize(bgr, self._size_px)
            writer.write(bgr)
            self._last = bgr, time_s

    def _open(self, held: list[tuple[np.ndarray, float | None]]) -> cv2.VideoWriter:
        times_s = [time_s for _, time_s in held if time_s is not None]
        steps_s = [later - earlier for earlier, later in pairwise(times_s) if later > earlier]
        # A low quantile, since dropped frames lengthen steps, and a gap can be filled but not made.
        rate_hz = 1 / np.quantile(steps_s or [UNTIMED_STEP_S], 0.25, method="lower")
        self._rate_hz = round(float(np.clip(rate_hz, *_RATES_HZ)), 2)
        height, width = held[0][0].shape[:2]
        self._size_px = width + width % 2, height + height % 2  # the codecs need even sides
        self._partial = _new_file(self._path, "partial")
        self._name = self._cleanup.enter_context(_name_for_opencv(self._partial))
        codec = cv2.VideoWriter.fourcc(*VIDEO_CODECS[self._path.suffix.lower()])
        writer = cv2.VideoWriter(self._name, cv2.CAP_FFMPEG, codec, self._rate_hz, self._size_px)
        if not writer.isOpened():
            self._partial.unlink(missing_ok=True)
            raise InputError(
                f"OpenCV cannot write {self._path}. Check the free space, and that OpenCV was built with "
                "FFmpeg, as opencv-python-headless is. Or save to a folder."
            )
        return writer


def _new_file(beside: Path, word: str) -> Path:
    """Make an empty file, such as a.partial-1.mp4 for a.mp4, under the first number that is free."""
    beside.parent.mkdir(parents=True, exist_ok=True)
    number = 1
    while True:
        with suppress(FileExistsError):
            (path := beside.with_stem(f"{beside.stem}.{word}-{number}")).touch(exist_ok=False)
            return path
        number += 1


@contextmanager
def _name_for_opencv(path: Path) -> Iterator[str]:
    """OpenCV crashes on a name that is not UTF-8, so it gets a link to such a file."""
    name = str(path.absolute())
    if name.isprintable():
        yield name
        return
    with tempfile.TemporaryDirectory() as folder:
        (link := Path(folder, f"video{path.suffix}")).symlink_to(name)
        yield str(link)
