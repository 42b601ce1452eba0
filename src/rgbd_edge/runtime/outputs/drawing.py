"""Detections drawn on their frames."""

from collections.abc import Mapping

import cv2
import numpy as np

from rgbd_edge.core.detections import Detections
from rgbd_edge.core.frame import Frame
from rgbd_edge.core.images import depth_picture

_COLORS_RGB = (80, 230, 120), (255, 200, 60), (90, 200, 255), (255, 130, 170), (200, 160, 255), (255, 150, 80)
_ZONE_COLORS_RGB = {"clear": (80, 230, 120), "occupied": (255, 90, 90), "unknown": (255, 200, 60)}
_FONT = cv2.FONT_HERSHEY_SIMPLEX


def annotate(frame: Frame, found: Detections, zones: Mapping[str, str] | None = None) -> np.ndarray:
    """A new RGB picture with boxes, captions and zones' states. Without color, it shows the depth."""
    picture = frame.color.copy() if frame.color is not None else depth_picture(np.asarray(frame.depth))
    zoom = max(frame.size_px[0] / 640, 0.75)
    weight = round(zoom)
    colors = [_COLORS_RGB[class_id % len(_COLORS_RGB)] for class_id in found.class_ids]
    boxes = found.boxes.round().astype(int).tolist()
    rows = list(zip(boxes, colors, captions(found), strict=True))[::-1]  # the best goes on top
    for (left, top, right, bottom), color, _ in rows:
        cv2.rectangle(picture, (left, top), (right - 1, bottom - 1), color, 2 * weight)
    for line, (name, state) in enumerate(reversed(list((zones or {}).items()))):
        corner = [0, picture.shape[0] - round(18 * zoom * line), 0, 0]
        rows.append((corner, _ZONE_COLORS_RGB[state], f"{name}: {state}"))
    for (left, top, _, _), color, text in rows:  # after every box, so that no line crosses a caption
        (width, height), descent = cv2.getTextSize(text, _FONT, 0.45 * zoom, weight)
        x, y = max(0, min(left, picture.shape[1] - width)), max(top - descent, height)
        cv2.rectangle(picture, (x, y - height), (x + width, y + descent), color, cv2.FILLED)
        cv2.putText(picture, text, (x, y), _FONT, 0.45 * zoom, (0, 0, 0), weight, cv2.LINE_AA)
    return picture


def captions(found: Detections) -> list[str]:
    """As in "#3 cup 0.93 1.20 m". The distance is that of `distances_m`."""
    ids = np.zeros(len(found), int) if found.track_ids is None else found.track_ids
    rows = zip(ids, found.labels, found.scores, found.distances_m, strict=True)
    return [
        (f"#{track} " if track else "") + f"{label} {score:.2f}" + (f" {m:.2f} m" if np.isfinite(m) else "")
        for track, label, score, m in rows
    ]
