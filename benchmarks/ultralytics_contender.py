"""YOLO26n with four channels, run as Ultralytics documents it. Runs in the peer's own environment.

The weights are random: they do not change the network's time, and with no detections the peer has the
least to do afterwards. It is also handed color and depth already stacked into one 8-bit image.
"""

import sys
from collections.abc import Callable

import numpy as np
from race import serve


def prepare() -> Callable[[int], object]:
    import torch
    from ultralytics import YOLO
    from ultralytics.nn.tasks import DetectionModel

    frames_file, route, width, height = sys.argv[1:]
    size = int(height), int(width)
    frames = np.load(frames_file)
    images = np.concatenate([frames["color"], (frames["depth"][..., None] * 50).clip(0, 255).astype("u1")], 3)
    weights = f"yolo26n-{route}.pt"
    torch.save(
        {"model": DetectionModel("yolo26n.yaml", ch=4, nc=1, verbose=False), "train_args": {}}, weights
    )
    model = YOLO(weights, task="detect")
    if route != "pytorch":
        model = YOLO(model.export(format=route, imgsz=size), task="detect")
    return lambda number: model.predict(images[number % len(images)], imgsz=size, verbose=False)[0].boxes


if __name__ == "__main__":
    serve(prepare)
