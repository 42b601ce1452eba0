"""YOLOv2 fused at level 14 beside Lightnet, with the same random weights, from a 640x480 frame to boxes."""

import argparse
import sys
from collections.abc import Callable
from itertools import islice
from pathlib import Path

import cv2
import numpy as np
from race import load_frames, print_ratios, race, save_frames, serve

from rgbd_edge import open_source
from rgbd_edge.core.resize import frame_inputs, place
from rgbd_edge.core.spec import DEFAULT_THRESHOLD
from rgbd_edge.runtime.board import default_threads

HERE = Path(__file__).resolve().parent
LEVEL, SIDE_PX = 14, 416
OURS = "rgbd-edge, INT8, OpenVINO"


def build(folder: Path) -> None:
    """Random weights have no accuracy to guard, so every layer that may be INT8 is."""
    import torch
    from lightnet_parity import SETTINGS, random_lightnet

    from rgbd_edge.export.graph import GraphIndex
    from rgbd_edge.export.importers.lightnet import import_lightnet
    from rgbd_edge.export.precision.int8 import lay_out, quantize
    from rgbd_edge.export.precision.ranges import ESTIMATORS, collect_histograms
    from rgbd_edge.export.tracing import trace

    folder.mkdir(parents=True, exist_ok=True)
    with open_source("simulated:stills") as source:
        frames = list(islice(source, 4))
    original = random_lightnet(LEVEL)
    # As in a trained network, few boxes pass the threshold.
    original.layers[3].combined[-1].bias.data[4 :: 5 + len(SETTINGS.labels)] -= 3
    original.save(str(folder / "lightnet.pt"))
    blank = torch.zeros(1, 4, SIDE_PX, SIDE_PX)
    torch.onnx.export(original, (blank,), folder / "lightnet.onnx", input_names=["input"], verbose=False)
    network = import_lightnet(folder / "lightnet.pt", SETTINGS)
    graph = trace(network)
    inputs = [frame_inputs(frame, network.spec)[0] for frame in frames[:2]]
    histograms = collect_histograms(graph, lay_out(GraphIndex(graph), "cpu").tensors, inputs)
    estimate = next(iter(ESTIMATORS.values()))
    ranges = {name: estimate(found, False) for name, found in histograms.items()}
    (folder / "fp32.onnx").write_bytes(graph.SerializeToString())
    (folder / "int8.onnx").write_bytes(quantize(graph, "cpu", ranges).SerializeToString())
    save_frames(folder / "frames.npz", frames)


def lightnet_contender(folder: Path, engine: str) -> Callable[[int], object]:
    """Lightnet's network, decoding and NMS. Its own letterbox harms depth, so OpenCV resizes."""
    import lightnet as ln
    import onnxruntime
    import torch
    from lightnet_parity import SETTINGS

    torch.set_grad_enabled(False)
    # Beside ONNX Runtime, PyTorch only decodes, and its idle threads would spin.
    torch.set_num_threads(default_threads() if engine == "pytorch" else 1)
    network = ln.models.YoloFusion(len(SETTINGS.labels), fuse_layer=LEVEL).eval()
    network.load(str(folder / "lightnet.pt"))
    decode = ln.data.transform.GetAnchorBoxes(DEFAULT_THRESHOLD, network.stride, network.anchors)
    suppress = ln.data.transform.NMS(0.6)
    if engine == "onnx":
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = default_threads()
        session = onnxruntime.InferenceSession(folder / "lightnet.onnx", options)
    frames = load_frames(folder / "frames.npz")
    near_m, far_m = SETTINGS.depth_range_m

    def work(number: int) -> object:
        color, depth, _ = frames[number % len(frames)]
        placement = place(depth.shape[::-1], (SIDE_PX, SIDE_PX), "letterbox")
        planes = np.zeros((1, 4, SIDE_PX, SIDE_PX), np.float32)
        planes[0, :3] = 0.5
        window = planes[0, :, placement.rows, placement.columns]
        size_px = window.shape[:0:-1]
        window[:3] = cv2.resize(color, size_px).transpose(2, 0, 1) * np.float32(1 / 255)
        depth = cv2.resize(depth, size_px, interpolation=cv2.INTER_NEAREST_EXACT)
        window[3] = ((depth - near_m) / (far_m - near_m)).clip(0, 1)
        if engine == "onnx":
            return suppress(decode(torch.from_numpy(session.run(None, {"input": planes})[0])))
        return suppress(decode(network(torch.from_numpy(planes))))

    return work


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="the models are built here once, and take 700 MB")
    parser.add_argument("--rounds", type=int, default=9, help="0 only builds")
    parser.add_argument("--serve", choices=["pytorch", "onnx"], help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    folder = arguments.folder.resolve()
    if arguments.serve:
        serve(lambda: lightnet_contender(folder, arguments.serve))
        return
    if not (folder / "frames.npz").exists():
        build(folder)
    ours = [sys.executable, HERE / "our_contender.py", folder / "frames.npz"]
    peer = [sys.executable, Path(__file__).resolve(), folder, "--serve"]
    commands = {
        OURS: [*ours, folder / "int8.onnx", "openvino"],
        "rgbd-edge, INT8, ONNX Runtime": [*ours, folder / "int8.onnx", "onnxruntime"],
        "rgbd-edge, FP32, `auto`": [*ours, folder / "fp32.onnx", "auto"],
        "Lightnet, ONNX Runtime": [*peer, "onnx"],
        "Lightnet, PyTorch": [*peer, "pytorch"],
    }
    if arguments.rounds:
        print_ratios("YOLOv2 at level 14, frame to boxes", race(commands, arguments.rounds, folder), OURS)


if __name__ == "__main__":
    main()
