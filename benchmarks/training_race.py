"""AP on `test` against training time: `compact` from ImageNet, and YOLO26n with four channels."""

import argparse
import json
import os
import subprocess
import sys
import time
from pathlib import Path
from tempfile import TemporaryDirectory

import cv2
import numpy as np
from race import offline

from rgbd_edge import Detector
from rgbd_edge.bench.benchmark import benchmark
from rgbd_edge.bench.scoring import accuracy_on
from rgbd_edge.datasets.formats import open_dataset

HERE = Path(__file__).resolve().parent
THREADS = {"OMP_NUM_THREADS": str(min(8, max(1, os.cpu_count() - 1)))}  # as many as Ultralytics takes


def write_for_peer(data: str, folder: Path) -> None:
    """Four-channel TIFF files, with depth spread over the range that the training frames have."""
    splits = {name: open_dataset(data, name) for name in ("train", "val", "test")}
    far_m = max(float(np.percentile(sample.frame.depth, 99.9)) for sample in splits["train"])
    for name, split in splits.items():
        for kind in "images", "labels":
            (folder / kind / name).mkdir(parents=True)
        for frame, truth in ((sample.frame, sample.truth) for sample in split):
            depth = (frame.depth * (255 / far_m)).clip(0, 255).astype(np.uint8)
            cv2.imwritemulti(
                str(folder / f"images/{name}/{frame.name}.tiff"), [*cv2.split(frame.color), depth]
            )
            corners = truth.boxes[~truth.ignored].reshape(-1, 2, 2) / frame.size_px
            rows = np.column_stack(
                [truth.class_ids[~truth.ignored], corners.mean(axis=1), np.ptp(corners, axis=1)]
            )
            np.savetxt(folder / f"labels/{name}/{frame.name}.txt", rows, "%g")
    config = {"path": str(folder), "train": "images/train", "val": "images/val", "channels": 4}
    (folder / "data.yaml").write_text(json.dumps(config | {"names": splits["train"].labels}))


def minutes_of(*line: object, **options: object) -> float:
    start_s = time.monotonic()
    subprocess.run(list(map(str, line)), stdout=sys.stderr, check=True, **options)
    return (time.monotonic() - start_s) / 60


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("peer_python", type=Path, help="the Python of the environment that has Ultralytics")
    parser.add_argument("data", help="a dataset with train, val and test")
    parser.add_argument("--peer-minutes", type=float, default=9)
    parser.add_argument("--minutes", type=float, nargs="+", default=[0.75, 2])
    arguments = parser.parse_args()
    test, rows = open_dataset(arguments.data, "test"), []
    with TemporaryDirectory() as scratch:
        write_for_peer(arguments.data, folder := Path(scratch))
        peer = arguments.peer_python.absolute(), HERE / "ultralytics_training.py", arguments.peer_minutes
        taken = minutes_of(*peer, cwd=folder, env=offline(folder))
        figures = benchmark(
            detections=folder / "found.jsonl", data=arguments.data, split="test"
        ).result.figures
        rows.append(("Ultralytics, from random weights", taken, figures["ap"], figures["ap50"]))
        for minutes in arguments.minutes:
            ours = Path(sys.executable).with_name("rgbd-train"), "fit", arguments.data, "--minutes", minutes
            path = folder / f"ours-{len(rows)}.safetensors"
            taken = minutes_of(*ours, "-o", path, env=os.environ | THREADS)
            accuracy = accuracy_on(Detector(path).backend, test)
            rows.append(("rgbd-edge, from ImageNet", taken, accuracy.ap, accuracy.ap50))
    print("\n| Training | Minutes, the whole process | AP | AP50 |\n|---|---|---|---|")
    for row in rows:
        print("| {} | {:.2f} | {:.3f} | {:.3f} |".format(*row))


if __name__ == "__main__":
    main()
