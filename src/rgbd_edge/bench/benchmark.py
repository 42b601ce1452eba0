"""The whole bench, from its arguments to the files that it writes."""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any, cast

from rgbd_edge.bench.measure import Bench, line_up
from rgbd_edge.bench.protocols import COCO, PROTOCOLS
from rgbd_edge.bench.report.files import check_places, write_report
from rgbd_edge.bench.report.limits import Limits, check_limits
from rgbd_edge.bench.report.schema import Report, read_report
from rgbd_edge.bench.report.summary import summarize
from rgbd_edge.bench.saved import score_saved
from rgbd_edge.capture.options import SourceOptions
from rgbd_edge.core.detections import class_list
from rgbd_edge.core.errors import InputError, printable, require_choice, require_number
from rgbd_edge.core.files import Paths, StrPath, check_outputs
from rgbd_edge.core.frame import Frame
from rgbd_edge.core.model_files import STARTER, function_file
from rgbd_edge.core.progress import OnProgress
from rgbd_edge.datasets.dataset import paths_of
from rgbd_edge.datasets.formats import open_dataset
from rgbd_edge.runtime.backends import AUTO
from rgbd_edge.runtime.board import default_threads
from rgbd_edge.sources import SIMULATED, source_paths

DEFAULT_FRAMES, DEFAULT_SECONDS, DEFAULT_RATE_HZ = 100, 2.0, 30.0
_DEFAULT_SPLIT = "test"


def benchmark(
    models: StrPath | Sequence[StrPath] | None = None,
    *,
    source: StrPath = SIMULATED,
    data: StrPath | None = None,
    split: str | None = None,
    classes: str | Sequence[str] | None = None,
    threshold: float | None = None,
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
    **source_options: Any,  # SourceOptions, but for `split` and `rate_hz`, which are the bench's own
) -> Report:
    """Measure the latency, memory, accuracy and parity of models, or score saved detections.

    A failed limit or parity raises nothing: the files are still written, and `Report.passed` is False.

    Args:
        models: One or several .onnx or .safetensors files. By default, "starter".
        source: The frames to time. A short source is repeated.
        data: A dataset, for accuracy.
        split: Its split. By default "test", or all frames that have KITTI results.
        classes: The labels to report and score. By default, all that the models and the dataset share.
        threshold: For the timed runs, and for precision and recall. By default, each model's own.
        protocol: How to score: "coco", "voc", "kitti" or "eer".
        degradation: Also score with missing data, darkness, glare and misalignment.
        detections: JSON lines, COCO results or a folder of KITTI results, to score in place of a model.
        reference: What each model must match: a checkpoint, an ONNX file, JSON lines, or the PyTorch module
            that a function returns, as in "mine.py:build".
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
    require_number("threshold", threshold, 0, 1)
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
    earlier = read_report(Path(baseline).expanduser()) if baseline else None
    limits = Limits(max_latency_ms, min_ap, earlier, max_slowdown_percent, max_ap_drop_points)
    saved, wanted = Path(detections).expanduser() if detections else None, class_list(classes)
    if saved and not saved.exists():
        raise InputError(f"There is no file or folder {saved}. Check the path.")
    dataset = None
    if data and not (saved and saved.is_dir()):  # KITTI results need only the labels
        split = split or _DEFAULT_SPLIT
        dataset = open_dataset(data, split, depth_units_per_meter=source_options.get("depth_units_per_meter"))
    if data and str(source).partition(":")[0] == SIMULATED:  # which stores no depth, so it is for the dataset
        source_options.pop("depth_units_per_meter", None)
    threads = default_threads() if threads is None else threads
    contenders = [] if saved else line_up(models or STARTER, backend or AUTO, reference, threads)

    given = {"json": json, "html": html, "plot": plot}
    outputs = {kind: Path(path).expanduser() for kind, path in given.items() if path}
    inputs: dict[str, Paths] = {
        "models": [one.path for one in contenders],
        "reference": [function_file(one.reference) or one.reference for one in contenders if one.reference],
        "source": source_paths(source, **source_options),
        "data": data if dataset is None else paths_of(dataset),
    }
    check_outputs(outputs, inputs | {"detections": saved, "baseline": baseline})
    check_places(outputs)

    compared: list[Frame] = []
    if saved and data:
        report = score_saved(saved, os.fspath(data), split, dataset, protocol, wanted, threshold)
    else:
        report, compared = Bench(
            source=source,
            source_options=cast(SourceOptions, source_options),
            dataset=dataset,
            classes=wanted,
            threshold=threshold,
            protocol=protocol,
            degradation=degradation,
            frames=frames,
            seconds=seconds,
            rate_hz=rate_hz,
            threads=threads,
            on_progress=on_progress,
        ).measure(contenders)
    report.data, report.split = printable(os.fspath(data)) if data else None, split
    report.checks = check_limits(report, limits)
    report.summary = summarize(report)
    write_report(report, outputs, compared, dataset)
    return report


def _refuse(cause: str, **arguments: object) -> None:
    if given := [name for name, value in arguments.items() if value]:
        raise InputError(f"`{given[0]}` {cause}")
