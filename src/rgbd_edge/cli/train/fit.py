"""rgbd-train fit"""

import logging
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal

import typer

from rgbd_edge.cli.progress import ProgressLine
from rgbd_edge.core.errors import InputError
from rgbd_edge.core.spec import Inputs, parse_size_px
from rgbd_edge.core.system import require_torch
from rgbd_edge.datasets.formats import dataset_splits, open_dataset
from rgbd_edge.train.settings import DEFAULT_MINUTES, Adaptation, Recipe

if TYPE_CHECKING:
    from rgbd_edge.train.fit import Status

logger = logging.getLogger(__name__)
_DEFAULTS = Recipe()


def fit(
    dataset: Annotated[str, typer.Argument(help="A dataset folder, or simulated:N for N simulated scenes.")],
    output: Annotated[Path, typer.Option("--output", "-o", help="The .safetensors checkpoint to write.")],
    model: Annotated[
        str | None, typer.Option(help="compact, yolov2 or combo-hod. [default: compact]")
    ] = None,
    inputs: Annotated[Inputs | None, typer.Option(help="The sensors to use. [default: both]")] = None,
    fuse_at: Annotated[
        int | None, typer.Option(help="Where to fuse: 0-4 in compact, 0-27 in yolov2. [default: 3, 14]")
    ] = None,
    width: Annotated[
        float | None, typer.Option(help="Scales the channels; less is faster. [default: 1, or --init's]")
    ] = None,
    gray: Annotated[bool, typer.Option("--gray", help="yolov2 reads color as one gray channel.")] = False,
    fuse_activation: Annotated[
        bool, typer.Option("--fuse-activation", help="Put an activation after the fuse layer.")
    ] = False,
    depth_colors: Annotated[
        bool, typer.Option("--depth-colors", help="Read depth as three colorized channels.")
    ] = False,
    size: Annotated[
        str | None, typer.Option(metavar="WxH", help="[default: 320x256; yolov2: 416x416]")
    ] = None,
    init: Annotated[
        str | None,
        typer.Option(help="Start from a checkpoint, 'starter' or 'random'. [default: ImageNet weights]"),
    ] = None,
    darknet: Annotated[
        str | None,
        typer.Option(
            metavar="FILE", help="Darknet-19's weights, from which yolov2 trains by the paper's recipe."
        ),
    ] = None,
    depth_from: Annotated[
        str | None, typer.Option(metavar="FILE", help="A depth-only yolov2, to start the depth stream from.")
    ] = None,
    minutes: Annotated[
        float | None,
        typer.Option(min=0.01, help=f"Time budget. [default: {DEFAULT_MINUTES:g} without --steps]"),
    ] = None,
    steps: Annotated[
        int | None, typer.Option(min=1, help="Step budget; repeatable bit for bit on a CPU.")
    ] = None,
    batch_size: Annotated[int, typer.Option(min=2, help="Pictures in a step.")] = _DEFAULTS.batch_size,
    learning_rate: Annotated[float, typer.Option(min=0, help="At its peak.")] = _DEFAULTS.learning_rate,
    drop_depth: Annotated[
        float, typer.Option(min=0, max=0.8, help="The share of pictures shown without depth.")
    ] = _DEFAULTS.drop_depth,
    freeze: Annotated[
        bool, typer.Option(help="Keep compact's first two color stages as they start, which is faster.")
    ] = _DEFAULTS.freeze,
    gray_as_depth: Annotated[
        bool, typer.Option("--gray-as-depth", help="Show brightness as depth, to make a start for --init.")
    ] = False,
    adapt_from: Annotated[
        str | None, typer.Option(metavar="DATASET", help="Color images that help combo-hod to read depth.")
    ] = None,
    adaptation: Annotated[
        Adaptation | None, typer.Option(help="How --adapt-from is used. [default: mixed]")
    ] = None,
    seed: Annotated[int, typer.Option(min=0, help="Of the first weights and the augmentation.")] = 0,
    device: Annotated[Literal["auto", "cpu", "cuda"], typer.Option(help="Where to train.")] = "auto",
    resume: Annotated[bool, typer.Option("--resume", help="Go on with an interrupted run.")] = False,
    depth_units_per_meter: Annotated[float | None, typer.Option(help="1000 for millimeters.")] = None,
) -> None:
    """Train a detector on the `train` split, and validate it on `val`."""
    require_torch("Training")
    if adaptation and not adapt_from:
        raise InputError("--adaptation needs color images. Name their dataset with --adapt-from.")
    numbers = {"fuse_at": fuse_at, "width": width}
    switches = {"gray": gray, "fuse_activation": fuse_activation, "depth_colors": depth_colors}
    recipe = Recipe(
        architecture=model,
        options={name: value for name, value in numbers.items() if value is not None}
        | {name: True for name, on in switches.items() if on},
        inputs=inputs,
        size_px=parse_size_px(size) if size else None,
        init=init,
        darknet=darknet,
        depth_from=depth_from,
        steps=steps,
        minutes=minutes,
        batch_size=batch_size,
        learning_rate=learning_rate,
        drop_depth=drop_depth,
        freeze=freeze,
        seed=seed,
        gray_as_depth=gray_as_depth,
        adaptation=adaptation or _DEFAULTS.adaptation,
    )
    training = open_dataset(dataset, "train", depth_units_per_meter=depth_units_per_meter)
    color_source = None
    if adapt_from:
        color_source = open_dataset(adapt_from, "train", depth_units_per_meter=depth_units_per_meter)
    validation = None
    if "val" in dataset_splits(dataset):
        validation = open_dataset(dataset, "val", depth_units_per_meter=depth_units_per_meter)
    else:
        logger.warning("%s has no val split, so accuracy is not measured.", dataset)

    from rgbd_edge.train.paper_recipe import depth_only_path, fit_in_stages
    from rgbd_edge.train.ranks import Ranks
    from rgbd_edge.train.run_state import resume_path

    ranks = Ranks.launched()

    def show(status: "Status") -> None:
        if ranks.leads:
            line.show(_describe(status), status.progress, status.left_s, keep=status.accuracy is not None)

    with ranks.joined(device), ProgressLine(hidden=not ranks.leads) as line:
        try:
            last = fit_in_stages(
                training,
                validation,
                output,
                recipe,
                device=device,
                resume=resume,
                color_source=color_source,
                ranks=ranks,
                report=show,
            )
        except KeyboardInterrupt:
            if ranks.leads and any(resume_path(path).exists() for path in (output, depth_only_path(output))):
                logger.warning("Interrupted. Add --resume to the same command to go on.")
            raise
    if ranks.leads:
        print(f"{output}: {_describe(last)}")


def _describe(status: "Status") -> str:
    text = f"{status.elapsed_s / 60:.1f} min"
    if status.step:
        text = f"step {status.step}, {text}, loss {status.loss:.3f}"
    if status.accuracy:
        text += f", val AP {status.accuracy.ap:.3f}, AP50 {status.accuracy.ap50:.3f}"
    return text
