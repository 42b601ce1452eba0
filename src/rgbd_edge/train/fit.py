"""`fit`: the one way to train a detector."""

import logging
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any, get_args

from rgbd_edge.core.errors import require_choice
from rgbd_edge.core.files import StrPath
from rgbd_edge.core.progress import OnProgress
from rgbd_edge.core.spec import Inputs
from rgbd_edge.core.system import require_torch
from rgbd_edge.datasets.dataset import Dataset
from rgbd_edge.train.data import open_split, open_validation
from rgbd_edge.train.ranks import Device, Ranks, pick_device
from rgbd_edge.train.recipe import DEFAULTS, FitResult, Recipe, checkpoint_path, resume_path

_logger = logging.getLogger(__name__)


def fit(
    dataset: StrPath | Dataset,
    output: StrPath,
    *,
    validation: StrPath | Dataset | None = None,
    model: str | None = None,
    inputs: Inputs | None = None,
    size_px: tuple[int, int] | None = None,
    init: StrPath | None = None,
    minutes: float | None = None,
    steps: int | None = None,
    batch_size: int = DEFAULTS.batch_size,
    learning_rate: float = DEFAULTS.learning_rate,
    drop_depth: float = DEFAULTS.drop_depth,
    freeze: bool = True,
    gray_as_depth: bool = False,
    seed: int = 0,
    device: Device = "auto",
    resume: bool = False,
    depth_units_per_meter: float | None = None,
    on_progress: OnProgress | None = None,
    **model_options: Any,
) -> FitResult:
    """Train a detector, and write its checkpoint. Under torchrun, every rank makes the same call.

    Args:
        dataset: A dataset's folder or name, whose `train` split is used, or an opened split.
        output: The .safetensors file to write. Until the end, the run's state is kept beside it.
        validation: The frames on which accuracy is measured. By default, the `val` split of `dataset`.
        model: "compact", "yolov2" or "combo-hod". By default that of `init`, or else "compact".
        inputs: The sensors to use: "both", "color" or "depth".
        size_px: The input's width and height.
        init: A checkpoint to start from, "starter" or "random". By default, ImageNet's weights.
        minutes: The time budget. It is 15 if `steps` is not given either.
        steps: The step budget. On a CPU, such a run is repeatable bit for bit.
        batch_size: The pictures in a step, over all ranks.
        learning_rate: At its peak.
        drop_depth: The share of pictures that a model for both sensors is shown without depth.
        freeze: Keep the first color stages as they start, where those are pretrained.
        gray_as_depth: Show brightness as depth, to make a start for `init`.
        seed: Of the first weights and the augmentation.
        device: "auto", "cpu" or "cuda".
        resume: Go on with the interrupted run that had the same arguments.
        depth_units_per_meter: The stored value of one meter, where the dataset does not state it.
        on_progress: Called after each step.
        **model_options: `fuse_at`, `width`, `fuse_activation` and `depth_colors` for compact and yolov2;
            `gray`, `darknet` and `depth_from` for yolov2; `adapt_from` and `adaptation` for combo-hod.

    Raises:
        InputError: An argument or the data cannot be used, or training diverged.
    """
    recipe = Recipe.checked(
        model_options,
        architecture=model,
        inputs=inputs,
        size_px=size_px,
        init=init,
        minutes=minutes,
        steps=steps,
        batch_size=batch_size,
        learning_rate=learning_rate,
        drop_depth=drop_depth,
        freeze=freeze,
        gray_as_depth=gray_as_depth,
        seed=seed,
    )
    path, ranks = checkpoint_path(output), Ranks.launched()
    require_choice("device", device, get_args(Device))
    ranks.require_batch_size(recipe.batch_size)
    require_torch("Training")
    from rgbd_edge.train.run import train
    from rgbd_edge.train.start import requested

    training = open_split(dataset, "train", depth_units_per_meter)
    validation = open_validation(dataset, validation, depth_units_per_meter)
    architecture, spec = requested(recipe, training.labels)
    for name in recipe.options.keys() & architecture.dataset_options:
        recipe.options[name] = open_split(recipe.options[name], "train", depth_units_per_meter)
    ranks.join(device)
    if ranks.leads:
        place = f"{pick_device(device)}" + (f", with {ranks.count} ranks" if ranks.count > 1 else "")
        _logger.info("Training %s on %d frames, on %s.", spec.architecture, len(training), place)
        if validation is None:
            _logger.warning("There is no val split, so accuracy is not measured.")
    run = partial(train, training, validation, device=device, ranks=ranks, on_progress=on_progress)
    stage = architecture.first_stage(recipe.inputs, recipe.options)
    first = path.with_name(f"{path.stem}.{stage.inputs}-only{path.suffix}") if stage else path
    try:
        if stage:
            resume = _first_stage(run, recipe.replace(inputs=stage.inputs), first, path, resume, ranks)
            recipe.options[stage.option] = str(first)
        return run(path, recipe, resume=resume)
    except KeyboardInterrupt:
        if ranks.leads and any(resume_path(one).exists() for one in (path, first)):
            _logger.warning("Interrupted. To go on, repeat this with `resume`.")
        raise


def _first_stage(
    run: Callable[..., FitResult], recipe: Recipe, first: Path, final: Path, resume: bool, ranks: Ranks
) -> bool:
    """Train `first` with the whole budget, unless that is done. Returns whether the final run resumes."""
    final_began, first_open, first_saved = ranks.from_leader(
        lambda: [path.exists() for path in (resume_path(final), resume_path(first), first)]
    )
    if final_began:
        return resume
    if first_open or not (resume and first_saved):
        if ranks.leads:
            _logger.info("First the %s-only network, into %s.", recipe.inputs, first)
        run(first, recipe, resume=resume)
    return False
