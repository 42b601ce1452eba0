"""Saving annotated frames as a picture, a folder of pictures or a video."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import cv2
import numpy as np

from rgbd_edge.core.errors import InputError
from rgbd_edge.core.files import write_atomic
from rgbd_edge.runtime.outputs import Sink
from rgbd_edge.runtime.outputs.drawing import annotate
from rgbd_edge.runtime.outputs.video import VIDEO_CODECS, video_file
from rgbd_edge.runtime.result import Result

_SUFFIXES = (".jpg", ".jpeg", ".png")


@contextmanager
def saved_pictures(path: Path) -> Iterator[Sink]:
    """Save every frame to a video or into a folder, or the last frame to a picture file.

    What was given is saved however the block ends.
    """
    if path.is_dir() or not (path.suffix or path.exists()):

        def save(result: Result) -> None:
            # The number keeps the order, and keeps a picture from replacing the file that it came from.
            name = f"_{Path(result.frame.name).name}" if result.frame.name else ""
            _write(path / f"{result.index:06d}{name}.jpg", result)

        yield save
    elif path.suffix.lower() in VIDEO_CODECS:
        with video_file(path) as video:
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
