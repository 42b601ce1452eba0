"""Detections drawn on their frames."""

from collections.abc import Mapping
from itertools import islice

import cv2
import numpy as np

from rgbd_edge.core.boxes import box_area, shared_area
from rgbd_edge.core.detections import Detections
from rgbd_edge.core.frame import Frame
from rgbd_edge.core.images import depth_picture

_COLORS_RGB = (80, 230, 120), (255, 200, 60), (90, 200, 255), (255, 130, 170), (200, 160, 255), (255, 150, 80)
_ZONE_COLORS_RGB = {"clear": (80, 230, 120), "occupied": (255, 90, 90), "unknown": (255, 200, 60)}
MAX_CAPTIONS = 64  # more could not be read
_MAX_COVERED = 0.2
_FONT = cv2.FONT_HERSHEY_SIMPLEX


def annotate(frame: Frame, found: Detections, zones: Mapping[str, str] | None = None) -> np.ndarray:
    """A new RGB picture with boxes, captions and zones' states. Without color, it shows the depth.

    A caption that finds no free place is cut to its first word, or left out.
    """
    picture = frame.color.copy() if frame.color is not None else depth_picture(np.asarray(frame.depth))
    zoom = max(frame.size_px[0] / 640, 0.75)
    weight = round(zoom)
    colors = [_COLORS_RGB[class_id % len(_COLORS_RGB)] for class_id in found.class_ids]
    for color, shape in zip(colors, () if found.shapes is None else found.shapes, strict=False):
        cv2.polylines(picture, shape.outline, True, color, weight, cv2.LINE_AA)
    for (left, top, right, bottom), color in zip(
        found.boxes.round().astype(int).tolist()[::-1], colors[::-1], strict=True
    ):
        cv2.rectangle(
            picture, (left, top), (right - 1, bottom - 1), color, 2 * weight
        )  # the best goes on top

    def size_px(text: str) -> tuple[int, int]:
        (width, height), descent = cv2.getTextSize(text, _FONT, 0.45 * zoom, weight)
        return width, height + descent + weight

    tags: list[np.ndarray] = []

    def write(text: str, color: tuple[int, int, int], tag: np.ndarray) -> None:
        left, top, right, bottom = tag.astype(int).tolist()
        cv2.rectangle(picture, (left, top), (right - 1, bottom - 1), color, cv2.FILLED)
        cv2.putText(
            picture,
            text,
            (left, bottom - round(4 * zoom)),
            _FONT,
            0.45 * zoom,
            (0, 0, 0),
            weight,
            cv2.LINE_AA,
        )
        tags.append(tag)

    top = 0
    for name, state in (zones or {}).items():
        width, height = size_px(text := f"{name}: {state}")
        write(text, _ZONE_COLORS_RGB[state], np.array([0, top, width, top := top + height]))
    for box, color, text in islice(zip(found.boxes, colors, captions(found), strict=True), MAX_CAPTIONS):
        for words in text, text.partition(" ")[0]:
            if (tag := free_place(box, size_px(words), frame.size_px, found.boxes, tags)) is not None:
                write(words, color, tag)
                break
    return picture


def free_place(
    box: np.ndarray,
    size_px: tuple[int, int],
    frame_px: tuple[int, int],
    boxes: np.ndarray,
    tags: list[np.ndarray],
) -> np.ndarray | None:
    """A rectangle of `size_px` at a side of `box` that covers no other caption, and little of any object."""
    (left, top, right, bottom), (width, height) = box.tolist(), size_px
    corners = [(x, y) for y in (top - height, bottom, top) for x in (left, right - width)]
    corners += [(right, top), (left - width, top)]
    starts = [
        [round(max(min(x, frame_px[0] - width), 0)), round(max(min(y, frame_px[1] - height), 0))]
        for x, y in corners
    ]
    places = np.array([(x, y, x + width, y + height) for x, y in starts], boxes.dtype)
    covered = shared_area(places, np.concatenate([boxes, np.reshape(tags, (-1, 4))]))
    covered[:, : len(boxes)] -= _MAX_COVERED * box_area(boxes)
    free = covered.max(axis=1) <= 0
    return places[free.argmax()] if free.any() else None


def captions(found: Detections) -> list[str]:
    """As in "#3 cup 0.93 1.20 m". The distance is that of `distances_m`."""
    ids = np.zeros(len(found), int) if found.track_ids is None else found.track_ids
    rows = zip(ids, found.labels, found.scores, found.distances_m, strict=True)
    return [
        (f"#{track} " if track else "") + f"{label} {score:.2f}" + (f" {m:.2f} m" if np.isfinite(m) else "")
        for track, label, score, m in rows
    ]
