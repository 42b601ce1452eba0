"""The whole bench, from its arguments to the files that it writes."""

import logging
import os
from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

import msgspec

from rgbd_edge.bench.measure import Bench, line_up
from rgbd_edge.bench.protocols import COCO, PROTOCOLS
from rgbd_edge.bench.report.charts import save_charts
from rgbd_edge.bench.report.figures import MAX_CURVES, precision_recall
from rgbd_edge.bench.report.limits import Limits, check_limits
from rgbd_edge.bench.report.page import report_page
from rgbd_edge.bench.report.schema import Report, read_report
from rgbd_edge.bench.saved import DEFAULT_SPLIT, score_saved
from rgbd_edge.capture.options import SourceOptions
from rgbd_edge.core.errors import InputError, require_choice, require_number
from rgbd_edge.core.files import StrPath, check_outputs, write_atomic
from rgbd_edge.core.frame import Frame
from rgbd_edge.core.model_files import STARTER
from rgbd_edge.core.progress import OnProgress
from rgbd_edge.datasets.formats import open_dataset
from rgbd_edge.runtime.backends import AUTO
from rgbd_edge.runtime.board import default_threads
from rgbd_edge.sources import SIMULATED, open_source

if TYPE_CHECKING:
    from typing_extensions import Unpack

DEFAULT_FRAMES, DEFAULT_SECONDS, DEFAULT_RATE_HZ = 100, 2.0, 30.0
_PLOT_SUFFIXES = (".png", ".svg", ".pdf")
_log = logging.getLogger(__name__)


