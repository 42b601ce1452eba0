"""The starter beside Ultralytics YOLO26n with four channels, from a 640x480 frame to boxes."""

import argparse
import subprocess
import sys
from itertools import islice
from pathlib import Path

from race import offline, print_ratios, race, race_starts, save_frames
from ultralytics_contender import FILES

from rgbd_edge import Detector, open_source
from rgbd_edge.core.spec import parse_size_px

HERE = Path(__file__).resolve().parent
OURS = "rgbd-edge, `auto`"
ROUTES = {
    "Ultralytics, OpenVINO INT8": "openvino-int8",
    "Ultralytics, OpenVINO": "openvino",
    "Ultralytics, ONNX Runtime": "onnx",
    "Ultralytics, PyTorch": "pytorch",
}


def starter_at(size_px: tuple[int, int], folder: Path) -> str | Path:
    """The shipped file, or the same weights as rgbd-export writes them for another size."""
    if size_px == Detector(backend="onnxruntime").spec.size_px:
        return "starter"
    from rgbd_edge.export.exporter import export_model

    export_model("starter", path := folder / "starter.onnx", precision="int8", size_px=size_px)
    return path


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("peer_python", type=Path, help="the Python of the environment that has Ultralytics")
    parser.add_argument("folder", type=Path, help="the models are built here once")
    parser.add_argument("--source", default="simulated:stills")
    parser.add_argument("--sizes", nargs="+", default=["320x256", "640x480"], help="of the networks' input")
    parser.add_argument("--rounds", type=int, default=15)
    parser.add_argument("--starts", type=int, default=3, help="rounds of new processes, at the first size")
    arguments = parser.parse_args()
    home, peer_python = arguments.folder.resolve(), arguments.peer_python.absolute()
    home.mkdir(parents=True, exist_ok=True)
    with open_source(arguments.source) as source:
        frames = list(islice(source, 24))
    save_frames(many := home / "frames.npz", frames)
    save_frames(one := home / "frame.npz", frames[:1])
    for size in arguments.sizes:
        size_px, folder = parse_size_px(size), home / size
        folder.mkdir(exist_ok=True)
        if not (folder / FILES["openvino-int8"]).exists():
            build = [peer_python, HERE / "ultralytics_models.py", many, *map(str, size_px)]
            subprocess.run(build, cwd=folder, env=offline(home), stdout=sys.stderr, check=True)
        model = starter_at(size_px, folder)

        def contenders(frames_file: Path, model=model, folder=folder, size_px=size_px) -> tuple[dict, dict]:
            ours = [sys.executable, HERE / "our_contender.py", frames_file, model]
            peer = [peer_python, HERE / "ultralytics_contender.py", frames_file, folder]
            whole = {OURS: [*ours, "auto"], "rgbd-edge, ONNX Runtime": [*ours, "onnxruntime"]}
            return whole | {name: [*peer, route, *size_px] for name, route in ROUTES.items()}, {
                "Our graph alone": [*ours, "auto", "graph-alone"],
                "Their INT8 graph alone": [*peer, "graph-alone", *size_px],
            }

        whole, graphs = contenders(many)
        print_ratios(f"Frame to boxes, input {size}", race(whole | graphs, arguments.rounds, home), OURS)
        if arguments.starts and size == arguments.sizes[0]:
            paced = race(whole, arguments.rounds, home, pause_s=0.03)
            print_ratios(f"With 30 ms between frames, input {size}", paced, OURS)
            seconds, megabytes = race_starts(contenders(one)[0], arguments.starts, home)
            print_ratios("Process start to first result", seconds, OURS, "s")
            print_ratios("Peak memory", megabytes, OURS, "MB")


if __name__ == "__main__":
    main()
