"""Imported weights beside Lightnet itself at every fusion level: raw outputs and decoded boxes."""

import argparse
import tempfile
from dataclasses import replace
from pathlib import Path

import lightnet as ln
import numpy as np
import onnx
import torch

from rgbd_edge.export.graph import GraphIndex
from rgbd_edge.export.importers.base import ImportOptions
from rgbd_edge.export.importers.lightnet import import_lightnet
from rgbd_edge.export.tracing import trace
from rgbd_edge.models.yolov2.network import LEVELS, YoloV2

SETTINGS = ImportOptions(labels=("cup", "box"), depth_range_m=(0.5, 4.5))
LIMITS = {"raw": 1e-4, "score": 1e-4, "corner_px": 0.05}
SIDE_PX = 64


def random_frame(side_px: int = SIDE_PX) -> dict[str, np.ndarray]:
    random = np.random.default_rng(0)
    return {
        "color": random.integers(0, 256, (1, side_px, side_px, 3), np.uint8),
        "depth": random.uniform(*SETTINGS.depth_range_m, (1, side_px, side_px)).astype(np.float32),
    }


def lightnet_input(frame: dict[str, np.ndarray]) -> torch.Tensor:
    near_m, far_m = SETTINGS.depth_range_m
    depth = (frame["depth"][:, None] - near_m) / (far_m - near_m)
    return torch.from_numpy(np.concatenate([frame["color"].transpose(0, 3, 1, 2) / 255, depth], 1)).float()


@torch.no_grad()
def random_lightnet(level: int) -> ln.models.YoloFusion:
    """With batch norms that are far from the identity, and outputs of about unit size."""
    torch.manual_seed(level)
    network = ln.models.YoloFusion(len(SETTINGS.labels), fuse_layer=level).eval()
    for module in network.modules():
        if isinstance(module, torch.nn.BatchNorm2d):
            module.weight.uniform_(0.7, 1.3)
            module.bias.normal_(0, 0.2)
            module.running_mean.normal_(0, 0.2)
            module.running_var.uniform_(0.6, 1.8)
    spread = network(lightnet_input(random_frame())).std()
    for name, module in network.named_modules():
        if name.endswith("27_conv"):
            module.weight /= spread
            module.bias.normal_(0, 0.2)
    return network


@torch.no_grad()
def in_pytorch(network: YoloV2, frame: dict[str, np.ndarray]) -> list[np.ndarray]:
    inputs = {name: torch.from_numpy(array) for name, array in frame.items()}
    return [output.numpy() for output in (*network(**inputs), network.raw(**inputs))]


def in_onnx(network: YoloV2, frame: dict[str, np.ndarray]) -> list[np.ndarray]:
    """The graph that rgbd-export writes, with layer 27 as one more output."""
    import onnxruntime

    graph = trace(network)
    index = GraphIndex(graph)
    shape = (1, network.color.channels[-1], SIDE_PX // 32, SIDE_PX // 32)
    raw = [name for name in index.producer if index.shape(name) == shape][-1]
    graph.graph.output.append(onnx.ValueInfoProto(name=raw))
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = torch.get_num_threads()
    return onnxruntime.InferenceSession(graph.SerializeToString(), options).run(None, frame)


@torch.no_grad()
def differences(original: ln.models.YoloFusion, frame: dict, outputs: list[np.ndarray]) -> dict[str, float]:
    """The largest ones, from each of Lightnet's boxes to our nearest of its class."""
    boxes, scores, class_ids, raw = (output[0] for output in outputs)
    expected = original(lightnet_input(frame))
    rows = ln.data.transform.GetAnchorBoxes(0.0, original.stride, original.anchors)(expected.clone()).numpy()
    corners = np.hstack([rows[:, 1:3] - rows[:, 3:5] / 2, rows[:, 1:3] + rows[:, 3:5] / 2])
    gaps_px = np.where(rows[:, 6:] == class_ids, np.abs(corners[:, None] - boxes).max(axis=2), np.inf)
    return {
        "raw": np.abs(raw - expected[0].numpy()).max(),
        "score": np.abs(scores[gaps_px.argmin(axis=1)] - rows[:, 5]).max(),
        "corner_px": gaps_px.min(axis=1).max(),
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("levels", type=int, nargs="*", default=LEVELS)
    frame, failed = random_frame(), []
    print(f"| Level | Run in | {' | '.join(LIMITS)} |\n|---|---|---|---|---|")
    for level in parser.parse_args().levels:
        original = random_lightnet(level)
        with tempfile.TemporaryDirectory() as folder:
            original.save(f"{folder}/weights.pt")
            network = import_lightnet(
                Path(folder, "weights.pt"), replace(SETTINGS, size_px=(SIDE_PX, SIDE_PX))
            )
        for name, run in {"PyTorch": in_pytorch, "ONNX": in_onnx}.items():
            found = differences(original, frame, run(network, frame))
            print(f"| {level} | {name} | {' | '.join(f'{gap:.1e}' for gap in found.values())} |", flush=True)
            if network.fuse_at != level or not all(found[key] <= limit for key, limit in LIMITS.items()):
                failed.append((level, name))
    if failed:
        raise SystemExit(f"These differ from Lightnet: {failed}")
    print("All match.")


if __name__ == "__main__":
    main()
