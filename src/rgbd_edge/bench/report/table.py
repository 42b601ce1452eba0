"""A report's figures as rows of text, for the terminal and for the page."""

from collections.abc import Callable, Iterator, Sequence
from typing import TypeVar

from rich import box
from rich.table import Table
from rich.text import Text

from rgbd_edge.bench.accuracy import Accuracy
from rgbd_edge.bench.outcomes import Counts
from rgbd_edge.bench.protocols import COCO, KITTI, PROTOCOLS
from rgbd_edge.bench.report.schema import ModelReport, Report
from rgbd_edge.bench.speed import DETECT, TOTAL, Sustained, Timing
from rgbd_edge.core.errors import printable
from rgbd_edge.core.parity import Interval

Row = list[str]  # a title, which two spaces indent, and a cell for each model
_Part = TypeVar("_Part")


def report_table(report: Report) -> Table:
    """A column for each model."""
    models = report.models
    parts = [
        speed_rows(models),
        sustained_rows(models),
        accuracy_rows(report),
        threshold_rows(report),
        degradation_rows(report),
        parity_rows(models),
    ]
    table = Table(box=box.SIMPLE_HEAD, caption=_text(conditions(report)), caption_justify="left")
    table.add_column(no_wrap=True)
    for name in report.names:
        table.add_column(_text(name), justify="right", overflow="fold")
    for rows in filter(None, map(list, parts)):
        if table.row_count:
            table.add_row()
        for row in rows:
            table.add_row(*map(_text, row))
    return table


def _text(cell: str) -> Text:
    """A file name or label is never read as markup."""
    return Text(printable(cell))


def overview_rows(models: Sequence[ModelReport]) -> Iterator[Row]:
    yield _row("back end", models, lambda model: f"{model.backend} {model.precision}")
    yield _row("detect, median ms", [model.latency.stages[DETECT] for model in models], median_ms)
    yield _row("AP", [model.accuracy for model in models], lambda one: interval(one.ap), "not measured")
    yield _row("parity", [model.parity for model in models], lambda one: verdict(one.passed), "not checked")
    yield _row("cold start, s", models, lambda model: f"{model.startup.cold_start_s:.2f}")
    yield _row("peak memory, MB", models, lambda model: f"{model.startup.peak_memory_mb:.0f}")


def speed_rows(models: Sequence[ModelReport]) -> Iterator[Row]:
    if not models:
        return
    yield _row("back end", models, lambda model: f"{model.backend} {model.precision}")
    yield _row("input", models, lambda model: "{}x{}".format(*model.input_size_px))
    yield _row("latency, ms", models, lambda _: f"{'p50':>6} {'p95':>6} {'p99':>6}")
    for stage in models[0].latency.stages:
        yield _row(f"  {stage}", [model.latency.stages[stage] for model in models], _percentiles)
    for stage in DETECT, TOTAL:
        yield _row(
            f"{stage} p50 (95% interval)", [model.latency.stages[stage] for model in models], median_ms
        )
    yield _row("FPS, detect alone", models, lambda model: f"{model.latency.detect_fps:.1f}")
    yield _row("FPS, all stages in turn", models, lambda model: f"{model.latency.fps:.1f}")
    yield _row("slowest stage", models, lambda model: model.latency.slowest_stage)
    startups = [model.startup for model in models]
    yield _row(
        "cold start, s (range)",
        startups,
        lambda s: f"{s.cold_start_s:.2f} ({s.fastest_s:.2f}, {s.slowest_s:.2f})",
    )
    yield _row("peak memory, MB", startups, lambda one: f"{one.peak_memory_mb:.0f}")


def sustained_rows(models: Sequence[ModelReport]) -> Iterator[Row]:
    if not (runs := [model.sustained for model in models if model.sustained]):
        return
    pace = f"capped by {runs[0].rate_hz:g} Hz" if runs[0].rate_hz else "capped by the camera"
    yield _row(f"sustained FPS, {pace}", runs, lambda run: f"{run.fps:.1f} over {run.seconds:.1f} s")
    yield _row("  dropped", runs, lambda run: f"{run.dropped} of {run.dropped + run.frames}")
    yield _row(
        "  result's age, ms, p50 and p99", runs, lambda run: f"{run.age_p50_ms:.1f} {run.age_p99_ms:.1f}"
    )
    readings = [[moment.health for moment in run.timeline] for run in runs]
    hottest = [
        max((one.temperature_c for one in run if one.temperature_c is not None), default=None)
        for run in readings
    ]
    yield _row("  hottest, °C", hottest, "{:.0f}".format, "not reported")
    clocks = [[one.gpu_clock_mhz for one in run if one.gpu_clock_mhz] or None for run in readings]
    if any(clocks):
        yield _row(
            "  GPU clock, MHz, lowest and highest", clocks, lambda mhz: f"{min(mhz):.0f} {max(mhz):.0f}"
        )
    rails = dict.fromkeys(rail for run in readings for one in run for rail in one.power_w)
    for rail in rails:
        watts = [[one.power_w[rail] for one in run if rail in one.power_w] or None for run in readings]
        yield _row(
            f"  {rail}, W, mean and peak",
            watts,
            lambda all_w: f"{sum(all_w) / len(all_w):.1f} {max(all_w):.1f}",
        )
    if not rails:
        yield _row("  power", runs, lambda _: "not reported")
    yield _row("  throttled", runs, throttling)


def throttling(run: Sustained) -> str:
    causes = [moment.health.throttled_by for moment in run.timeline if moment.health.throttled_by is not None]
    return ", ".join(sorted({cause for some in causes for cause in some})) or (
        "no" if causes else "not reported"
    )


