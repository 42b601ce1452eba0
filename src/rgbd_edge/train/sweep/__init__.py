"""`sweep`: finding the fusion level by training at each, as Ophoff et al. (2019) do."""

import logging
from collections.abc import Sequence
from pathlib import Path
from typing import Any, get_args

from rgbd_edge.core.errors import InputError, require_choice, require_number
from rgbd_edge.core.files import StrPath, check_outputs
from rgbd_edge.core.progress import OnProgress
from rgbd_edge.core.system import require_torch
from rgbd_edge.datasets.dataset import Dataset, paths_of
from rgbd_edge.train.data import open_split, open_validation
from rgbd_edge.train.ranks import Device, Ranks
from rgbd_edge.train.recipe import Recipe
from rgbd_edge.train.sweep.folder import PLAIN, VARIANTS, SweepFolder, write_json
from rgbd_edge.train.sweep.report import SweepReport, save_plot

_logger = logging.getLogger(__name__)
_SETTINGS = ("size_px", "width", "init", "batch_size", "learning_rate", "drop_depth")


def sweep(
    dataset: StrPath | Dataset,
    output: StrPath,
    *,
    validation: StrPath | Dataset | None = None,
    model: str | None = None,
    levels: Sequence[int] | None = None,
    variants: Sequence[str] = (PLAIN,),
    seeds: int = 3,
    steps: int = 1000,
    stream_steps: int = 0,
    report: bool = False,
    device: Device = "auto",
    depth_units_per_meter: float | None = None,
    on_progress: OnProgress | None = None,
    **settings: Any,
) -> SweepReport | None:
    """Train a model at each fusion level and one for each sensor alone, and compare them on `val`.

    The same call goes on where an earlier one stopped. Under torchrun, the ranks share out the runs.

    Args:
        dataset: A dataset's folder or name, whose `train` split is used, or an opened split.
        output: The folder for the runs, sweep.json and sweep.png.
        validation: The frames on which runs are scored. By default, the `val` split of `dataset`.
        model: "compact" or "yolov2". By default that of `init`, such as an imported one, or else "compact".
        levels: Where to fuse. By default, at every level.
        variants: Any of "plain", "fuse-activation" and "depth-colors". Each is tried at every level.
        seeds: How many runs each model gets.
        steps: Of each run.
        stream_steps: For yolov2: train each sensor alone for so many steps, and start every run from those.
        report: Report the finished runs, and train none.
        device: "auto", "cpu" or "cuda".
        depth_units_per_meter: The stored value of one meter, where the dataset does not state it.
        on_progress: Called after each step of each run.
        **settings: `size_px`, `width`, `init`, `batch_size`, `learning_rate` and `drop_depth`, as in `fit`.
            `drop_depth` is 0 here, since it would be a handicap for the fused runs alone.

    Returns:
        The report. Under torchrun, ranks other than the first get None.
    """
    for name in settings:
        require_choice("settings", name, _SETTINGS)
    folder, ranks = SweepFolder(Path(output).expanduser()), Ranks.launched()
    folder.require_own()
    settings = folder.equal_treatment() | {name: one for name, one in settings.items() if one is not None}
    width = settings.pop("width", None)
    recipe = Recipe.checked({"width": width}, architecture=model, steps=steps, **settings)
    variants = [variants] if isinstance(variants, str) else list(variants) or [PLAIN]
    for variant in variants:
        require_choice("variants", variant, VARIANTS)
    for level in (levels := [] if levels is None else list(levels)):
        require_number("levels", level, 0, whole=True)
    require_number("seeds", seeds, 1, 100, whole=True)
    require_number("stream_steps", stream_steps, 0, whole=True)
    require_choice("device", device, get_args(Device))
    require_torch("A sweep")
    from rgbd_edge.train.start import init_path, licence_notice, requested
    from rgbd_edge.train.sweep.runner import build_report, run_sweep

    training = open_split(dataset, "train", depth_units_per_meter)
    if not (splits := open_validation([dataset], validation, depth_units_per_meter)):
        raise InputError("A sweep scores its runs on a val split, and there is none. Set some frames apart.")
    (validation,) = splits
    _, spec = requested(recipe, training.labels)
    recipe = recipe.replace(architecture=spec.architecture)
    check_outputs(
        {"output": folder.path},
        {"dataset": paths_of(training) + paths_of(validation), "init": init_path(recipe)},
    )
    try:
        if not report:
            plan = list(map(int, levels)), variants, int(seeds), int(stream_steps)
            run_sweep(training, validation, folder, recipe, *plan, device, ranks, on_progress)
    except (KeyboardInterrupt, OSError):
        _logger.warning("The sweep is unfinished. Repeat this to go on, or add `report`.")
        raise
    if not ranks.leads:
        return None
    result = build_report(folder, validation[0].frame, device)
    write_json(folder.report_path, result)
    save_plot(result, folder.plot_path)
    _logger.info("Wrote %s and %s.", folder.report_path, folder.plot_path)
    if notice := licence_notice(spec):
        _logger.info(notice)
    return result
