"""Detections drawn on their frames."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import cv2
import numpy as np

from rgbd_edge.core.atomic import write_atomic
from rgbd_edge.core.detections import Detections
from rgbd_edge.core.errors import InputError
from rgbd_edge.core.frame import Frame
from rgbd_edge.core.resize import MAX_DEPTH_M
from rgbd_edge.runtime.outputs import Sink

_SUFFIXES = (".jpg", ".jpeg", ".png")
_COLORS_RGB = (
    (80, 230, 120),
    (255, 200, 60),
    (90, 200, 255),
    (255, 130, 170),
    (200, 160, 255),
    (255, 150, 80),
)
_FONT = cv2.FONT_HERSHEY_SIMPLEX


def annotate(frame: Frame, found: Detections) -> np.ndarray:
    """A new RGB picture with boxes, scores and distances. Without color, it shows the depth."""
    picture = _depth_picture(frame) if frame.color is None else frame.color.copy()
    zoom = max(frame.size_px[0] / 640, 0.75)
    weight = round(zoom)
    for row, label in reversed(list(enumerate(found.labels))):  # the best goes on top
        left, top, right, bottom = map(round, found.boxes[row].tolist())
        color, z_m = _COLORS_RGB[found.class_ids[row] % len(_COLORS_RGB)], found.positions[row, 2]
        text = f"{label} {found.scores[row]:.2f}" + (f" {z_m:.2f} m" if np.isfinite(z_m) else "")
        (width, height), descent = cv2.getTextSize(text, _FONT, 0.45 * zoom, weight)
        x, y = max(0, min(left, picture.shape[1] - width)), max(top - descent, height)
        cv2.rectangle(picture, (left, top), (right - 1, bottom - 1), color, 2 * weight)
        cv2.rectangle(picture, (x, y - height), (x + width, y + descent), color, cv2.FILLED)
        cv2.putText(picture, text, (x, y), _FONT, 0.45 * zoom, (0, 0, 0), weight, cv2.LINE_AA)
    return picture


@contextmanager
def saved_pictures(path: Path) -> Iterator[Sink]:
    """Save the last frame to a picture file, or every frame into a folder."""
    if path.is_dir() or not (path.suffix or path.exists()):

        def save(index: int, frame: Frame, found: Detections) -> None:
            # The number keeps the order, and keeps a picture from replacing the file that it came from.
            name = f"_{Path(frame.name).name}" if frame.name else ""
            _write(path / f"{index:06d}{name}.jpg", frame, found)

        yield save
    elif path.suffix.lower() in _SUFFIXES:
        last: list[tuple[Frame, Detections]] = []

        def keep(index: int, frame: Frame, found: Detections) -> None:
            last[:] = [(frame, found)]

        yield keep
        if last:
            _write(path, *last[0])
    else:
        raise InputError(f"Cannot save pictures as {path}. Give a .jpg or .png file, or a folder.")


def _write(path: Path, frame: Frame, found: Detections) -> None:
    picture = cv2.cvtColor(annotate(frame, found), cv2.COLOR_RGB2BGR)
    write_atomic(path, cv2.imencode(path.suffix, picture)[1].tobytes())


def _depth_picture(frame: Frame) -> np.ndarray:
    """Near is bright, and missing is black."""
    assert frame.depth is not None
    known = (frame.depth > 0) & (frame.depth <= MAX_DEPTH_M)
    gray = np.zeros(known.shape, np.uint8)
    if known.any():
        gray[known] = np.interp(frame.depth[known], np.percentile(frame.depth[known], [2, 98]), [255, 50])
    return cv2.cvtColor(gray, cv2.COLOR_GRAY2RGB)
