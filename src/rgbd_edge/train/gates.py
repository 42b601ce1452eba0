"""`fit_gates`: from two experts, and frames that neither trained on, to a gated model."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal, get_args

import numpy as np

from rgbd_edge.core.backend import OUTPUT_NAMES
from rgbd_edge.core.boxes import EVALUATION_THRESHOLD, select
from rgbd_edge.core.errors import InputError, require_choice, require_number
from rgbd_edge.core.files import StrPath
from rgbd_edge.core.model_files import STARTER_CHECKPOINT, model_path
from rgbd_edge.core.progress import OnProgress, counted
from rgbd_edge.core.resize import place
from rgbd_edge.core.system import import_sdk, require_torch
from rgbd_edge.datasets.dataset import SENSORS, Dataset, paths_of
from rgbd_edge.models.gated import DEFAULT_CANDIDATES, LEARNED_RULES, MAX_GATED_CANDIDATES, Rule
from rgbd_edge.train.data import open_split
from rgbd_edge.train.outputs import checkpoint_path, require_free, save_new

if TYPE_CHECKING:
    from rgbd_edge.models.gated.fitting import Observation
    from rgbd_edge.models.gated.network import Gated
    from rgbd_edge.train.validation import Found


DEFAULT_SAMPLES, _MOST_SAMPLES = 600, 20_000
_FEWEST_FRAMES = 20  # on fewer, a bootstrap interval is too narrow to show that the mixture is better


@dataclass(frozen=True)
class GatesResult:
    """What `fit_gates` made.

    Attributes:
        path: The checkpoint.
        labels: The classes that both experts and the dataset name, which are those that it finds.
        trusted: The sensor whose expert decides alone while its data is intact, or None if they are mixed.
        threshold: The score from which the model's detections count, unless its user gives another.
    """

    path: Path
    labels: tuple[str, ...]
    trusted: Literal["color", "depth"] | None
    threshold: float


def fit_gates(
    color_model: StrPath,
    depth_model: StrPath,
    data: StrPath | Dataset,
    output: StrPath,
    *,
    split: str = "val",
    rule: Rule = "both-gates",
    candidates: int = DEFAULT_CANDIDATES,
    samples: int = DEFAULT_SAMPLES,
    seed: int = 0,
    depth_units_per_meter: float | None = None,
    on_progress: OnProgress | None = None,
) -> GatesResult:
    """Join a color expert and a depth expert by learned gates, and write them as one checkpoint.

    Args:
        color_model: A checkpoint or FP32 .onnx file that reads color alone.
        depth_model: One that reads depth alone.
        data: A dataset's folder or name, or an opened split. Neither expert may have trained on it.
        output: The .safetensors file to write, which must not exist.
        split: Of `data`. It cannot be "train" or "test".
        rule: "both-gates", "one-gate", or one of the fixed rules "max", "and" and "sum".
        candidates: How many of each expert's best boxes are gated.
        samples: How many copies of the frames, most of them damaged, the experts run on.
        seed: Of the damage.
        depth_units_per_meter: The stored value of one meter, where the dataset does not state it.
        on_progress: Called before each sample.
    """
    require_choice("rule", rule, get_args(Rule))
    require_number("candidates", candidates, 10, MAX_GATED_CANDIDATES, whole=True)
    require_number("samples", samples, 1, _MOST_SAMPLES, whole=True)
    require_number("seed", seed, 0, whole=True)
    if split in ("train", "test"):
        raise InputError(
            f"Gates cannot be fitted on {split}: experts are too sure of the frames that they trained on, "
            "and test must stay unseen. Set `split` to val."
        )
    path = checkpoint_path(output)
    experts = [model_path(model, STARTER_CHECKPOINT) for model in (color_model, depth_model)]
    if not len(dataset := open_split(data, split, depth_units_per_meter)):
        raise InputError("The split holds no frame. Label some that the experts did not train on.")
    require_free(path, {"color_model": experts[0], "depth_model": experts[1], "data": paths_of(dataset)})
    require_torch("Fitting gates")
    import_sdk("sklearn", "Fitting gates", 'In the rgbd-edge checkout, run: pip install ".[train]"')
    from rgbd_edge.models.checkpoint import load_checkpoint
    from rgbd_edge.models.gated.fitting import (
        fit_parameters,
        join_experts,
        observe,
        read_expert,
        usual_shares,
    )
    from rgbd_edge.models.gated.gates import Trust
    from rgbd_edge.train.validation import set_threshold

    color, depth = (read_expert(*one, load_checkpoint) for one in zip(experts, SENSORS, strict=True))
    network = join_experts(color, depth, dataset, rule, int(candidates))
    observed = observe(network, dataset, samples, np.random.default_rng(seed))
    observations = list(counted(observed, "observing", on_progress, samples))
    fit_parameters(network, observations)
    clean, trusted = [one for one in observations if one.clean], None
    if rule in LEARNED_RULES:
        trusted = _sensor_to_trust(network, clean)
        network.set_trust(Trust(usual_shares(clean), trusted))
    set_threshold(network, _found(network, clean, network.gates), None)
    return GatesResult(save_new(network, path), network.spec.labels, trusted, network.spec.threshold)


def _sensor_to_trust(network: "Gated", frames: Sequence["Observation"]) -> Literal["color", "depth"] | None:
    """The better one, unless the frames show that mixing is at least as safe."""
    color = _found(network, frames, lambda maps, color, depth: [one[None] for one in color]).accuracy()
    depth = _found(network, frames, lambda maps, color, depth: [one[None] for one in depth]).accuracy()
    mixture = _found(network, frames, network.gates.mixture).accuracy()
    better, worse = (color, depth) if color.ap > depth.ap else (depth, color)
    leads = len(frames) >= _FEWEST_FRAMES and mixture.ap > better.ap
    # Where the experts cannot be told apart, the one that looks better may be the worse.
    if leads and (mixture.gain_over(better).low > 0 or better.gain_over(worse).low <= 0):
        return None
    return "color" if better is color else "depth"


def _found(network: "Gated", frames: Sequence["Observation"], outputs_of: Callable[..., Any]) -> "Found":
    """The detections that `outputs_of` makes of each frame's evidence, in input pixels like its labels."""
    from rgbd_edge.train.validation import Found

    spec, detections = network.spec, []
    placement = place(spec.size_px, spec.size_px, spec.resize)
    for frame in frames:
        outputs = zip(OUTPUT_NAMES, outputs_of(*frame.evidence), strict=False)
        detections.append(
            select({name: one.numpy() for name, one in outputs}, placement, spec, EVALUATION_THRESHOLD)
        )
    return Found(detections, [frame.truth for frame in frames], spec.labels)
