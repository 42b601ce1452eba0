"""A YOLO, run as Ultralytics documents it. Runs in the peer's own environment.

YOLO26n has four channels, and is handed color and depth already stacked into one 8-bit image. It finds
nothing, so it has the least to do after its network.
"""

import sys
from pathlib import Path

import cv2
import numpy as np
from race import Work, load_frames, serve

ENDINGS = {
    "pytorch": ".pt",
    "onnx": ".onnx",
    "openvino": "_openvino_model",
    "openvino-int8": "_int8_openvino_model",
}
FUSED = "yolo26n"


def stacked(color: np.ndarray, depth: np.ndarray, meters_per_unit: float = 1.0) -> np.ndarray:
    image = cv2.cvtColor(color, cv2.COLOR_RGB2BGRA)
    return cv2.insertChannel(cv2.convertScaleAbs(depth, alpha=50 * meters_per_unit), image, 3)


def images_for(stem: str, frames_file: str) -> list[np.ndarray]:
    frames = load_frames(frames_file)
    return [stacked(color, depth) if stem == FUSED else color[..., ::-1].copy() for color, depth, _ in frames]


def prepare() -> Work | tuple[Work, Work]:
    frames_file, stem, route, width, height, *flags = sys.argv[1:]
    path, size = Path(stem + ENDINGS[route]), (int(height), int(width))
    if "graph-alone" in flags:
        return graph_alone(path / f"{FUSED}.xml")
    from ultralytics import YOLO

    model = YOLO(path, task="detect")
    if "whole-job" in flags:
        return whole_job(frames_file, model, size)
    images = images_for(Path(stem).name, frames_file)
    return lambda number: model.predict(images[number % len(images)], imgsz=size, verbose=False)[0].boxes


def graph_alone(path: Path) -> Work:
    """A floor for any code that one might write around the peer's INT8 graph: no resizing, no decoding."""
    import openvino

    request = openvino.compile_model(path, "CPU", {"PERFORMANCE_HINT": "LATENCY"}).create_infer_request()
    request.get_input_tensor().data[:] = 0.5
    return lambda number: request.infer(share_outputs=True)


def whole_job(frames_file: str, model, size: tuple[int, int]) -> tuple[Work, Work]:
    """What users write: rs.align, `track` with ByteTrack, its quicker tracker, and a median in each box."""
    import pyrealsense2 as rs
    from software_camera import SoftwareCamera, as_raw

    camera = SoftwareCamera([as_raw(color, depth) for color, depth, _ in load_frames(frames_file)])
    camera.plug(context := rs.context({"dds": {"enabled": False}}))
    pipeline, align = camera.start(context), rs.align(rs.stream.color)

    def work(number: int) -> object:
        frames = align.process(pipeline.wait_for_frames())
        color, depth = frames.get_color_frame(), frames.get_depth_frame()
        lens, depth_mm = color.profile.as_video_stream_profile().intrinsics, np.asarray(depth.get_data())
        image = stacked(np.asarray(color.get_data()), depth_mm, 0.001)
        boxes = model.track(image, imgsz=size, persist=True, tracker="bytetrack.yaml", verbose=False)[0].boxes
        points = []
        for x1, y1, x2, y2 in boxes.xyxy.int().tolist():
            inside, center = depth_mm[y1:y2, x1:x2], [(x1 + x2) / 2, (y1 + y2) / 2]
            points.append(rs.rs2_deproject_pixel_to_point(lens, center, np.median(inside[inside > 0]) / 1000))
        return boxes.id, points

    return lambda number: camera.send_next(), work


if __name__ == "__main__":
    serve(prepare)
