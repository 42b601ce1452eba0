"""The starter beside Ultralytics YOLO26n with four channels, from a 640x480 frame to boxes."""

import argparse
import sys
import tempfile
from dataclasses import astuple
from itertools import islice
from pathlib import Path

import numpy as np
from race import print_ratios, race

from rgbd_edge import Detector, open_source

HERE = Path(__file__).resolve().parent


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("peer_python", type=Path, help="the Python of the environment that has Ultralytics")
    parser.add_argument("--source", default="simulated:stills")
    parser.add_argument("--rounds", type=int, default=15)
    arguments = parser.parse_args()
    with open_source(arguments.source) as source:
        frames = list(islice(source, 24))
    with tempfile.TemporaryDirectory() as folder:
        frames_file = Path(folder, "frames.npz")
        np.savez(
            frames_file,
            color=[frame.color for frame in frames],
            depth=[frame.depth for frame in frames],
            camera=[astuple(frame.intrinsics)[:4] for frame in frames],
        )
        size_px = Detector().spec.size_px
        peer = [arguments.peer_python.absolute(), HERE / "ultralytics_contender.py", frames_file]
        commands = {
            "rgbd-edge": [sys.executable, HERE / "our_contender.py", frames_file, "starter", "onnxruntime"],
            "Ultralytics, ONNX Runtime": [*peer, "onnx", *size_px],
            "Ultralytics, PyTorch": [*peer, "pytorch", *size_px],
        }
        print_ratios(race(commands, arguments.rounds, Path(folder)), "rgbd-edge")


if __name__ == "__main__":
    main()