def benchmark(
    models: StrPath | Sequence[StrPath] | None = None,
    *,
    source: StrPath = SIMULATED,
    data: StrPath | None = None,
    split: str | None = None,
    protocol: str = COCO,
    degradation: bool = False,
    detections: StrPath | None = None,
    reference: StrPath | None = None,
    backend: str | Sequence[str] = AUTO,
    threads: int | None = None,
    frames: int = DEFAULT_FRAMES,
    seconds: float = DEFAULT_SECONDS,
    rate_hz: float = DEFAULT_RATE_HZ,
    max_latency_ms: float | None = None,
    min_ap: float | None = None,
    baseline: StrPath | None = None,
    max_slowdown_percent: float | None = None,
    max_ap_drop_points: float | None = None,
    json: StrPath | None = None,
    html: StrPath | None = None,
    plot: StrPath | None = None,
    on_progress: OnProgress | None = None,
    **source_options: "Unpack[SourceOptions]",
) -> Report:
    """Measure the latency, memory, accuracy and parity of models, or score saved detections.

    A failed limit or parity raises nothing: the files are still written, and `Report.passed` is False.

    Args:
        models: One or several .onnx or .safetensors files. By default, "starter".
        source: The frames to time. A short source is repeated.
        data: A dataset, for accuracy.
        split: Its split. By default "test", or all frames that have KITTI results.
        protocol: How to score: "coco", "voc", "kitti" or "eer".
        degradation: Also score with missing data, darkness, glare and misalignment.
        detections: JSON lines, COCO results or a folder of KITTI results, to score in place of a model.
        reference: What each model must match: a checkpoint, an ONNX file or JSON lines.
        backend: One name or several. Each model runs on all that read its kind of file.
        threads: For each network. The default suits the cores that this process may use.
        frames: How many frames to time.
        seconds: Of each model's sustained run in the pipeline. 0 skips it.
        rate_hz: At which that run plays files.
        max_latency_ms: A limit on the 95th percentile of the time from a frame to its positions.
        min_ap: A limit on the protocol's first figure, from 0 to 1.
        baseline: An earlier JSON report, to which the next two limits refer.
        max_slowdown_percent: 10 by default. Infinity switches it off.
        max_ap_drop_points: 1 by default, which is 0.01. Infinity switches it off.
        json: Where to write every figure.
        html: Where to write the report as one web page.
        plot: Where to draw the precision-recall curves: a .png, .svg or .pdf file.
        on_progress: Told how far each part has come.
        **source_options: As for `open_source`. `depth_units_per_meter` also applies to `data`.
    """
    require_choice("protocol", protocol, PROTOCOLS)
    require_number("frames", frames, 1, 1_000_000, whole=True)
    require_number("seconds", seconds, 0, 86_400)
    require_number("rate_hz", rate_hz, 1, 1000)
    if not data:
        _refuse(
            "needs labelled frames. Give `data`.",
            detections=detections,
            protocol=protocol != COCO,
            degradation=degradation,
            split=split,
            plot=plot,
            min_ap=min_ap is not None,
        )
    if detections:
        _refuse(
            "cannot go with `detections`, which are scored without a model.",
            models=models,
            reference=reference,
            degradation=degradation,
            max_latency_ms=max_latency_ms is not None,
        )
    if plot and Path(plot).suffix.lower() not in _PLOT_SUFFIXES:
        raise InputError(f"`plot` cannot write {plot}. End the name in one of {', '.join(_PLOT_SUFFIXES)}.")
    names = [
        os.fspath(one) for one in ([models] if isinstance(models, str | os.PathLike) else models or [STARTER])
    ]
    given = {"json": json, "html": html, "plot": plot}
    outputs = {name: Path(path).expanduser() for name, path in given.items() if path}
    for name, path in outputs.items():  # taken for a switch, an option would swallow the model after it
        if path.suffix.lower() in (".onnx", ".safetensors"):
            raise InputError(f"`{name}` would write over the model {path}. Give it a file of its own.")
    read = {"detections": detections, "reference": reference, "baseline": baseline, "data": data}
    check_outputs(
        outputs, {"models": names, "source": source, "calibration": source_options.get("calibration"), **read}
    )
    earlier = read_report(Path(baseline).expanduser()) if baseline else None
    limits = Limits(max_latency_ms, min_ap, earlier, max_slowdown_percent, max_ap_drop_points)

    units = source_options.get("depth_units_per_meter")
    if data and source == SIMULATED:  # simulated frames have no stored units, so it is meant for the dataset
        source_options.pop("depth_units_per_meter", None)
    compared: list[Frame] = []
    if detections and data:
        report = score_saved(Path(detections).expanduser(), os.fspath(data), split, protocol, units)
    else:
        threads = default_threads() if threads is None else threads
        listed = backend if isinstance(backend, str) else ",".join(backend or [AUTO])
        backends = [one.strip() for one in listed.split(",")]
        bench = Bench(
            open_source=partial(open_source, source, **source_options),
            dataset=open_dataset(data, split or DEFAULT_SPLIT, depth_units_per_meter=units) if data else None,
            protocol=protocol,
            degradation=degradation,
            frames=frames,
            seconds=seconds,
            rate_hz=rate_hz,
            threads=threads,
            on_progress=on_progress,
        )
        report, compared = bench.measure(line_up(names, backends, reference, threads))
    report.checks = check_limits(report, limits)
    _write(report, compared, outputs)
    return report


def _refuse(cause: str, **arguments: object) -> None:
    if given := [name for name, value in arguments.items() if value]:
        raise InputError(f"`{given[0]}` {cause}")


def _write(report: Report, compared: Sequence[Frame], outputs: dict[str, Path]) -> None:
    if path := outputs.get("json"):
        write_atomic(path, msgspec.json.format(msgspec.json.encode(report)) + b"\n")
    if path := outputs.get("html"):
        write_atomic(path, report_page(report, compared).encode())
    if path := outputs.get("plot"):
        if (count := len(report.results[0][1].curves)) > MAX_CURVES:
            _log.warning("The plot shows %d of %d curves. `json` holds them all.", MAX_CURVES, count)
        save_charts(precision_recall(report), f"Precision and recall, {report.protocol} protocol", path)
