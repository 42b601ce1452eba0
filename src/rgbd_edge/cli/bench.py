"""rgbd-bench: speed, memory, accuracy and parity."""

from contextlib import ExitStack
from functools import partial
from pathlib import Path
from typing import Annotated, Any

import msgspec
from rich.console import Console
from typer import Argument, Option

from rgbd_edge.bench.kitti_results import score_kitti_results
from rgbd_edge.bench.plot import plot_curves, plot_path
from rgbd_edge.bench.protocols import COCO, PROTOCOLS
from rgbd_edge.bench.report import DEFAULT_FRAMES, Report, run_bench
from rgbd_edge.bench.saved import SavedReport, score_saved
from rgbd_edge.bench.table import report_table, saved_table
from rgbd_edge.capture.sources import SIMULATED, open_source
from rgbd_edge.cli import options
from rgbd_edge.cli.shell import new_app, run_app, say_each_message_once
from rgbd_edge.core.atomic import atomic_path
from rgbd_edge.core.errors import InputError, ParityError
from rgbd_edge.core.model_files import STARTER, results_path
from rgbd_edge.datasets.formats import open_dataset
from rgbd_edge.runtime.backends import AUTO

app = new_app()
_UNLIMITED_COLUMNS = 1000
_SPLIT = "test"


@app.command()
@options.with_source_options
def bench(
    models: Annotated[
        list[str] | None, Argument(help="Each an .onnx or .safetensors file. Default: starter.")
    ] = None,
    source: options.SourceOption = SIMULATED,
    data: Annotated[str | None, Option(metavar="DATASET", help="Labelled frames to measure AP on.")] = None,
    split: Annotated[
        str | None, Option(help="The split of --data. Default: test, or all frames that have KITTI results.")
    ] = None,
    protocol: Annotated[str, Option(help=f"How to score: {', '.join(PROTOCOLS)}.")] = COCO,
    degradation: Annotated[
        bool, Option("--degradation", help="Also score with missing data, darkness, glare and misalignment.")
    ] = False,
    detections: Annotated[
        Path | None,
        Option(metavar="PATH", help="Score saved JSON lines, COCO results or a folder of KITTI results."),
    ] = None,
    reference: Annotated[
        str | None, Option(metavar="MODEL", help="The checkpoint or ONNX file that each model must match.")
    ] = None,
    json: Annotated[Path | None, Option(metavar="FILE", help="Also write every figure as JSON.")] = None,
    plot: Annotated[
        Path | None, Option(metavar="FILE.png", help="Also draw the precision-recall curves.")
    ] = None,
    backend: options.BackendOption = AUTO,
    frames: Annotated[int, Option(min=1, help="Frames of --source to time.")] = DEFAULT_FRAMES,
    threads: options.ThreadsOption = None,
    **source_options: Any,
) -> None:
    """Measure latency, memory, accuracy and parity. The status is non-zero when parity fails."""
    say_each_message_once()
    if detections:
        detections = detections.expanduser()
        if not data or models or reference or degradation:
            raise InputError("--detections needs --data, and takes no model, --reference or --degradation.")
        if json and results_path(json, "--json").resolve() == detections.resolve():
            raise InputError(f"--json would write over the detections {detections}. Give it another file.")
    if plot:
        plot = plot_path(plot)
        if not data:
            raise InputError("--plot needs labelled frames. Add --data DATASET.")
        if plot.resolve() in [path.expanduser().resolve() for path in (json, detections) if path]:
            raise InputError(f"--plot would write over {plot}. Give it a file of its own.")
    units = source_options["depth_units_per_meter"]
    if data and source == SIMULATED:  # simulated frames have no stored units, so it is meant for the dataset
        del source_options["depth_units_per_meter"]
    open_frames = partial(open_source, source, **source_options)
    kitti_results = detections is not None and detections.is_dir()
    if detections and not detections.exists():
        raise InputError(f"There is no file or folder {detections}. Check the path.")
    dataset = None
    if data is not None and not kitti_results:
        dataset = open_dataset(data, split or _SPLIT, depth_units_per_meter=units)
    with ExitStack() as outputs:
        scratch = outputs.enter_context(atomic_path(results_path(json, "--json"))) if json else None
        picture = outputs.enter_context(atomic_path(plot)) if plot else None
        report: Report | SavedReport
        if detections and data and dataset is not None:
            report = score_saved(detections, dataset, data, split or _SPLIT, protocol)
        elif detections and data:
            report = score_kitti_results(detections, data, split, protocol)
        else:
            report = run_bench(
                models or [STARTER],
                open_frames,
                dataset=dataset,
                protocol=protocol,
                degradation=degradation,
                reference=reference,
                backend=backend,
                frames=frames,
                threads=threads,
            )
        if scratch:
            scratch.write_bytes(msgspec.json.format(msgspec.json.encode(report)) + b"\n")
        if picture and isinstance(report, SavedReport):
            plot_curves([(report.detections, report.result)], protocol, picture)
        elif picture and isinstance(report, Report):
            plot_curves([(one.model, one.result) for one in report.models if one.result], protocol, picture)
    # In a file or a pipe, no figure should be folded to fit a screen.
    console = Console() if Console().is_terminal else Console(width=_UNLIMITED_COLUMNS)
    if isinstance(report, SavedReport):
        console.print(saved_table(report))
        return
    console.print(report_table(report))
    failures = [
        f"{model.model} differs from {model.parity.reference}: " + "\n".join(model.parity.faults)
        for model in report.models
        if model.parity and not model.parity.passed
    ]
    if failures:
        raise ParityError(
            "\n".join([*failures, "Check the reference, or export again at a finer precision."])
        )


def main() -> None:
    run_app(app)