def accuracy_rows(report: Report) -> Iterator[Row]:
    if not (results := report.results):
        return
    yield _row("labelled frames", results, lambda _: str(report.frames))
    if not (scores := [model.accuracy for model in report.models if model.accuracy]):
        yield from _result_rows(report)
        return
    yield _row("AP50 (95% interval)", scores, lambda one: interval(one.ap50))
    yield _row("AP (95% interval)", scores, lambda one: interval(one.ap))
    yield from _class_rows(report, [one.per_class for one in scores])
    yield _row("AP, color blanked", scores, lambda one: f"{one.ap_without_color:.3f}")
    yield _row("AP, depth blanked", scores, lambda one: f"{one.ap_without_depth:.3f}")
    if report.protocol != COCO:  # whose figures stand above
        yield from _result_rows(report)


def threshold_rows(report: Report) -> Iterator[Row]:
    if not (outcomes := report.at_thresholds):
        return
    yield _row("threshold", outcomes, lambda one: f"{one.threshold:g}")
    yield _row("precision", [one.precision for one in outcomes], "{:.3f}".format)
    yield _row("recall", [one.recall for one in outcomes], "{:.3f}".format)
    yield _row("objects found, and false boxes", [one.total for one in outcomes], _counts)
    labels = [label for label in report.classes if any(label in one.per_class for one in outcomes)]
    for label in labels if len(labels) > 1 else ():
        yield _row(f"  {label}", [one.per_class.get(label) for one in outcomes], _counts)


def _counts(counts: Counts) -> str:
    return f"{counts.found} of {counts.objects}, {counts.false_alarms} false"


def degradation_rows(report: Report) -> Iterator[Row]:
    if not (grids := [model.degradation for model in report.models if model.degradation]):
        return
    titles = PROTOCOLS[report.protocol].titles

    def figures(result: Accuracy) -> str:
        values = ("-" if (value := result.figures[key]) is None else f"{value:.3f}" for key in titles)
        return " ".join(
            f"{value:>{max(5, len(title))}}" for value, title in zip(values, titles.values(), strict=True)
        )

    yield _row("degradation", grids, lambda _: " ".join(f"{title:>5}" for title in titles.values()))
    for condition in grids[0]:
        yield _row(f"  {condition}", [grid[condition] for grid in grids], figures)


def parity_rows(models: Sequence[ModelReport]) -> Iterator[Row]:
    if not any(parities := [model.parity for model in models]):
        return
    yield _row("parity", parities, lambda one: verdict(one.passed))
    yield _row("  reference", parities, lambda one: one.reference)
    yield _row("  worst box error, px", parities, lambda one: f"{one.box_error_px:.3g}")
    yield _row("  mean IoU", parities, lambda one: f"{one.mean_iou:.3f}")
    yield _row("  worst score error", parities, lambda one: f"{one.score_error:.2g}")
    yield _row("  score drift", parities, lambda one: f"{one.score_drift:.1%}")
    yield _row("  boxes found by both", parities, lambda one: f"{one.matched_boxes} of {one.boxes}")
    if any(changes := [one.ap_change if one else None for one in parities]):
        yield _row(
            "  reference's AP", [one.reference_ap if one else None for one in parities], "{:.3f}".format
        )
        yield _row("  AP change (95% interval)", changes, lambda change: interval(change, "+.3f"))


def conditions(report: Report) -> str:
    if not report.frame_size_px:
        return f"Saved detections, by the {report.protocol} protocol"
    width, height = report.frame_size_px
    frames = report.models[0].latency.frames
    threads = f"{report.threads} thread{'s' * (report.threads != 1)}"
    return f"Timed on {frames} frames of {width}x{height}, with {threads} on {report.machine['CPU']}"


def verdict(passed: bool) -> str:
    return "passed" if passed else "FAILED"


def median_ms(timing: Timing) -> str:
    return interval(Interval(timing.p50_ms, timing.p50_low_ms, timing.p50_high_ms), ".2f")


def interval(value: Interval, style: str = ".3f") -> str:
    return f"{value.value:{style}} ({value.low:{style}}, {value.high:{style}})"


def _result_rows(report: Report) -> Iterator[Row]:
    protocol, results = report.protocol, report.results
    for index, (key, title) in enumerate(PROTOCOLS[protocol].titles.items()):
        yield _row(title, [one.figures[key] for one in results], "{:.3f}".format)
        if index == 0:
            yield from _class_rows(report, [one.per_class for one in results])
    if protocol == KITTI:  # in percent, as KITTI publishes them
        yield _row("AP, %", results, lambda _: "11 points 40 points")
        for name in results[0].details:
            parts = [one.details[name] for one in results]
            yield _row(f"  {name}", parts, lambda one: f"{100 * one['ap11']:9.3f} {100 * one['ap40']:9.3f}")


def _class_rows(report: Report, by_class: list[dict[str, float]]) -> Iterator[Row]:
    for label in by_class[0] if len(by_class[0]) > 1 else ():
        objects = report.at_thresholds[0].per_class[label].objects
        yield _row(f"  {label} ({objects} labelled)", [one[label] for one in by_class], "{:.3f}".format)


def _row(title: str, parts: Sequence[_Part | None], show: Callable[[_Part], str], absent: str = "-") -> Row:
    return [title, *(absent if part is None else show(part) for part in parts)]


def _percentiles(timing: Timing) -> str:
    return f"{timing.p50_ms:6.2f} {timing.p95_ms:6.2f} {timing.p99_ms:6.2f}"
