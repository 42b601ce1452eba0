"""What FP16 and INT8 cost a module of a user's: the example's network, trained on simulated scenes.

python benchmarks/own_model.py FOLDER [--steps N]
"""

import argparse
import time
from pathlib import Path

import numpy as np
import torch
from torch import Tensor, nn
from torchvision.ops import generalized_box_iou_loss

from rgbd_edge.bench.scoring import accuracy_on
from rgbd_edge.core.resize import frame_inputs
from rgbd_edge.core.spec import ModelSpec
from rgbd_edge.datasets.formats import open_dataset
from rgbd_edge.export.exporter import export_model
from rgbd_edge.models.user_module import load_module
from rgbd_edge.runtime.backends import open_backend

EXAMPLE = Path(__file__).parents[1] / "examples" / "own_model.py"
SPEC = ModelSpec(architecture="module", labels=("object", "N/A"), size_px=(256, 192))
STRIDE_PX, SCENES, BATCH = 16, 300, 8


def scenes() -> list[Tensor]:
    """Color, depth, and for each cell the box whose center it holds, or zeros."""
    columns, rows = (side // STRIDE_PX for side in SPEC.size_px)
    dataset, found = open_dataset(f"simulated:{SCENES}", "train"), []
    for sample in (dataset[index] for index in range(SCENES)):
        inputs, placement = frame_inputs(sample.frame, SPEC)
        targets = np.zeros((1, rows * columns, 4), np.float32)
        boxes = placement.to_input(sample.truth.boxes[~sample.truth.ignored])
        x, y = ((boxes[:, :2] + boxes[:, 2:]) / 2 // STRIDE_PX).astype(int).T
        targets[0, y * columns + x] = boxes
        found.append((inputs["color"], inputs["depth"], targets))
    return [torch.from_numpy(np.concatenate(part)) for part in zip(*found, strict=True)]


def train(module: nn.Module, steps: int) -> None:
    color, depth, targets = scenes()
    optimizer = torch.optim.AdamW(module.parameters(), weight_decay=0.1)
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimizer, 0.01, total_steps=steps)
    for _ in range(steps):
        rows = torch.randint(SCENES, (BATCH,))
        boxes, scores = module(color[rows][..., torch.randperm(3)], depth[rows])
        owned = targets[rows, :, 2] > 0
        loss = nn.functional.binary_cross_entropy(scores[..., 0], owned.float(), reduction="sum")
        loss += 3 * generalized_box_iou_loss(boxes[owned], targets[rows][owned], "sum") + scores[..., 1].sum()
        optimizer.zero_grad()
        (loss / BATCH).backward()
        optimizer.step()
        schedule.step()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--steps", type=int, default=600)
    options = parser.parse_args()
    torch.manual_seed(0)
    train(module := load_module(f"{EXAMPLE}:build"), options.steps)
    fp32 = export_model(module, options.folder / "fp32.onnx", labels=SPEC.labels, size_px=SPEC.size_px).path
    samples = open_dataset("simulated", "test")
    print(f"fp32: AP {accuracy_on(open_backend(fp32, 'onnxruntime'), samples).ap:.3f}")
    for precision, target in ("fp16", "tensorrt"), ("int8", "tensorrt"), ("int8", "cpu"):
        start_s, path = time.process_time(), options.folder / f"{precision}.{target}.onnx"
        lowered = export_model(fp32, path, precision=precision, target=target, data="simulated").lowered
        spent_s, ap = (
            time.process_time() - start_s,
            accuracy_on(open_backend(path, "onnxruntime"), samples).ap,
        )
        print(
            f"{precision} for {target}: AP {ap:.3f}, {spent_s:.0f} s of CPU, in float: {lowered.float_layers}"
        )


if __name__ == "__main__":
    main()
