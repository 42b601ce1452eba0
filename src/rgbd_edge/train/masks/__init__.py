"""The recipe of the shipped mask network, runtime/masks/masks.onnx, from simulation alone."""

from pathlib import Path

import numpy as np
import onnx
import torch
from onnx import TensorProto, helper, numpy_helper
from torch.nn import functional

from rgbd_edge.core.files import write_atomic
from rgbd_edge.runtime.masks import BATCH
from rgbd_edge.runtime.masks.crops import CHANNELS, GRID, Crops, write_inputs
from rgbd_edge.train.masks.examples import Examples, damaged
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
    inputs = np.empty((_STEP_EXAMPLES, GRID, GRID, CHANNELS), np.float32).transpose(0, 3, 1, 2)
    for step in range(steps):
        optimizer.param_groups[0]["lr"] = _PEAK_RATE * min((step + 1) / 100, 1, 1.5 * (1 - step / steps))
        rows = rng.integers(len(masks), size=_STEP_EXAMPLES)
        batch, true = damaged(rng, Crops(*(one[rows] for one in crops)), masks[rows])
        write_inputs(batch, inputs)
        inputs /= _INPUT_RANGES
        loss = _loss(network(torch.from_numpy(inputs))[:, 0], true, batch.depth_m)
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
    """Export with fixed shapes, as an engine needs.

    `count` is an input with a default. TensorRT takes it as a constant, and ONNX Runtime lets a caller
    lower it, so that a CPU spends nothing on the unused part of the batch.
    """
    whole = torch.nn.Sequential(network.to(memory_format=torch.contiguous_format), torch.nn.Sigmoid()).eval()
    example = torch.zeros(2, CHANNELS, GRID, GRID)
    program = torch.onnx.export(
        whole, (example,), input_names=["used"], output_names=["masks"], opset_version=18,
        dynamic_shapes=({0: "boxes"},), verbose=False,
    )  # fmt: skip
    assert program is not None
    traced = program.model_proto.graph
    for part in (*traced.node, *traced.input, *traced.value_info, *traced.initializer):
        del part.metadata_props[:]  # they hold source paths
    limits = [
        numpy_helper.from_array(np.array([value]), name) for name, value in (("zero", 0), ("count", BATCH))
    ]
    graph = helper.make_graph(
        [helper.make_node("Slice", ["crops", "zero", "count", "zero"], ["used"]), *traced.node],
        "masks",
        [
            helper.make_tensor_value_info("crops", TensorProto.FLOAT, (BATCH, *example.shape[1:])),
            helper.make_tensor_value_info("count", TensorProto.INT64, (1,)),
        ],
        [helper.make_tensor_value_info("masks", TensorProto.FLOAT, ("boxes", 1, GRID, GRID))],
        [*limits, *traced.initializer],
        value_info=[*traced.input, *traced.value_info],  # with these, ONNX Runtime fuses sums into layers
    )
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 18)], ir_version=8)
    onnx.checker.check_model(model)
    write_atomic(path, model.SerializeToString())
