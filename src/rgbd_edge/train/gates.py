"""`fit_gates`: from two experts, and frames that neither trained on, to a gated model."""

from dataclasses import dataclass
from pathlib import Path
from typing import get_args

import numpy as np

from rgbd_edge.core.errors import InputError, require_choice, require_number
from rgbd_edge.core.files import StrPath
from rgbd_edge.core.model_files import STARTER_CHECKPOINT, model_path
from rgbd_edge.core.progress import OnProgress, counted
from rgbd_edge.core.system import import_sdk, require_torch
from rgbd_edge.datasets.dataset import SENSORS, Dataset
from rgbd_edge.models.gated import DEFAULT_CANDIDATES, MAX_GATED_CANDIDATES, Rule
from rgbd_edge.train.data import open_split
from rgbd_edge.train.recipe import checkpoint_path

DEFAULT_SAMPLES, _MOST_SAMPLES = 600, 20_000


@dataclass(frozen=True)
class GatesResult:
    """What `fit_gates` made.

    Attributes:
        path: The checkpoint.
        labels: The classes that both experts and the dataset name, which are those that it finds.
    """

    path: Path
    labels: tuple[str, ...]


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
        output: The .safetensors file to write.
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
    if path.resolve() in [expert.resolve() for expert in experts]:
        raise InputError(f"{path} is one of the experts. Write to another file.")
    if not len(dataset := open_split(data, split, depth_units_per_meter)):
        raise InputError("The split holds no frame. Label some that the experts did not train on.")
    require_torch("Fitting gates")
    import_sdk("sklearn", "Fitting gates", 'In the rgbd-edge checkout, run: pip install ".[train]"')
    from rgbd_edge.models.checkpoint import load_checkpoint, save_checkpoint
    from rgbd_edge.models.gated.fitting import fit_parameters, join_experts, observe, read_expert

    color, depth = (read_expert(*one, load_checkpoint) for one in zip(experts, SENSORS, strict=True))
    network = join_experts(color, depth, dataset, rule, int(candidates))
    observations = observe(network, dataset, samples, np.random.default_rng(seed))
    fit_parameters(network, list(counted(observations, "observing", on_progress, samples)))
    save_checkpoint(network, path)
    return GatesResult(path, network.spec.labels)
