"""Trains YOLO26n with four channels for some minutes, then detects. Runs in the peer's own environment."""

import json
import sys
from pathlib import Path

from ultralytics import YOLO
from ultralytics.utils.patches import imread


def main() -> None:
    model = YOLO("yolo26n.yaml")
    # With `time` set, Ultralytics fits its epochs and its schedule to that budget.
    model.train(
        data="data.yaml",
        time=float(sys.argv[1]) / 60,
        imgsz=320,
        batch=8,
        nbs=8,
        val=False,
        plots=False,
        project=Path.cwd(),
    )
    with Path("found.jsonl").open("w") as lines:
        for path in sorted(Path("images/test").iterdir()):
            found = model.predict(imread(str(path), -1), imgsz=320, conf=0.005, verbose=False)[0]
            rows = found.boxes.data.tolist()
            detections = [
                {"box": row[:4], "score": row[4], "label": found.names[int(row[5])]} for row in rows
            ]
            print(json.dumps({"name": path.stem, "detections": detections}), file=lines)


if __name__ == "__main__":
    main()
