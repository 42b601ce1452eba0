"""Trains a small YOLO on color and depth, for imports.py. Runs in an environment that has Ultralytics.

    YOLO_OFFLINE=true YOLO_AUTOINSTALL=false python benchmarks/ultralytics_four_channels.py DATASET FOLDER

FOLDER gets the ONNX file at two sizes, and what Ultralytics' own `predict` finds in the test split.
"""

import json
import os
import shutil
import sys
from pathlib import Path

import cv2
import matplotlib
import numpy as np

from rgbd_edge import open_dataset

RANGE_M = (0.4, 1.6)
SIDE_PX, EPOCHS = 160, 80


def write_split(source: Path, split: str) -> dict[str, str]:
    """Pictures with depth as their fourth channel, and YOLO's labels. Returns each frame's file."""
    dataset, files = open_dataset(source, split), {}
    for kind in "images", "labels":
        Path(kind, split).mkdir(parents=True, exist_ok=True)
    for index in range(len(dataset)):
        frame, boxes = (sample := dataset[index]).frame, sample.truth.boxes
        levels = np.rint(np.interp(frame.depth, RANGE_M, (0, 255))).astype(np.uint8)
        files[frame.name] = f"images/{split}/{index}.tiff"
        cv2.imwrite(files[frame.name], np.dstack([frame.color[..., ::-1], levels]))
        shares = np.c_[(boxes[:, :2] + boxes[:, 2:]) / 2, boxes[:, 2:] - boxes[:, :2]] / (frame.size_px * 2)
        np.savetxt(f"labels/{split}/{index}.txt", shares, "0 %f %f %f %f")
    return files


def main() -> None:
    source, folder = (Path(one).resolve() for one in sys.argv[1:])
    (settings := folder / "ultralytics/Ultralytics").mkdir(parents=True, exist_ok=True)
    # It would download a font that it does not find.
    shutil.copy(Path(matplotlib.get_data_path(), "fonts/ttf/DejaVuSans.ttf"), settings / "Arial.ttf")
    os.environ["YOLO_CONFIG_DIR"] = str(settings.parent)
    os.chdir(settings.parent)
    from ultralytics import YOLO
    from ultralytics.nn.tasks import yaml_model_load

    files = {split: write_split(source, split) for split in ("train", "val", "test")}
    data = {"path": str(Path.cwd()), "train": "images/train", "val": "images/val"}
    Path("data.yaml").write_text(json.dumps(data | {"channels": 4, "names": ["object"]}))
    narrow = yaml_model_load("yolov8n.yaml") | {"scales": {"n": [0.33, 0.125, 1024]}}
    Path("narrow.yaml").write_text(json.dumps(narrow))
    model = YOLO("narrow.yaml", task="detect")
    quiet = {"val": False, "plots": False, "amp": False, "workers": 0, "cache": "ram", "pretrained": False}
    pace = {"epochs": EPOCHS, "batch": 8, "nbs": 8, "optimizer": "AdamW", "lr0": 0.004, "warmup_bias_lr": 0}
    model.train(data="data.yaml", imgsz=SIDE_PX, project=Path.cwd(), **quiet, **pace)
    found = {}
    for name, file in files["test"].items():
        image = cv2.imread(file, cv2.IMREAD_UNCHANGED)
        rows = model.predict(image, imgsz=SIDE_PX, rect=False, conf=0.005, verbose=False)[0].boxes.data
        found[name] = [{"label": "object", "score": row[4], "box": row[:4]} for row in rows.tolist()]
    (folder / "four_channels.json").write_text(json.dumps(found))
    for name, size in ("four_channels", SIDE_PX), ("four_channels_wide", (128, 192)):
        shutil.move(model.export(format="onnx", imgsz=size, simplify=False), folder / f"{name}.onnx")


if __name__ == "__main__":
    main()
