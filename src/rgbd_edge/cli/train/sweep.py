"""rgbd-train sweep"""

import logging
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal

import typer
from rich import box
from rich.console import Console
from rich.table import Table

from rgbd_edge.cli.progress import ProgressLine
from rgbd_edge.core.errors import InputError
from rgbd_edge.core.spec import parse_size_px
from rgbd_edge.core.system import require_torch
from rgbd_edge.datasets.formats import open_dataset
from rgbd_edge.train.settings import Recipe

if TYPE_CHECKING:
    from rgbd_edge.train.fit import Status
    from rgbd_edge.train.sweep.report import Report
    from rgbd_edge.train.sweep.verdict import Score

logger = logging.getLogger(__name__)
_DEFAULTS = Recipe()


def sweep(
    dataset: Annotated[str, typer.Argument(help="A dataset folder, or simulated:N for N simulated scenes.")],
    output: Annotated[Path, typer.Option("--output", "-o", help="The folder for runs, JSON and plot.")],
    model: Annotated[Literal["compact", "yolov2"], typer.Option(help="The architecture.")] = "compact",
    levels: Annotated[
        str | None, typer.Option(metavar="0,8,14", help="Where to fuse. [default: all]")
    ] = None,
    seeds: Annotated[int, typer.Option(min=1, max=100, help="Runs of each level and baseline.")] = 3,
    steps: Annotated[int, typer.Option(min=1, help="Of each run.")] = 1000,
    stream_steps: Annotated[
        int,
        typer.Option(min=0, help="yolov2: train each sensor alone first, and start every run from those."),
    ] = 0,
    variants: Annotated[str, typer.Option(help="Any of plain,fuse-activation,depth-colors.")] = "plain",
    size: Annotated[
        str | None, typer.Option(metavar="WxH", help="[default: 320x256; yolov2: 416x416]")
    ] = None,
    width: Annotated[float | None, typer.Option(help="Scales the channels, as in fit. [default: 1]")] = None,
    init: Annotated[str | None, typer.Option(help="What every run starts from, as in fit.")] = None,
    batch_size: Annotated[int, typer.Option(min=2, help="Pictures in a step.")] = _DEFAULTS.batch_size,
    learning_rate: Annotated[float, typer.Option(min=0, help="At its peak.")] = _DEFAULTS.learning_rate,
    drop_depth: Annotated[
        float, typer.Option(min=0, max=0.8, help="The share of pictures shown without depth.")
    ] = _DEFAULTS.drop_depth,
    report: Annotated[bool, typer.Option("--report", help="Report the finished runs; train none.")] = False,
    device: Annotated[Literal["auto", "cpu", "cuda"], typer.Option(help="Where to train.")] = "auto",
    depth_units_per_meter: Annotated[float | None, typer.Option(help="1000 for millimeters.")] = None,
) -> None:
    """Compare fusion levels and both baselines on `val`."""
    require_torch("A sweep")
    from rgbd_edge.train.sweep.folder import VARIANTS, SweepFolder, write_json

    chosen_levels = None if levels is None else _parse_levels(levels)
    chosen_variants = [variant.strip() for variant in variants.split(",")]
    if unknown := [variant for variant in chosen_variants if variant not in VARIANTS]:
        raise InputError(f"There is no variant {unknown[0]!r}. Choose from: {', '.join(VARIANTS)}.")
    recipe = Recipe(
        architecture=model,
        options={} if width is None else {"width": width},
        size_px=parse_size_px(size) if size else None,
        init=init,
        steps=steps,
        batch_size=batch_size,
        learning_rate=learning_rate,
        drop_depth=drop_depth,
    )
    validation = open_dataset(dataset, "val", depth_units_per_meter=depth_units_per_meter)
    folder = SweepFolder(output)

    from rgbd_edge.train.ranks import Ranks
    from rgbd_edge.train.sweep.plot import save_plot
    from rgbd_edge.train.sweep.report import build_report
    from rgbd_edge.train.sweep.runner import run_sweep

    def show(title: str, status: "Status") -> None:
        line.show(f"{title}: loss {status.loss:.3f}", status.progress, status.left_s)

    ranks = Ranks.launched()
    if not report:
        training = open_dataset(dataset, "train", depth_units_per_meter=depth_units_per_meter)
        logging.getLogger("rgbd_edge.train.fit").setLevel(logging.WARNING)
        with ProgressLine(hidden=ranks.count > 1) as line:
            try:
                run_sweep(
                    training,
                    validation,
                    folder,
                    recipe,
                    chosen_levels,
                    chosen_variants,
                    seeds,
                    stream_steps=stream_steps,
                    device=device,
                    ranks=ranks,
                    report=show,
                )
            except KeyboardInterrupt:
                logger.warning("Interrupted. Repeat the command to go on, or add --report.")
                raise
    if ranks.leads:
        result = build_report(folder, validation[0].frame, device)
        write_json(folder.report_path, result)
        save_plot(result, folder.plot_path)
        _print(result)
        logger.info("Wrote %s and %s.", folder.report_path, folder.plot_path)


def _parse_levels(text: str) -> list[int]:
    parts = [part.strip() for part in text.split(",")]
    if not all(part.isdecimal() and len(part) < 10 for part in parts):
        raise InputError(f"--levels {text!r} is not a list of levels. Write it as in 0,8,14.")
    return [int(part) for part in parts]


def _print(report: "Report") -> None:
    table = Table("", "seeds", "AP", "AP50", "latency, ms", box=box.SIMPLE_HEAD)
    for row in report.rows:
        scores = _spread(row.ap), _spread(row.ap50)
        table.add_row(row.candidate.name, str(len(row.ap.by_seed)), *scores, f"{row.latency_ms:.2f}")
    Console().print(table)
    print(f"AP: mean ± standard deviation over seeds, on {report.scored_frames} val frames.")
    print(f"Latency: {report.latency_method}.\n\n{report.verdict.text}")


def _spread(score: "Score") -> str:
    return f"{score.mean:.3f}" + ("" if score.deviation is None else f" ± {score.deviation:.3f}")
