"""`fit`: the one way to train a detector."""

import logging
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from typing import Any, get_args

from rgbd_edge.core.errors import InputError, require_choice, require_number
from rgbd_edge.core.files import Paths, StrPath
from rgbd_edge.core.progress import OnProgress
from rgbd_edge.core.spec import Inputs
from rgbd_edge.core.system import require_torch
from rgbd_edge.datasets.dataset import Dataset, paths_of, require_sensors
from rgbd_edge.train.data import GrayAsDepth, as_list, joined, open_split, open_validation
from rgbd_edge.train.outputs import checkpoint_path, require_free, resume_path
from rgbd_edge.train.ranks import Device, Ranks, pick_device
from rgbd_edge.train.recipe import DEFAULTS, FitResult, Recipe

_logger = logging.getLogger(__name__)


def fit(
    dataset: StrPath | Dataset | Sequence[StrPath | Dataset],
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
    mirror: bool | None = None,
    gray_as_depth: bool = False,
    threshold: float | None = None,
    seed: int = 0,
    device: Device = "auto",
    mixed_precision: bool = True,
    resume: bool = False,
    depth_units_per_meter: float | None = None,
    on_progress: OnProgress | None = None,
    **model_options: Any,
) -> FitResult:
    """Train a detector, and write its checkpoint. Under torchrun, every rank makes the same call.

    Args:
        dataset: A dataset's folder or name, whose `train` split is used, or an opened split. A list of
            them trains on all, with their classes joined by name.
        output: The .safetensors file to write, which must not exist. The run's state and its
            TensorBoard log are kept beside it.
        validation: The frames on which accuracy is measured. By default, the `val` split of `dataset`.
        model: "compact", "yolov2" or "combo-hod". By default that of `init`, or else "compact".
        inputs: The sensors to use: "both", "color" or "depth".
        size_px: The input's width and height.
        init: A checkpoint to start from, "starter" or "random". By default, ImageNet's weights. Or the
            FP32 .onnx file that `export_model` made of a color detector, which then gains a depth stream.
        minutes: The time budget. It is 15 if `steps` is not given either.
        steps: The step budget. On a CPU, such a run is repeatable bit for bit.
        batch_size: The pictures in a step, over all ranks.
        learning_rate: At its peak.
        drop_depth: The share of pictures that a model for both sensors is shown without depth.
        freeze: Keep the first color stages as they start, where those are pretrained.
        mirror: Show mirrored pictures too. By default yes, unless a class is named left or right.
        gray_as_depth: Show brightness as depth, to make a start for `init`.
        threshold: The one to store in the model. By default, the best on the validation frames.
        seed: Of the first weights and the augmentation.
        device: "auto", "cpu" or "cuda".
        mixed_precision: Run the convolutions in bfloat16, on a GPU that has it.
        resume: Go on with the interrupted run that had the same arguments.
        depth_units_per_meter: The stored value of one meter, where the dataset does not state it.
        on_progress: Called after each step.
        **model_options: `fuse_at`, `width`, `fuse_activation` and `depth_colors` for compact and yolov2;
            `gray`, `darknet` and `depth_from` for yolov2; `adapt_from` and `adaptation` for combo-hod;
            `fuse_at` and `depth_colors` for an imported detector.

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
        mirror=mirror,
        mixed_precision=mixed_precision,
    )
    path, ranks = checkpoint_path(output), Ranks.launched()
    require_choice("device", device, get_args(Device))
    require_number("threshold", threshold, 0, 1)
    ranks.require_batch_size(recipe.batch_size)
    require_torch("Training")
    from rgbd_edge.train.run import train
    from rgbd_edge.train.start import init_path, requested

    datasets, units = as_list(dataset), depth_units_per_meter
    trained = [open_split(one, "train", units) for one in datasets]
    validated = open_validation(datasets, validation, units)
    read: dict[str, Paths] = {"dataset": [file for one in trained + validated for file in paths_of(one)]}
    training, validation = (
        _joined(trained, gray_as_depth),
        _joined(validated, gray_as_depth) if validated else None,
    )
    architecture, spec = requested(recipe, training.labels)
    read |= {name: value for name, value in recipe.options.items() if isinstance(value, str)}
    for name in recipe.options.keys() & architecture.dataset_options:
        recipe.options[name] = open_split(recipe.options[name], "train", units)
    ranks.join(device)
    ranks.from_leader(lambda: require_free(path, read | {"init": init_path(recipe)}, resume))
    if ranks.leads:
        place = f"{pick_device(device)}" + (f", with {ranks.count} ranks" if ranks.count > 1 else "")
        _logger.info("Training %s on %d frames, on %s.", spec.architecture, len(training), place)
        if validation is None:
            _logger.warning("There is no val split, so accuracy is not measured.")
    run = partial(train, training, validation, device=device, ranks=ranks, on_progress=on_progress)
    stage = architecture.first_stage(recipe.inputs, recipe.options)
    first = path.with_stem(f"{path.stem}.{stage.inputs}-only") if stage else path
    try:
        if stage:
            resume = _first_stage(run, recipe.replace(inputs=stage.inputs), first, path, resume, ranks)
            recipe.options[stage.option] = str(first)
        result = run(path, recipe, resume=resume, threshold=threshold)
    except (KeyboardInterrupt, OSError):
        if ranks.leads and any(resume_path(one).exists() for one in (path, first)):
            _logger.warning(
                "The run is unfinished. To go on from its saved state, repeat this with `resume`."
            )
        raise
    for warning in result.warnings if ranks.leads else ():
        _logger.warning(warning)
    return result


def _joined(splits: list[Dataset], gray_as_depth: bool) -> Dataset:
    if not gray_as_depth:
        return joined(splits)
    for split in splits:
        require_sensors(split, "train or val", "color")
    return joined([GrayAsDepth(split) for split in splits])


def _first_stage(
    run: Callable[..., FitResult], recipe: Recipe, first: Path, final: Path, resume: bool, ranks: Ranks
) -> bool:
    """Train `first` with the whole budget, unless that is done. Returns whether the final run resumes."""
    final_began, first_saved = ranks.from_leader(lambda: (resume_path(final).exists(), first.exists()))
    if first_saved and not resume:
        raise InputError(
            f"{first} holds the first stage of an earlier run. Go on from it with `resume`, "
            "give `output` another name, or delete it."
        )
    if not (final_began or first_saved):
        ranks.from_leader(lambda: require_free(first, {}, resume))
        if ranks.leads:
            _logger.info("First the %s-only network, into %s.", recipe.inputs, first)
        run(first, recipe, resume=resume)
    return final_began
