"""A report as one HTML file, which runs no script and loads nothing."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from xml.etree.ElementTree import Element, tostring

from rgbd_edge.bench.report import figures
from rgbd_edge.bench.report import table as rows
from rgbd_edge.bench.report.charts import color_of
from rgbd_edge.bench.report.figures import Content, drawn, keyed, table, tag
from rgbd_edge.bench.report.schema import Report
from rgbd_edge.core.frame import Frame
from rgbd_edge.datasets.dataset import Dataset

TITLE = "rgbd-bench report"
_POLICY = "default-src 'none'; img-src data:; style-src 'unsafe-inline'"
_NOTES = {
    "Overview": "Brackets hold a figure's 95% interval, the range that it could have had by chance alone. "
    "Detect is the time from a frame in memory to boxes with positions. AP is average precision, 0 to 1.",
    "Accuracy": "AP sums up precision and recall over all thresholds and box overlaps. AP50 asks only for "
    "an IoU of 0.5. A blanked sensor gives black color, or no depth.",
    "At the threshold": "What the robot would see. A box is right if it has its object's class and an IoU "
    "of 0.5 with it. Precision is the share of boxes that are right, and recall the share of objects found.",
    "Latency": "After a warm-up, each frame went to every model in turn. p50 is the median, and 99% of the "
    "frames were done within p99.",
    "Sustained": "The pipeline of rgbd-run with one model at a time, where capture and detection overlap. "
    "Its FPS cannot exceed the source's rate, however fast the model is.",
    "Degradation": "The sensors' damage is simulated, and the same for every model.",
    "Parity": "Each model beside its reference, on the same frames.",
}


def report_page(report: Report, compared: Sequence[Frame] = (), dataset: Dataset | None = None) -> str:
    """The pictures come from the frames on which parity was checked, and from the dataset."""
    style = Path(__file__).with_name("report.css").read_text("utf-8").splitlines()
    # On a narrow screen the columns wrap, and each cell shows whose it is by its model's color.
    style += [f".columns :nth-child({n + 2}) {{ --model: {color_of(n)}; }}" for n in range(len(report.names))]
    head = tag(
        "head",
        tag("meta", charset="utf-8"),
        tag("meta", http_equiv="Content-Security-Policy", content=_POLICY),
        tag("meta", name="viewport", content="width=device-width, initial-scale=1"),
        tag("title", TITLE),
        tag("style", style),
    )
    body = tag("body", tag("h1", TITLE), _opening(report), _sections(report, compared, dataset))
    return "<!doctype html>\n" + tostring(tag("html", head, body, lang="en"), "unicode", "html")


def _opening(report: Report) -> Iterator[Content]:
    source = f" Source: {report.source}." if report.source else ""
    when = report.created[:16].replace("T", " ")
    yield tag("p", f"{rows.conditions(report)}.{source} {when} UTC.", class_="note")
    yield tag(
        "div",
        (tag("p", text) for text in report.summary),
        class_="summary" if report.passed else "summary bad",
    )


def _sections(report: Report, compared: Sequence[Frame], dataset: Dataset | None) -> Iterator[Content]:
    models = report.models
    keys = [keyed(color_of(number), name) for number, name in enumerate(report.names)]

    def section(title: str, body: Iterable[rows.Row], *charts: Content) -> Content:
        return (
            tag("h2", title),
            tag("p", _NOTES[title], class_="note"),
            table(["", *keys], body, "columns"),
            _grid(charts),
        )

    if models:
        yield section("Overview", rows.overview_rows(models))
    if report.checks:
        lines = (tag("li", _verdict(one.passed), f" {one.subject}: {one.finding}.") for one in report.checks)
        yield tag("h2", "Checks"), tag("ul", lines)
    if report.results:
        curves = (
            replace(one, title=f"Precision and recall: {one.title}")
            for one in figures.precision_recall(report)
        )
        trade = figures.accuracy_against_latency(report) if len(models) > 1 else None
        yield section("Accuracy", rows.accuracy_rows(report), trade, map(drawn, curves))
        yield section(
            "At the threshold",
            rows.threshold_rows(report),
            map(figures.confusion, keys, report.at_thresholds),
        )
        for key, outcome in zip(keys, report.at_thresholds, strict=True):
            if dataset is not None and outcome.worst_frames:
                yield tag("h3", "The worst frames of ", key), _grid(figures.mistakes(outcome, dataset))
    if models:
        yield section("Latency", rows.speed_rows(models), figures.latency(report))
    if any(model.sustained for model in models):
        yield section("Sustained", rows.sustained_rows(models), figures.timelines(report))
    if any(model.degradation for model in models):
        yield section("Degradation", rows.degradation_rows(report), figures.degradation(report, keys))
    if any(model.parity for model in models):
        yield section("Parity", rows.parity_rows(models))
        for key, model in zip(keys, models, strict=True):
            if model.parity:
                yield tag("h3", "The frames that differ most for ", key)
                yield (tag("p", fault, class_="failed") for fault in model.parity.faults)
                yield _grid(figures.differences(model.parity, compared))
    if report.machine:
        yield tag("h2", "Machine"), table([], report.machine.items(), "plain facts")


def _verdict(passed: bool) -> Element:
    return tag("b", rows.verdict(passed), class_="passed" if passed else "failed")


def _grid(content: Content) -> Element:
    return tag("div", content, class_="grid")
