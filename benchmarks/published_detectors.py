"""Published detectors with the usual NumPy code around them, as their authors describe it.

Nothing here uses the importers. Each decoder takes a BGR image, and returns every cell's box in that image,
and its score for each class. As a script, this is a contender in a race.
"""

import sys
from collections.abc import Callable
from functools import cache
from pathlib import Path

import cv2
import numpy as np
import onnx
from race import Work, load_frames, serve

from rgbd_edge import Detections, Frame
from rgbd_edge.core.onnx_file import cast_to_fp32
from rgbd_edge.core.onnx_session import open_session
from rgbd_edge.core.spec import DEFAULT_THRESHOLD
from rgbd_edge.export.importers.base import read_labels
from rgbd_edge.runtime.backends.open_vino import import_openvino

Run = Callable[[np.ndarray], list[np.ndarray]]
Cells = tuple[np.ndarray, np.ndarray]
COCO = read_labels("coco")


def padded(
    image: np.ndarray, side_px: int, gray: int, centered: bool
) -> tuple[np.ndarray, float, np.ndarray]:
    gain = side_px / max(image.shape[:2])
    small = cv2.resize(image, None, fx=gain, fy=gain)
    top, left = ((side_px - side) // 2 * centered for side in small.shape[:2])
    canvas = np.full((side_px, side_px, 3), gray, np.uint8)
    canvas[top : top + len(small), left : left + small.shape[1]] = small
    return canvas, gain, np.array([left, top] * 2)


def batch(image: np.ndarray) -> np.ndarray:
    return np.ascontiguousarray(image.transpose(2, 0, 1)[None], np.float32)


@cache
def cells(side_px: int, *strides: int) -> tuple[np.ndarray, np.ndarray]:
    table = np.float32([(x, y, step) for step in strides for y, x in np.ndindex(*[side_px // step] * 2)])
    return table[:, :2], table[:, 2:]


def corners(centers: np.ndarray, sides: np.ndarray) -> np.ndarray:
    return np.hstack([centers - sides / 2, centers + sides / 2])


def yolov5(run: Run, image: np.ndarray) -> Cells:
    canvas, gain, offset = padded(image, 640, 114, centered=True)
    rows = run(batch(canvas[..., ::-1]) / 255)[0][0]
    rows = rows[rows[:, 4] > 0.001]
    return (corners(rows[:, :2], rows[:, 2:4]) - offset) / gain, rows[:, 4:5] * rows[:, 5:]


def yolov8(run: Run, image: np.ndarray) -> Cells:
    canvas, gain, offset = padded(image, 640, 114, centered=True)
    rows = run(batch(canvas[..., ::-1]) / 255)[0][0]
    rows = rows[:, rows[4:].max(axis=0) > 0.001].T
    return (corners(rows[:, :2], rows[:, 2:4]) - offset) / gain, rows[:, 4:]


def yolox(run: Run, image: np.ndarray) -> Cells:
    canvas, gain, _ = padded(image, 416, 114, centered=False)
    rows, (places, steps) = run(batch(canvas))[0][0], cells(416, 8, 16, 32)
    boxes = corners((rows[:, :2] + places) * steps, np.exp(rows[:, 2:4]) * steps)
    return boxes / gain, rows[:, 4:5] * rows[:, 5:]


def nanodet(run: Run, image: np.ndarray) -> Cells:
    canvas, gain, offset = padded(image, 416, 0, centered=True)
    outputs = run(
        batch((canvas - np.float32([103.53, 116.28, 123.675])) / np.float32([57.375, 57.12, 58.395]))
    )
    odds, (places, steps) = np.exp(np.hstack(outputs[3:]).reshape(-1, 4, 8)), cells(416, 8, 16, 32)
    reach = (odds / odds.sum(axis=2, keepdims=True)) @ np.arange(8, dtype=np.float32) * steps
    centers = (places + 0.5) * steps
    boxes = np.hstack([centers - reach[:, :2], centers + reach[:, 2:]])
    return (boxes - offset) / gain, np.hstack(outputs[:3])[0]


def fastestdet(run: Run, image: np.ndarray) -> Cells:
    rows = run(batch(cv2.resize(image, (352, 352))) / 255)[0].reshape(85, -1).T
    shares = corners((cells(352, 16)[0] + np.tanh(rows[:, 1:3])) / 22, 1 / (1 + np.exp(-rows[:, 3:5])))
    return shares * (image.shape[1::-1] * 2), rows[:, :1] ** 0.6 * rows[:, 5:] ** 0.4


def final_boxes(boxes: np.ndarray, chances: np.ndarray, least: float, iou: float) -> tuple[np.ndarray, ...]:
    """Boxes, scores and class ids after NMS within each class."""
    scores = chances.max(axis=1)
    boxes, scores, chances = (values[scores >= least] for values in (boxes, scores, chances))
    ids, sized = chances.argmax(axis=1), np.hstack([boxes[:, :2], boxes[:, 2:] - boxes[:, :2]])
    kept = np.array(cv2.dnn.NMSBoxesBatched(sized, scores, ids.astype(np.int32), 0, iou), int)
    return boxes[kept], scores[kept], ids[kept]


# By the stem of each published file: its usual name, its decoder and its overlap for NMS.
DETECTORS = {
    "FastestDet": ("FastestDet", fastestdet, 0.45),
    "nanodet_m": ("NanoDet-m", nanodet, 0.6),
    "yolox_nano": ("YOLOX-nano", yolox, 0.45),
    "yolov5n": ("YOLOv5n", yolov5, 0.45),
    "yolov8n": ("YOLOv8n", yolov8, 0.7),
}


class Published:
    """One of those files at FP32. Without `threads`, the back end chooses."""

    def __init__(self, path: Path, backend: str, threshold: float, threads: int | None = 1) -> None:
        (self.name, self._decode, self._iou), self.threshold = DETECTORS[path.stem], threshold
        cast_to_fp32(model := onnx.load(path))
        if backend == "openvino":
            core = import_openvino().Core()
            settings = {"INFERENCE_NUM_THREADS": threads or 0, "INFERENCE_PRECISION_HINT": "f32"}
            compiled = core.compile_model(core.read_model(model.SerializeToString()), "CPU", settings)
            self._run = lambda image: compiled(image, share_outputs=True).to_tuple()
        else:
            session = open_session(model.SerializeToString(), threads=threads)
            self._run = lambda image: session.run(None, {session.get_inputs()[0].name: image})

    def on_bgr(self, image: np.ndarray) -> tuple[np.ndarray, ...]:
        return final_boxes(*self._decode(self._run, image), self.threshold, self._iou)

    def __call__(self, frame: Frame) -> Detections:
        return detections(frame, *self.on_bgr(cv2.cvtColor(frame.color, cv2.COLOR_RGB2BGR)), COCO)


def detections(
    frame: Frame, boxes: np.ndarray, scores: np.ndarray, ids: np.ndarray, labels: tuple
) -> Detections:
    return Detections(boxes.clip(0, frame.size_px * 2), scores, ids, np.zeros((len(ids), 3)), labels)


def prepare() -> Work:
    frames_file, path = sys.argv[1:]
    images = [color[..., ::-1].copy() for color, _, _ in load_frames(frames_file)]
    detector = Published(Path(path), "openvino", DEFAULT_THRESHOLD, threads=None)
    return lambda number: detector.on_bgr(images[number % len(images)])


if __name__ == "__main__":
    serve(prepare)
