"""The starter beside Ultralytics YOLO26n with four channels: for a frame, and for a camera's whole job."""

import argparse
import shutil
import subprocess
import sys
from dataclasses import dataclass
from itertools import islice
from pathlib import Path

from race import Command, offline, print_ratios, race, race_starts, race_with_cpu, save_frames
from ultralytics_contender import ENDINGS, FUSED

from rgbd_edge import Detector, export_model, open_source
from rgbd_edge.core.spec import parse_size_px

HERE = Path(__file__).resolve().parent
OURS = "rgbd-edge, `auto`"
ROUTES = {
    "Ultralytics, OpenVINO INT8": "openvino-int8",
    "Ultralytics, OpenVINO": "openvino",
    "Ultralytics, ONNX Runtime": "onnx",
    "Ultralytics, PyTorch": "pytorch",
}
PAUSE_S = 0.03


@dataclass(frozen=True)
class Peer:
    """One YOLO at one input size. `stem` is its files' path without their endings."""

    python: Path
    stem: Path
    size_px: tuple[int, int]

    def build(self, frames: Path, home: Path) -> None:
        self.stem.parent.mkdir(exist_ok=True)
        if not Path(f"{self.stem}{ENDINGS['openvino-int8']}").exists():
            line = map(
                str, [self.python, HERE / "ultralytics_models.py", frames, self.stem.name, *self.size_px]
            )
            subprocess.run(list(line), cwd=self.stem.parent, env=offline(home), stdout=sys.stderr, check=True)

    def routes(self, frames: Path, *flags: str) -> dict[str, Command]:
        line = [self.python, HERE / "ultralytics_contender.py", frames, self.stem]
        return {name: [*line, route, *self.size_px, *flags] for name, route in ROUTES.items()}


def ours(frames: Path, model: str | Path, *flags: str) -> dict[str, Command]:
    line = [sys.executable, HERE / "our_contender.py", frames, model]
    return {OURS: [*line, "auto", *flags], "rgbd-edge, ONNX Runtime": [*line, "onnxruntime", *flags]}


def starter_at(size_px: tuple[int, int], folder: Path) -> str | Path:
    """The shipped file, or the same weights as rgbd-export writes them for another size."""
    if size_px == Detector(backend="onnxruntime").spec.size_px:
        return "starter"
    return export_model("starter", folder / "starter.onnx", precision="int8", size_px=size_px).path


def race_as_on_a_robot(model: str | Path, peer: Peer, home: Path, rounds: int) -> None:
    many, one = home / "frames.npz", home / "frame.npz"
    paced = race(ours(many, model) | peer.routes(many), rounds, home, PAUSE_S)
    print_ratios("With 30 ms between frames", paced, OURS)
    whole = ours(many, model, "whole-job") | peer.routes(many, "whole-job")
    latencies_ms, cpu_ms = race_with_cpu(whole, rounds, home, PAUSE_S)
    print_ratios("The whole job at 1280x720, latency", latencies_ms, OURS)
    print_ratios("The whole job at 1280x720, CPU time", cpu_ms, OURS)
    seconds, megabytes = race_starts(ours(one, model) | peer.routes(one), 2, home)
    print_ratios("Process start to first result", seconds, OURS, "s")
    print_ratios("Peak memory", megabytes, OURS, "MB")


def race_same_weights(weights: Path, peer: Peer, source: str, home: Path, rounds: int) -> None:
    peer.stem.parent.mkdir(exist_ok=True)
    shutil.copy(weights, peer.stem.parent)
    peer.build(frames := home / "frames.npz", home)
    model = peer.stem.with_name("imported.onnx")
    export_model(peer.stem.with_suffix(".onnx"), model, precision="int8", data=source)
    print_ratios(
        f"The weights {weights.name}", race(ours(frames, model) | peer.routes(frames), rounds, home), OURS
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("peer_python", type=Path, help="the Python of the environment that has Ultralytics")
    parser.add_argument("folder", type=Path, help="the models are built here once")
    parser.add_argument("--source", default="simulated:stills")
    parser.add_argument("--sizes", nargs="+", default=["320x256", "640x480"], help="of the networks' input")
    parser.add_argument("--rounds", type=int, default=15)
    parser.add_argument("--fastestdet", type=Path, help="its published ONNX file, to race it too")
    parser.add_argument("--yolo", type=Path, help="a trained .pt file, for both sides to run")
    options = parser.parse_args()
    home, python = options.folder.resolve(), options.peer_python.absolute()
    home.mkdir(parents=True, exist_ok=True)
    with open_source(options.source) as source:
        frames = list(islice(source, 24))
    save_frames(many := home / "frames.npz", frames)
    save_frames(home / "frame.npz", frames[:1])
    for size in options.sizes:
        peer = Peer(python, home / size / FUSED, parse_size_px(size))
        peer.build(many, home)
        model = starter_at(peer.size_px, home / size)
        contenders = ours(many, model) | peer.routes(many)
        if options.fastestdet:
            published = [sys.executable, HERE / "published_detectors.py", many, options.fastestdet]
            contenders["FastestDet at 352x352, OpenVINO"] = published
        contenders["Our back ends alone"] = ours(many, model, "back-ends")[OURS]
        contenders["Their INT8 graph alone"] = peer.routes(many, "graph-alone")["Ultralytics, OpenVINO INT8"]
        print_ratios(f"Frame to boxes, input {size}", race(contenders, options.rounds, home), OURS)
        if size == options.sizes[0]:
            race_as_on_a_robot(model, peer, home, options.rounds)
        if options.yolo:
            same = Peer(python, home / f"{options.yolo.stem}-{size}" / options.yolo.stem, peer.size_px)
            race_same_weights(options.yolo, same, options.source, home, options.rounds)


if __name__ == "__main__":
    main()
