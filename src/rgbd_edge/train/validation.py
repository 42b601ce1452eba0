"""How well a network does on labelled frames, and the threshold that suits it."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch

from rgbd_edge.bench.accuracy import Accuracy, evaluate
from rgbd_edge.bench.matching import match
from rgbd_edge.core.backend import OUTPUT_NAMES
from rgbd_edge.core.boxes import EVALUATION_THRESHOLD, select
from rgbd_edge.core.detections import Detections, Truth
from rgbd_edge.core.resize import frame_inputs
from rgbd_edge.core.spec import DEFAULT_THRESHOLD
from rgbd_edge.datasets.dataset import Dataset
from rgbd_edge.models.network import Network
from rgbd_edge.train.data import Joined

MAX_FRAMES = 500  # evenly spaced; more would take time from training and add little
_THRESHOLDS = np.arange(5, 96) / 100
_NEARLY_BEST = 0.98
_LEAST_F_SCORE = 0.1


class Found(NamedTuple):
    """Each frame's detections and labels."""

    detections: Sequence[Detections]
    truths: Sequence[Truth]
    labels: Sequence[str]

    def accuracy(self) -> Accuracy:
        return evaluate(*self)

    def best_threshold(self) -> float | None:
        """By the F-score at IoU 0.5. None if no threshold gives detections that are of any use."""
        matches = match(*self, np.array([0.5]))
        counted = ~matches.ignored[0]
        claimed = np.searchsorted(-matches.scores[counted], -_THRESHOLDS, side="right")
        right = np.append(0, matches.hits[0, counted].cumsum())[claimed]
        f_scores = 2 * right / np.maximum(claimed + len(matches.objects), 1)
        if f_scores.max() < _LEAST_F_SCORE:
            return None
        # On few frames the very peak is luck, and may lie at the edge of a cliff.
        good = _THRESHOLDS[f_scores >= _NEARLY_BEST * f_scores.max()]
        return float(good[len(good) // 2])


def set_threshold(network: Network, found: Found, stated: float | None) -> bool:
    """Store `stated` in the spec, or else the best. Returns whether the network finds anything."""
    best = found.best_threshold()
    threshold = (best or DEFAULT_THRESHOLD) if stated is None else float(stated)
    network.spec = network.spec.replace(threshold=threshold)
    return best is not None


def validate(network: Network, dataset: Dataset) -> Accuracy:
    return detect(network, dataset).accuracy()


@torch.no_grad()
def detect(network: Network, dataset: Dataset, max_frames: int = MAX_FRAMES) -> Found:
    """Through the resizing and selection that a robot uses."""
    device = next(network.parameters()).device
    detections, truths = [], []
    for index in range(0, len(dataset), -(-len(dataset) // max_frames)):
        sample = dataset[index]
        inputs, placement = frame_inputs(sample.frame, network.spec)
        outputs = network(**{name: torch.from_numpy(array).to(device) for name, array in inputs.items()})
        arrays = {name: tensor.cpu().numpy() for name, tensor in zip(OUTPUT_NAMES, outputs, strict=False)}
        found = select(arrays, placement, network.spec, EVALUATION_THRESHOLD)
        if isinstance(dataset, Joined):  # a box of a class that this frame's set lacks may well be right
            found = found[np.isin(network.spec.labels, dataset.labels_at(index))[found.class_ids]]
        detections.append(found)
        truths.append(sample.truth)
    return Found(detections, truths, dataset.labels)
