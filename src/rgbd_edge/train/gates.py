"""From two experts and frames that neither trained on to a gated model."""

import logging
from collections.abc import Callable, Iterator
from pathlib import Path

import numpy as np
import torch

from rgbd_edge.core.damage import random_damage
from rgbd_edge.core.detections import Truth
from rgbd_edge.core.errors import InputError
from rgbd_edge.core.frame import Frame
from rgbd_edge.core.model_files import STARTER_CHECKPOINT, is_checkpoint, model_path
from rgbd_edge.core.resize import Placement, at_input_scale, frame_inputs, place
from rgbd_edge.core.rules import DEFAULT_CANDIDATES, Rule
from rgbd_edge.core.system import import_sdk
from rgbd_edge.datasets.dataset import Dataset, spread
from rgbd_edge.models.checkpoint import load_checkpoint
from rgbd_edge.models.experts import ExpertSpec
from rgbd_edge.models.gated import Evidence, Gated, GatedOptions
from rgbd_edge.runtime.backends.onnx_runtime import OnnxRuntimeBackend
from rgbd_edge.train.gate_fitting import Observation, fit_parameters

_log = logging.getLogger(__name__)


def fit_gates(
    color: str | Path,
    depth: str | Path,
    dataset: Dataset,
    *,
    rule: Rule = "both-gates",
    candidates: int = DEFAULT_CANDIDATES,
    samples: int = 600,
    seed: int = 0,
    progress: Callable[[str, int, int], None] | None = None,
) -> Gated:
    """`samples` is how many copies of the dataset's frames, most of them damaged, the experts run on."""
    import_sdk("sklearn", "Fitting gates", 'In the rgbd-edge checkout, run: pip install ".[train]"')
    if not len(dataset):
        raise InputError("The split holds no frame. Label some that the experts did not train on.")
    (color_spec, color_weights), (depth_spec, depth_weights) = _read(color, "color"), _read(depth, "depth")
    known = color_spec.spec.labels, depth_spec.spec.labels
    labels = tuple(name for name in dataset.labels if all(name in names for names in known))
    if not labels:
        color_names, depth_names, names = (", ".join(one[:10]) for one in (*known, dataset.labels))
        raise InputError(
            f"No class is shared by the color expert ({color_names}), the depth expert ({depth_names}) and "
            f"the dataset ({names}). Classes are matched by name: rename them, or train on this dataset."
        )
    if left_out := {*known[0], *known[1], *dataset.labels} - {*labels}:
        _log.warning(
            "The model will find only %s: an expert or the dataset lacks the %d other classes.",
            ", ".join(labels),
            len(left_out),
        )
    options = GatedOptions(color_spec, depth_spec, dataset[0].frame.size_px, rule, candidates)
    network = Gated(options.spec(labels)).eval()
    network.color.network.load_state_dict(color_weights)
    network.depth.network.load_state_dict(depth_weights)
    observations: list[Observation] = []
    for observation in _observe(network, dataset, samples, np.random.default_rng(seed)):
        if progress:
            progress("observing", len(observations), samples)
        observations.append(observation)
    fit_parameters(network, observations)
    return network


@torch.no_grad()
def evidence_of(network: Gated, frame: Frame) -> tuple[Evidence, Placement]:
    inputs, placement = frame_inputs(frame, network.spec)
    return network.evidence(*map(torch.from_numpy, inputs.values())), placement


def _read(model: str | Path, sensor: str) -> tuple[ExpertSpec, dict[str, torch.Tensor]]:
    path = model_path(model, STARTER_CHECKPOINT)
    if is_checkpoint(path):
        network = load_checkpoint(path)
        spec, length, weights = network.spec, 0, network.state_dict()
    else:
        spec, file = OnnxRuntimeBackend(path).spec, torch.from_numpy(np.fromfile(path, np.uint8))
        length, weights = len(file), {"file": file}
    if spec.inputs != sensor:
        raise InputError(
            f"The {sensor} expert must read {sensor} alone, and {model} reads {spec.inputs}. Give the color "
            f"expert first, then the depth expert. To train one, use rgbd-train fit --inputs {sensor}."
        )
    if spec.precision != "fp32":
        raise InputError(f"{path} is {spec.precision}. Give its checkpoint or its FP32 export.")
    return ExpertSpec(spec.replace(fp32_nodes=()), length), weights


def _observe(
    network: Gated, dataset: Dataset, samples: int, rng: np.random.Generator
) -> Iterator[Observation]:
    """Each frame once as it is, then its damaged copies."""
    spec = network.spec
    class_ids = np.array([spec.labels.index(name) if name in spec.labels else -1 for name in dataset.labels])
    indices = spread(len(dataset), max(1, samples // 4))
    for index in indices:
        labelled = dataset[index]
        placement, truth = place(labelled.frame.size_px, spec.size_px, spec.resize), labelled.truth
        kept = class_ids[truth.class_ids] >= 0
        boxes = placement.to_input(truth.boxes[kept]).astype(np.float32)
        truth = Truth(boxes, class_ids[truth.class_ids[kept]], truth.ignored[kept])
        small = at_input_scale(labelled.frame, spec)
        for copy in range(max(1, samples // len(indices))):
            frame = random_damage(rng).apply(small, rng) if copy else small
            yield Observation(evidence_of(network, frame)[0], truth, clean=not copy)
