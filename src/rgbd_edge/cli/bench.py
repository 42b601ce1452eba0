"""rgbd-bench: speed, memory, accuracy and parity."""

import logging
from functools import partial
from pathlib import Path
from typing import Annotated, Any

from rich.console import Console
from typer import Argument, Context, Exit, Option

from rgbd_edge.bench.benchmark import DEFAULT_FRAMES, DEFAULT_RATE_HZ, DEFAULT_SECONDS, benchmark
from rgbd_edge.bench.protocols import COCO, PROTOCOLS
from rgbd_edge.bench.report.limits import MAX_AP_DROP_POINTS, MAX_SLOWDOWN_PERCENT
from rgbd_edge.bench.report.schema import Report
from rgbd_edge.bench.report.table import report_table, verdict
from rgbd_edge.cli import options
from rgbd_edge.cli.progress import ProgressLine
from rgbd_edge.cli.shell import Command, for_terminal, new_app, run_app, say_each_message_once
from rgbd_edge.core.errors import InputError, RgbdError
from rgbd_edge.runtime.backends import AUTO, BACKENDS
from rgbd_edge.sources import SIMULATED

app = new_app()
_UNLIMITED_COLUMNS = 1000
_Model, _Speed, _Accuracy, _Limit, _Output = (
    partial(Option, rich_help_panel=subject) for subject in ("Model", "Speed", "Accuracy", "Limits", "Output")
)


@app.command(cls=Command)
@options.with_source_options
def bench(
    context: Context,
    models: Annotated[
        list[str] | None, Argument(help="The .onnx or .safetensors files to compare. Default: starter.")
    ] = None,
    backend: Annotated[
        list[str] | None, _Model(metavar="A,B", help=f"Any of {AUTO} (the default), {', '.join(BACKENDS)}.")
    ] = None,
    threads: options.ThreadsOption = None,
    reference: Annotated[
        str | None,
        _Model(
            metavar="FILE", help="What each model must match: a model file, JSON lines or FILE.py:FUNCTION."
        ),
    ] = None,
    classes: Annotated[str | None, _Model(metavar="A,B", help="Report and score only these labels.")] = None,
    threshold: Annotated[
        float | None,
        _Model(help="The least score, for timing, precision and recall. Default: the model's own."),
    ] = None,
    frames: Annotated[int, _Speed(metavar="N", help="Frames of --source to time.")] = DEFAULT_FRAMES,
    seconds: Annotated[
        float, _Speed(metavar="S", help="The length of each model's sustained run; 0 skips it.")
    ] = DEFAULT_SECONDS,
    rate_hz: Annotated[
        float, _Speed("--rate", metavar="HZ", help="The rate at which the sustained run plays files.")
    ] = DEFAULT_RATE_HZ,
    data: Annotated[
        str | None, _Accuracy(metavar="DATASET", help="Labelled frames to measure AP on.")
    ] = None,
    split: Annotated[
        str | None,
        _Accuracy(help="The split of --data. Default: test, or all frames that have KITTI results."),
    ] = None,
    protocol: Annotated[str, _Accuracy(help=f"How to score: {', '.join(PROTOCOLS)}.")] = COCO,
    degradation: Annotated[
        bool,
        _Accuracy("--degradation", help="Also score with missing data, darkness, glare and misalignment."),
    ] = False,
    detections: Annotated[
        Path | None,
        _Accuracy(metavar="PATH", help="Score JSON lines, COCO results or a folder of KITTI results."),
    ] = None,
    max_latency_ms: Annotated[
        float | None,
        _Limit(
            metavar="MS", help="Fail if the time from frame to positions is over this at the 95th percentile."
        ),
    ] = None,
    min_ap: Annotated[
        float | None, _Limit(metavar="AP", help="Fail if AP, from 0 to 1, is under this.")
    ] = None,
    baseline: Annotated[
        Path | None,
        _Limit(metavar="OLD.json", help="Fail if slower or less accurate than this earlier --json report."),
    ] = None,
    max_slowdown_percent: Annotated[
        float | None,
        _Limit(
            "--max-slowdown",
            metavar="PERCENT",
            help=f"How much slower than --baseline a model may be. Default: {MAX_SLOWDOWN_PERCENT:g}.",
        ),
    ] = None,
    max_ap_drop_points: Annotated[
        float | None,
        _Limit(
            "--max-ap-drop",
            metavar="POINTS",
            help=f"How far AP may fall below --baseline, in points of 0.01. Default: {MAX_AP_DROP_POINTS:g}.",
        ),
    ] = None,
    html: Annotated[Path | None, _Output(metavar="FILE", help="Write the report as one web page.")] = None,
    json: Annotated[Path | None, _Output(metavar="FILE", help="Write every figure as JSON.")] = None,
    plot: Annotated[
        Path | None, _Output(metavar="FILE.png", help="Draw the precision-recall curves.")
    ] = None,
    board: Annotated[
        Path | None,
        _Output(
            metavar="FILE.json",
            help="Test this board on three built-in models at each precision. It takes no other option.",
        ),
    ] = None,
    source: options.SourceOption = SIMULATED,
    **source_options: Any,
) -> None:
    """Measure latency, memory, accuracy and parity. The status is 1 when parity or a limit fails."""
    if board:
        _check_board(board, context)
        return
    del context.params["board"]
    say_each_message_once()
    logging.getLogger("rgbd_edge.runtime.pipeline").setLevel(logging.WARNING)
    with ProgressLine() as line:
        report = benchmark(**context.params, on_progress=line)  # the parameters have its arguments' names
    _conclude(report)


def _check_board(path: Path, context: Context) -> None:
    from rgbd_edge.board_check import check_board

    sources = {name: context.get_parameter_source(name) for name in context.params if name != "board"}
    if given := [name for name, source in sources.items() if source and source.name == "COMMANDLINE"]:
        raise InputError(f"`board` has its own models and frames, so it takes no `{given[0]}`.")
    with ProgressLine() as line:
        report = check_board(path, line)
    print(for_terminal(f"{report}\nWrote {path}. It holds nothing private, so you can share it."))
    if not report.passed:
        raise Exit(1)


def _conclude(report: Report) -> None:
    # In a file or a pipe, no figure should be folded to fit a screen.
    console = Console() if Console().is_terminal else Console(width=_UNLIMITED_COLUMNS)
    console.print(report_table(report))
    for check in report.checks:
        print(for_terminal(f"{verdict(check.passed)}  {check.subject}: {check.finding}."))
    for text in report.summary:  # last, where a terminal leaves it in view
        console.print(f"\n{for_terminal(text)}", markup=False, emoji=False, highlight=False)
    failures = [f"{one.subject}: {one.finding}." for one in report.checks if not one.passed]
    for model in report.models:
        if model.parity and not model.parity.passed:
            failures += [
                f"{model.model} differs from {model.parity.reference}: {model.parity.explain()}",
                "Check the reference, or export again at a finer precision.",
            ]
    if failures:
        raise RgbdError("\n".join(failures))


def main() -> None:
    run_app(app)
