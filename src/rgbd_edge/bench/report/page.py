"""A report as one HTML file, which runs no script and loads nothing."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from xml.etree.ElementTree import Element, tostring

from rgbd_edge.bench.protocols import PROTOCOLS
from rgbd_edge.bench.report import figures
from rgbd_edge.bench.report import table as rows
from rgbd_edge.bench.report.charts import color_of
from rgbd_edge.bench.report.figures import Content, drawn, keyed, table, tag
from rgbd_edge.bench.report.schema import ModelReport, Report
from rgbd_edge.bench.speed import DETECT
from rgbd_edge.core.frame import Frame

_POLICY = "default-src 'none'; img-src data:; style-src 'unsafe-inline'"


def report_page(report: Report, frames: Sequence[Frame] = ()) -> str:
    """`frames` are those on which parity was checked."""
    head = tag(
        "head",
        tag("meta", charset="utf-8"),
        tag("meta", http_equiv="Content-Security-Policy", content=_POLICY),
        tag("meta", name="viewport", content="width=device-width, initial-scale=1"),
        tag("title", "rgbd-bench report"),
        tag("style", *Path(__file__).with_name("report.css").read_text("utf-8").splitlines()),
    )
    body = tag("body", tag("h1", "rgbd-bench report"), _body(report, frames))
    return "<!doctype html>\n" + tostring(tag("html", head, body, lang="en"), "unicode", "html")


def _body(report: Report, frames: Sequence[Frame]) -> Iterator[Content]:
    models = report.models
    names = [model.name for model in models] or [report.detections or ""]
    keys = [keyed(color_of(number), name) for number, name in enumerate(names)]
    yield tag("p", f"{rows.conditions(report)}. {report.created[:16].replace('T', ' ')} UTC.", class_="note")
    yield _summary(models, keys) if models else None
    if report.checks:
        lines = (tag("li", _verdict(one.passed), f" {one.subject}: {one.finding}.") for one in report.checks)
        yield tag("h2", "Checks"), tag("ul", lines)

    def section(title: str, note: str, charts: Content, body: Iterator[rows.Row]) -> Content:
        return tag("h2", title), tag("p", note, class_="note"), _grid(charts), table(["", *keys], body)

    if models:
        note = f"Source: {report.source}. After a warm-up, each frame went to every model in turn."
        yield section("Latency", note, figures.latency(models), rows.speed_rows(models))
    if any(model.sustained for model in models):
        note = "The pipeline of rgbd-run with one model at a time, where capture and detection overlap."
        yield section("Sustained", note, figures.timelines(models), rows.sustained_rows(models))
    if report.results:
        note = f"Curves follow the {report.protocol} protocol. Intervals come from resampling the frames."
        charts = [figures.accuracy_against_latency(models)] if models else []
        charts += map(drawn, figures.precision_recall(report))
        yield section("Accuracy", note, charts, rows.accuracy_rows(report))
    if any(model.degradation for model in models):
        grids = figures.degradation(models, PROTOCOLS[report.protocol])
        note = "The sensors' damage is simulated, and the same for every model."
        yield section("Degradation", note, grids, rows.degradation_rows(report))
    if any(model.parity for model in models):
        yield section("Parity", "Each model beside its reference.", None, rows.parity_rows(models))
        for key, model in zip(keys, models, strict=True):
            if model.parity:
                yield tag("h3", "Worst frames of ", key)
                yield (tag("p", fault, class_="failed") for fault in model.parity.faults)
                yield _grid(figures.worst_frames(model.parity, frames))
    if report.machine:
        yield tag("h2", "Machine"), table([], report.machine.items())


def _summary(models: Sequence[ModelReport], keys: list[Element]) -> Element:
    def row(key: Element, model: ModelReport) -> list[Content]:
        detect, run = model.latency.stages[DETECT], model.sustained
        return [
            key,
            rows.median_ms(detect),
            f"{detect.p99_ms:.2f}",
            f"{run.fps:.1f}, {run.dropped} dropped" if run else "-",
            f"{model.startup.cold_start_s:.2f}",
            f"{model.startup.peak_memory_mb:.0f}",
            rows.interval(model.accuracy.ap) if model.accuracy else "-",
            _verdict(model.parity.passed) if model.parity else "not checked",
        ]

    head = ["Model", "Detect p50, ms", "p99", "Sustained FPS", "Cold start, s", "Memory, MB", "AP", "Parity"]
    return table(head, map(row, keys, models))


def _verdict(passed: bool) -> Element:
    return tag("b", rows.verdict(passed), class_="passed" if passed else "failed")


def _grid(content: Content) -> Element:
    return tag("div", content, class_="grid")
