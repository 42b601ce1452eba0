"""YOLO26n with four channels, run as Ultralytics documents it. Runs in the peer's own environment.

It finds nothing, so it has the least to do after its network. It is also handed color and depth already
stacked into one 8-bit image.
"""

import sys
from collections.abc import Callable
from pathlib import Path

import numpy as np
from race import load_frames, serve

FILES = {
    "pytorch": "yolo26n.pt",
    "onnx": "yolo26n.onnx",
    "openvino": "yolo26n_openvino_model",
    "openvino-int8": "yolo26n_int8_openvino_model",
}


def stacked_images(frames_file: str) -> list[np.ndarray]:
    return [
        np.dstack([color, (depth * 50).clip(0, 255).astype("u1")])
        for color, depth, _ in load_frames(frames_file)
    ]


def prepare() -> Callable[[int], object]:
    frames_file, folder, route, width, height = sys.argv[1:]
    if route == "graph-alone":
        return graph_alone(Path(folder, FILES["openvino-int8"], "yolo26n.xml"))
    from ultralytics import YOLO

    images, size = stacked_images(frames_file), (int(height), int(width))
    model = YOLO(Path(folder, FILES[route]), task="detect")
    return lambda number: model.predict(images[number % len(images)], imgsz=size, verbose=False)[0].boxes


def graph_alone(path: Path) -> Callable[[int], object]:
    """A floor for any code that one might write around the peer's INT8 graph: no resizing, no decoding."""
    import openvino

    request = openvino.compile_model(path, "CPU", {"PERFORMANCE_HINT": "LATENCY"}).create_infer_request()
    request.get_input_tensor().data[:] = 0.5
    return lambda number: request.infer(share_outputs=True)


if __name__ == "__main__":
    serve(prepare)
