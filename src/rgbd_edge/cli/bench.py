"""rgbd-bench: speed, memory, accuracy and parity."""

import logging
from contextlib import ExitStack
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Annotated, Any

import msgspec
from rich.console import Console
from typer import Argument, Option

from rgbd_edge.bench.kitti_results import score_kitti_results
from rgbd_edge.bench.limits import Limits, check_limits, is_report, read_baseline
from rgbd_edge.bench.page import report_page
from rgbd_edge.bench.plot import plot_curves, plot_path
from rgbd_edge.bench.protocols import COCO, PROTOCOLS
from rgbd_edge.bench.report import DEFAULT_FRAMES, DEFAULT_SECONDS, Report, run_bench
from rgbd_edge.bench.saved import SavedReport, score_saved
from rgbd_edge.bench.sections import verdict
from rgbd_edge.bench.table import report_table
from rgbd_edge.capture.source import NOMINAL_RATE_HZ
from rgbd_edge.cli import options
from rgbd_edge.cli.shell import Command, new_app, run_app, say_each_message_once
from rgbd_edge.core.errors import InputError, RgbdError, printable
from rgbd_edge.core.files import atomic_path
from rgbd_edge.core.frame import Frame
from rgbd_edge.core.model_files import STARTER, results_path
from rgbd_edge.datasets.formats import open_dataset
from rgbd_edge.runtime.backends import AUTO, BACKENDS
from rgbd_edge.sources import SIMULATED, open_source

app = new_app()
_UNLIMITED_COLUMNS = 1000
_SPLIT = "test"
_MAX_FRAMES, _MAX_SECONDS, _RATES_HZ = 1_000_000, 86_400, (1, 1000)


@app.command(cls=Command)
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
        str | None,
        Option(metavar="FILE", help="What each model must match: a checkpoint, an ONNX file or JSON lines."),
    ] = None,
    html: Annotated[Path | None, Option(metavar="FILE", help="Write the report as one web page.")] = None,
    json: Annotated[Path | None, Option(metavar="FILE", help="Write every figure as JSON.")] = None,
    plot: Annotated[Path | None, Option(metavar="FILE.png", help="Draw the precision-recall curves.")] = None,
    max_latency_ms: Annotated[
        float | None, Option(metavar="MS", help="Fail if the 95th percentile of `detect` is over this.")
    ] = None,
    min_ap: Annotated[
        float | None, Option(metavar="AP", help="Fail if AP, from 0 to 1, is under this.")
    ] = None,
    baseline: Annotated[
        Path | None,
        Option(metavar="OLD.json", help="Fail if slower or less accurate than this earlier --json."),
    ] = None,
    max_slowdown: Annotated[
        float | None,
        Option(metavar="PERCENT", help=f"Against --baseline. Default: {Limits.max_slowdown_percent:g}."),
    ] = None,
    max_ap_drop: Annotated[
        float | None,
        Option(metavar="POINTS", help=f"Against --baseline. Default: {Limits.max_ap_drop_points:g}."),
    ] = None,
    backend: Annotated[
        list[str] | None, Option(metavar="A,B", help=f"Any of {AUTO} (the default), {', '.join(BACKENDS)}.")
    ] = None,
    frames: Annotated[
        int, Option(min=1, max=_MAX_FRAMES, help="Frames of --source to time.")
    ] = DEFAULT_FRAMES,
    seconds: Annotated[
        float, Option(metavar="S", help="Of each model's sustained run; 0 skips it.")
    ] = DEFAULT_SECONDS,
    rate: Annotated[
        float, Option(metavar="HZ", help="At which the sustained run plays files.")
    ] = NOMINAL_RATE_HZ,
    threads: options.ThreadsOption = None,
    **source_options: Any,
) -> None:
    """Measure latency, memory, accuracy and parity. The status is 1 when parity or a limit fails."""
    say_each_message_once()
    logging.getLogger("rgbd_edge.runtime.pipeline").setLevel(logging.WARNING)
    if detections and (not data or models or reference or degradation or max_latency_ms is not None):
        raise InputError(
            "--detections needs --data, and takes no model, --reference, --degradation or --max-latency-ms."
        )
    if not data and (plot or min_ap is not None):
        raise InputError("--plot and --min-ap need labelled frames. Add --data DATASET.")
    if not (0 <= seconds <= _MAX_SECONDS and _RATES_HZ[0] <= rate <= _RATES_HZ[1]):
        raise InputError(f"Give --seconds from 0 to {_MAX_SECONDS}, and --rate from 1 to {_RATES_HZ[1]}.")
    relative = {"max_slowdown_percent": max_slowdown, "max_ap_drop_points": max_ap_drop}
    given = {name: limit for name, limit in relative.items() if limit is not None}
    if given and not baseline:
        raise InputError("--max-slowdown and --max-ap-drop need an earlier report. Add --baseline OLD.json.")
    targets = _targets(
        {"--json": json, "--html": html, "--plot": plot and plot_path(plot)},
        {"--detections": detections, "--reference": reference, "--baseline": baseline},
        {"--data": data, "--source": source, "--calibration": source_options["calibration"]},
    )
    limits = Limits(
        max_latency_ms, min_ap, read_baseline(baseline.expanduser()) if baseline else None, **given
    )
    units = source_options["depth_units_per_meter"]
    if data and source == SIMULATED:  # simulated frames have no stored units, so it is meant for the dataset
        del source_options["depth_units_per_meter"]
    with ExitStack() as outputs:
        scratch = {option: outputs.enter_context(atomic_path(path)) for option, path in targets.items()}
        report: Report | SavedReport
        compared: list[Frame] = []
        if detections and data:
            report = _score_file(detections.expanduser(), data, split, protocol, units)
        else:
            report, compared = run_bench(
                models or [STARTER],
                partial(open_source, source, **source_options),
                dataset=open_dataset(data, split or _SPLIT, depth_units_per_meter=units) if data else None,
                protocol=protocol,
                degradation=degradation,
                reference=reference,
                backends=[name.strip() for names in backend or [AUTO] for name in names.split(",")],
                frames=frames,
                seconds=seconds,
                rate_hz=rate,
                threads=threads,
            )
        report = replace(report, checks=check_limits(report, limits))
        _write(report, compared, scratch)
    _conclude(report)


