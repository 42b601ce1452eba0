"""The accuracy of a network in training, through the resizing and selection that a robot uses."""

import torch

from rgbd_edge.bench.accuracy import Accuracy, evaluate
from rgbd_edge.core.backend import OUTPUT_NAMES
from rgbd_edge.core.boxes import EVALUATION_THRESHOLD, select
from rgbd_edge.core.resize import frame_inputs
from rgbd_edge.datasets.dataset import Dataset
from rgbd_edge.models.network import Network

MAX_FRAMES = 500  # evenly spaced; more would take time from training and add little


@torch.no_grad()
def validate(network: Network, dataset: Dataset) -> Accuracy:
    device = next(network.parameters()).device
    found, truths = [], []
    for index in range(0, len(dataset), -(-len(dataset) // MAX_FRAMES)):
        sample = dataset[index]
        inputs, placement = frame_inputs(sample.frame, network.spec)
        outputs = network(**{name: torch.from_numpy(array).to(device) for name, array in inputs.items()})
        arrays = {name: tensor.cpu().numpy() for name, tensor in zip(OUTPUT_NAMES, outputs, strict=False)}
        found.append(select(arrays, placement, network.spec, EVALUATION_THRESHOLD))
        truths.append(sample.truth)
    return evaluate(found, truths, dataset.labels)
