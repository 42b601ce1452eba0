"""rgbd-train"""

import logging
import time
from datetime import timedelta
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal

import typer
from rich.console import Console
from rich.progress import BarColumn, Progress, TaskProgressColumn, TextColumn

from rgbd_edge.cli.shell import new_app, run_app
from rgbd_edge.core.extras import require_torch
from rgbd_edge.core.spec import Inputs, parse_size_px
from rgbd_edge.datasets.formats import dataset_splits, open_dataset
from rgbd_edge.train.settings import DEFAULT_MINUTES, Recipe

if TYPE_CHECKING:
    from rgbd_edge.train.fit import Status

logger = logging.getLogger(__name__)
app = new_app()
_DEFAULTS = Recipe()
_LOG_EVERY_S = 60.0


@app.callback()
def train() -> None:
    """Train RGB-D detectors."""


@app.command()
def fit(
    dataset: Annotated[str, typer.Argument(help="A dataset folder, or simulated:N for N simulated scenes.")],
    output: Annotated[Path, typer.Option("--output", "-o", help="The .safetensors checkpoint to write.")],
    model: Annotated[str | None, typer.Option(help="The architecture. [default: compact]")] = None,
    inputs: Annotated[Inputs | None, typer.Option(help="The sensors to use. [default: both]")] = None,
    fuse_at: Annotated[
        int | None, typer.Option(help="The stage after which to fuse, 0-4. [default: 3]")
    ] = None,
    size: Annotated[str | None, typer.Option(metavar="WxH", help="Input size. [default: 320x256]")] = None,
    init: Annotated[
        str | None,
        typer.Option(help="Start from a checkpoint, 'starter' or 'random'. [default: ImageNet weights]"),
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
    seed: Annotated[int, typer.Option(min=0, help="Of the first weights and the augmentation.")] = 0,
    device: Annotated[Literal["auto", "cpu", "cuda"], typer.Option(help="Where to train.")] = "auto",
    resume: Annotated[bool, typer.Option("--resume", help="Go on with an interrupted run.")] = False,
    depth_units_per_meter: Annotated[float | None, typer.Option(help="1000 for millimeters.")] = None,
) -> None:
    """Train a detector on the `train` split, and validate it on `val`."""
    require_torch("Training")
    recipe = Recipe(
        architecture=model,
        options={} if fuse_at is None else {"fuse_at": fuse_at},
        inputs=inputs,
        size_px=parse_size_px(size) if size else None,
        init=init,
        steps=steps,
        minutes=minutes,
        batch_size=batch_size,
        learning_rate=learning_rate,
        drop_depth=drop_depth,
        seed=seed,
    )
    training = open_dataset(dataset, "train", depth_units_per_meter=depth_units_per_meter)
    validation = None
    if "val" in dataset_splits(dataset):
        validation = open_dataset(dataset, "val", depth_units_per_meter=depth_units_per_meter)
    else:
        logger.warning("%s has no val split, so accuracy is not measured.", dataset)

    from rgbd_edge.train import fit as run

    with _ProgressLine() as line:
        try:
            last = run.fit(
                training, validation, output, recipe, device=device, resume=resume, report=line.show
            )
        except KeyboardInterrupt:
            if run.resume_path(output).exists():
                logger.warning("Interrupted. Add --resume to the same command to go on.")
            raise
    print(f"{output}: {_describe(last)}")


class _ProgressLine(Progress):
    """A bar on a terminal, and a line now and then in a log."""

    def __init__(self) -> None:
        console = Console(stderr=True)
        columns = BarColumn(), TaskProgressColumn(), TextColumn("{task.description}")
        super().__init__(*columns, console=console, transient=True, disable=not console.is_terminal)
        self._task = self.add_task("starting", total=1.0)
        self._logged_s = time.monotonic()

    def show(self, status: "Status") -> None:
        text = f"{_describe(status)}, {timedelta(seconds=round(status.left_s))} left"
        self.update(self._task, completed=status.progress, description=text)
        if status.accuracy or (self.disable and time.monotonic() - self._logged_s > _LOG_EVERY_S):
            self._logged_s = time.monotonic()
            self.console.print(text, highlight=False, soft_wrap=True)


def _describe(status: "Status") -> str:
    text = f"step {status.step}, {status.elapsed_s / 60:.1f} min, loss {status.loss:.3f}"
    if status.accuracy:
        text += f", val AP {status.accuracy.ap:.3f}, AP50 {status.accuracy.ap50:.3f}"
    return text


def main() -> None:
    run_app(app)
