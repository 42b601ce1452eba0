"""A report as a table for the terminal."""

from collections.abc import Callable, Sequence
from typing import TypeVar

from rich import box
from rich.table import Table
from rich.text import Text

from rgbd_edge.bench.accuracy import Interval
from rgbd_edge.bench.latency import Timing
from rgbd_edge.bench.protocols import COCO, KITTI, PROTOCOLS, Result
from rgbd_edge.bench.reference import Comparison
from rgbd_edge.bench.report import Report
from rgbd_edge.bench.saved import SavedReport
from rgbd_edge.bench.scoring import Scores
from rgbd_edge.runtime.outputs.text import printable

_Part = TypeVar("_Part")


def report_table(report: Report) -> Table:
    """A column for each model."""
    models = report.models
    width, height = report.frame_size_px
    caption = (
        f"{models[0].latency.frames} frames of {width}x{height}, threads: {report.threads}, {report.machine}"
    )
    table = Table(box=box.SIMPLE_HEAD, caption=caption, caption_justify="left")
    table.add_column(no_wrap=True)
    for model in models:
        table.add_column(Text(printable(model.model)), justify="right", overflow="fold")
    _row(table, "back end", models, lambda model: f"{model.backend} {model.precision}")
    _row(table, "input", models, lambda model: "{}x{}".format(*model.input_size_px))
    table.add_row()
    _row(table, "latency, ms", models, lambda _: f"{'p50':>6} {'p95':>6} {'p99':>6}")
    for stage in models[0].latency.stages:
        _row(table, f"  {stage}", [model.latency.stages[stage] for model in models], _percentiles)
    _row(table, "FPS, detect alone", models, lambda model: f"{model.latency.detect_fps:.1f}")
    _row(table, "FPS, with capture", models, lambda model: f"{model.latency.fps:.1f}")
    _row(table, "slowest stage", models, lambda model: model.latency.slowest_stage)
    _row(table, "peak memory, MB", models, lambda model: f"{model.peak_memory_mb:.0f}")
    if scores := [model.accuracy for model in models if model.accuracy]:
        _accuracy_rows(table, scores)
    if report.protocol != COCO:  # whose figures stand above
        _result_rows(table, report.protocol, [model.result for model in models if model.result])
    if grids := [model.degradation for model in models if model.degradation]:
        _degradation_rows(table, report.protocol, grids)
    if any(model.parity for model in models):
        _parity_rows(table, [model.parity for model in models])
    return table


def saved_table(report: SavedReport) -> Table:
    table = Table("", box=box.SIMPLE_HEAD)
    table.add_column(Text(printable(report.detections)), justify="right", overflow="fold")
    table.add_row("labelled frames", str(report.frames))
    _result_rows(table, report.protocol, [report.result])
    return table


def _result_rows(table: Table, protocol: str, results: list[Result]) -> None:
    for index, (key, title) in enumerate(PROTOCOLS[protocol].titles.items()):
        _row(table, title, [one.figures[key] for one in results], "{:.3f}".format)
        if index == 0 and len(results[0].per_class) > 1:
            for label in results[0].per_class:
                _row(
                    table, f"  {printable(label)}", [one.per_class[label] for one in results], "{:.3f}".format
                )
    if protocol == KITTI:  # in percent, as KITTI publishes them
        table.add_row()
        _row(table, "AP, %", results, lambda _: "11 points 40 points")
        for name in results[0].details:
            parts = [one.details[name] for one in results]
            _row(table, f"  {name}", parts, lambda one: f"{100 * one['ap11']:9.3f} {100 * one['ap40']:9.3f}")


def _degradation_rows(table: Table, protocol: str, grids: list[dict[str, Result]]) -> None:
    titles = PROTOCOLS[protocol].titles

    def figures(result: Result) -> str:
        values = ("-" if (value := result.figures[key]) is None else f"{value:.3f}" for key in titles)
        return " ".join(
            f"{value:>{max(5, len(title))}}" for value, title in zip(values, titles.values(), strict=True)
        )

    table.add_row()
    _row(table, "degradation", grids, lambda _: " ".join(f"{title:>5}" for title in titles.values()))
    for condition in grids[0]:
        _row(table, f"  {condition}", [grid[condition] for grid in grids], figures)


def _accuracy_rows(table: Table, scores: list[Scores]) -> None:
    table.add_row()
    _row(table, "labelled frames", scores, lambda one: str(one.frames))
    _row(table, "AP50 (95% interval)", scores, lambda one: _interval(one.ap50))
    _row(table, "AP (95% interval)", scores, lambda one: _interval(one.ap))
    if len(scores[0].per_class) > 1:
        for label in scores[0].per_class:
            _row(table, f"  {printable(label)}", [one.per_class[label] for one in scores], "{:.3f}".format)
    _row(table, "AP, color blanked", scores, lambda one: f"{one.ap_without_color:.3f}")
    _row(table, "AP, depth blanked", scores, lambda one: f"{one.ap_without_depth:.3f}")


def _parity_rows(table: Table, parities: list[Comparison | None]) -> None:
    table.add_row()
    _row(table, "parity", parities, lambda one: "passed" if one.passed else "FAILED")
    _row(table, "  reference", parities, lambda one: printable(one.reference))
    _row(table, "  worst box error, px", parities, lambda one: f"{one.box_error_px:.3g}")
    _row(table, "  mean IoU", parities, lambda one: f"{one.mean_iou:.3f}")
    _row(table, "  worst score error", parities, lambda one: f"{one.score_error:.2g}")
    _row(table, "  score drift", parities, lambda one: f"{one.score_drift:.1%}")
    _row(table, "  boxes matched", parities, lambda one: f"{one.matched_boxes} of {one.boxes}")
    changes = [one.ap_change if one else None for one in parities]
    if any(changes):
        _row(table, "  AP change", changes, lambda change: _interval(change, "+.3f"))


def _row(table: Table, title: str, parts: Sequence[_Part | None], show: Callable[[_Part], str]) -> None:
    # As Text, a file name or label is never read as markup.
    table.add_row(Text(title), *(Text("-" if part is None else show(part)) for part in parts))


def _percentiles(timing: Timing) -> str:
    return f"{timing.p50_ms:6.2f} {timing.p95_ms:6.2f} {timing.p99_ms:6.2f}"


def _interval(interval: Interval, style: str = ".3f") -> str:
    return f"{interval.value:{style}} ({interval.low:{style}}, {interval.high:{style}})"
