"""A YOLO in each format, by Ultralytics' own export. Runs in the peer's environment.

Unless its .pt file is in the folder, it is YOLO26n with four channels and random weights, which do not change
the network's time. Batch norm is fitted to the frames, so that no activation is denormal.
"""

import sys
from pathlib import Path

import numpy as np
import torch
from ultralytics import YOLO
from ultralytics.nn.tasks import DetectionModel
from ultralytics.utils.patches import imwrite
from ultralytics_contender import FUSED, images_for


def write_fused(images: list[np.ndarray]) -> None:
    network = DetectionModel(f"{FUSED}.yaml", ch=4, nc=1, verbose=False)
    for layer in network.modules():
        if isinstance(layer, torch.nn.BatchNorm2d):
            layer.momentum = 1.0
    with torch.no_grad():
        network.train()(torch.from_numpy(np.stack(images[:4])).permute(0, 3, 1, 2) / 255)
    torch.save({"model": network.eval(), "train_args": {}}, f"{FUSED}.pt")


def main() -> None:
    frames_file, stem, width, height = sys.argv[1:]
    images = images_for(stem, frames_file)
    if stem == FUSED:
        write_fused(images)
    for folder in "images", "labels":
        Path(folder).mkdir(exist_ok=True)
    for number, image in enumerate(images[:8]):
        imwrite(f"images/{number}.tiff", image)
        Path(f"labels/{number}.txt").write_text("0 0.5 0.5 0.1 0.1\n")  # calibration ignores labels
    Path("data.yaml").write_text(
        f"path: {Path.cwd()}\ntrain: images\nval: images\nchannels: {images[0].shape[2]}\nnames: [object]\n"
    )
    size = int(height), int(width)
    for options in (
        {"format": "onnx"},
        {"format": "openvino"},
        {"format": "openvino", "quantize": 8, "data": "data.yaml"},
    ):
        YOLO(f"{stem}.pt", task="detect").export(imgsz=size, **options)


if __name__ == "__main__":
    main()