def _targets(
    outputs: dict[str, Path | None], files: dict[str, Path | str | None], frames: dict[str, Path | str | None]
) -> dict[str, Path]:
    """The files to write. None may be another that the command names, or the JSON of a folder of frames."""
    taken = {Path(path).expanduser().resolve(): option for option, path in (files | frames).items() if path}
    targets = {option: results_path(path, option) for option, path in outputs.items() if path}
    for option, path in targets.items():
        other = taken.setdefault(path.resolve(), option)
        if option == "--json" and path.is_file() and not is_report(path):
            other = next((taken[folder] for folder in path.resolve().parents if folder in taken), other)
        if other != option:
            raise InputError(f"{option} would write over {path}, a file of {other}. Give it its own.")
    return targets


def _score_file(path: Path, data: str, split: str | None, protocol: str, units: float | None) -> SavedReport:
    if not path.exists():
        raise InputError(f"There is no file or folder {path}. Check the path.")
    if path.is_dir():
        return score_kitti_results(path, data, split, protocol)
    dataset = open_dataset(data, split or _SPLIT, depth_units_per_meter=units)
    return score_saved(path, dataset, data, split or _SPLIT, protocol)


def _write(report: Report | SavedReport, compared: list[Frame], paths: dict[str, Path]) -> None:
    if path := paths.get("--json"):
        path.write_bytes(msgspec.json.format(msgspec.json.encode(report)) + b"\n")
    if path := paths.get("--html"):
        path.write_text(report_page(report, compared), "utf-8")
    if (path := paths.get("--plot")) and isinstance(report, SavedReport):
        plot_curves([(report.detections, report.result)], report.protocol, path)
    elif path and isinstance(report, Report):
        plot_curves([(one.name, one.result) for one in report.models if one.result], report.protocol, path)


def _conclude(report: Report | SavedReport) -> None:
    # In a file or a pipe, no figure should be folded to fit a screen.
    (Console() if Console().is_terminal else Console(width=_UNLIMITED_COLUMNS)).print(report_table(report))
    for check in report.checks:
        print(printable(f"{verdict(check.passed)}  {check.subject}: {check.finding}."))
    failures = [printable(f"{one.subject}: {one.finding}.") for one in report.checks if not one.passed]
    for model in report.models if isinstance(report, Report) else ():
        if model.parity and not model.parity.passed:
            failures += [
                f"{model.model} differs from {model.parity.reference}: " + "\n".join(model.parity.faults),
                "Check the reference, or export again at a finer precision.",
            ]
    if failures:
        raise RgbdError("\n".join(failures))


def main() -> None:
    run_app(app)
