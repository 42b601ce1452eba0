"""The recipe of the shipped mask network, runtime/masks/masks.onnx, from simulation alone."""

from pathlib import Path

import numpy as np
import onnx
import torch
from torch.nn import functional

from rgbd_edge.core.files import write_atomic
from rgbd_edge.core.onnx_session import open_session
from rgbd_edge.runtime.masks.crops import GRID, Crops
from rgbd_edge.train.masks.examples import Examples, damaged
from rgbd_edge.train.masks.graph import CHANNELS, inputs_graph, whole_graph
from rgbd_edge.train.masks.network import MaskNetwork

SCENES, STEPS = 2200, 14_000

_STEP_EXAMPLES = 128
_PEAK_RATE = 0.012
# Color comes as bytes.
_INPUT_RANGES = np.array([1] * (CHANNELS - 3) + [128] * 3, np.float32).reshape(-1, 1, 1)


def fit_masks(examples: Examples, steps: int, seed: int = 0) -> MaskNetwork:
    torch.manual_seed(seed)
    rng, (crops, masks) = np.random.default_rng(seed), examples
    network = MaskNetwork().to(memory_format=torch.channels_last)
    optimizer = torch.optim.AdamW(network.parameters(), betas=(0.9, 0.98), weight_decay=0.02, fused=True)
    encoder = open_session(inputs_graph().SerializeToString(), threads=1)
    for step in range(steps):
        optimizer.param_groups[0]["lr"] = _PEAK_RATE * min((step + 1) / 100, 1, 1.5 * (1 - step / steps))
        rows = rng.integers(len(masks), size=_STEP_EXAMPLES)
        batch, true = damaged(rng, Crops(*(one[rows] for one in crops)), masks[rows])
        inputs = torch.from_numpy(encoder.run(None, batch._asdict())[0] / _INPUT_RANGES)
        logits = network(inputs.contiguous(memory_format=torch.channels_last))
        loss = _loss(logits[:, 0], true, batch.depth_m[:, 0])
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
    for first in network.down[0], network.pixel:  # so that a frame need not scale its color
        first.get_parameter("weight").data /= torch.from_numpy(_INPUT_RANGES)
    return network.eval()


def _loss(logits: torch.Tensor, true: np.ndarray, depth_m: np.ndarray) -> torch.Tensor:
    # The costly mistake is to take something well behind the object for it.
    measured = true & (depth_m < np.inf)
    nearness = (measured / depth_m).sum((1, 2), keepdims=True) / np.maximum(
        measured.sum((1, 2), keepdims=True), 1
    )
    behind = ~true & (depth_m < np.inf) & (1 / depth_m < 0.8 * nearness + (nearness == 0))
    wanted, weights = (torch.from_numpy(one.astype(np.float32)) for one in (true, 1 + behind))
    # Overlap counts a thin object as much as one that fills its box.
    found = logits.sigmoid()
    shared = (found * wanted).sum((1, 2))
    overlap = (shared + 1) / ((found + wanted).sum((1, 2)) - shared + 1)
    return functional.binary_cross_entropy_with_logits(logits, wanted, weights) + 0.3 * (1 - overlap.mean())


def write_masks(network: MaskNetwork, path: Path) -> None:
    whole = torch.nn.Sequential(network.to(memory_format=torch.contiguous_format), torch.nn.Sigmoid()).eval()
    program = torch.onnx.export(
        whole, (torch.zeros(2, CHANNELS, GRID, GRID),), input_names=["inputs"], output_names=["masks"],
        opset_version=18, dynamic_shapes=({0: "boxes"},), verbose=False,
    )  # fmt: skip
    assert program is not None
    model = whole_graph(program.model_proto.graph)
    onnx.checker.check_model(model, full_check=True)
    write_atomic(path, model.SerializeToString())
