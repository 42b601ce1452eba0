"""The charts, tables and pictures of the page. They are built as a tree, so no text can become markup."""

import base64
from collections.abc import Iterable, Iterator, Sequence
from xml.etree.ElementTree import Element, fromstring

import cv2
import numpy as np

from rgbd_edge.bench.accuracy import Accuracy
from rgbd_edge.bench.protocols import Protocol
from rgbd_edge.bench.report.charts import Chart, Series, chart_svg, color_of
from rgbd_edge.bench.report.schema import ModelReport, Report
from rgbd_edge.bench.scoring import SHARES, missing
from rgbd_edge.bench.speed import DETECT, TOTAL
from rgbd_edge.core.detections import Detections
from rgbd_edge.core.errors import printable
from rgbd_edge.core.frame import Frame
from rgbd_edge.core.parity import Box, Parity
from rgbd_edge.runtime.outputs.drawing import annotate

Content = Element | str | None | Iterable["Content"]
MAX_CURVES = 100
_PICTURE_WIDTH_PX = 640


def tag(name: str, /, *content: Content, **attributes: object) -> Element:
    """Write `class_` for class, and `stroke_width` for stroke-width."""
    element = Element(name)
    for key, value in attributes.items():
        text = f"{value:.1f}" if isinstance(value, float) else printable(str(value))
        element.set(key.rstrip("_").replace("_", "-"), text)
    _append(element, content)
    return element


def _append(element: Element, content: Content) -> None:
    if isinstance(content, Element):
        element.append(content)
    elif isinstance(content, str) and len(element):
        element[-1].tail = (element[-1].tail or "") + printable(content)
    elif isinstance(content, str):
        element.text = (element.text or "") + printable(content)
    elif content is not None:
        for part in content:
            _append(element, part)


def keyed(shade: str, name: str) -> Element:
    """A name behind the color that stands for it in the charts."""
    return tag("span", tag("i", style=f"background:{shade}"), name, class_="key")


def table(head: Iterable[Content], rows: Iterable[Iterable[Content]]) -> Element:
    header = tag("tr", (tag("th", cell) for cell in head))
    body = (tag("tr", (tag("td", cell) for cell in row)) for row in rows)
    return tag("div", tag("table", header if len(header) else None, body), class_="scroll")


def figure(title: Content, *content: Content) -> Element:
    return tag("figure", tag("figcaption", title), content)


def drawn(chart: Chart) -> Element:
    svg = fromstring(chart_svg(chart))
    for element in svg.iter():  # HTML has no namespaces
        element.tag = element.tag.rpartition("}")[2]
        element.attrib = {key.rpartition("}")[2]: value for key, value in element.items()}
    svg.attrib = {"viewBox": svg.attrib["viewBox"], "role": "img", "aria-label": printable(chart.title)}
    return figure(chart.title, svg, tag("p", (keyed(color_of(one.color), one.name) for one in chart.series)))


def latency(models: Sequence[ModelReport]) -> Iterator[Element]:
    percents = np.linspace(0, 100, 201).tolist()
    series = [
        Series(model.name, np.percentile(model.latency.detect_ms, percents).tolist(), percents, number)
        for number, model in enumerate(models)
    ]
    yield drawn(
        Chart("Frames done within a time", series, _time_axis("detect", series) | {"ylabel": "frames, %"})
    )
    yield figure("Mean time by stage, from capture to output", _stage_bars(models))


def _time_axis(title: str, series: Sequence[Series]) -> dict[str, object]:
    times_ms = [ms for one in series for ms in one.xs]
    return {"xlabel": f"{title}, ms", "xscale": "log" if max(times_ms) > 30 * min(times_ms) else "linear"}


def _stage_bars(models: Sequence[ModelReport]) -> Iterator[Element]:
    stages = [stage for stage in models[0].latency.stages if stage not in (DETECT, TOTAL)]
    # Paler than the colors of models, and each far from the one before.
    shades = {stage: f"hsl({(200 + 137 * number) % 360} 45% 68%)" for number, stage in enumerate(stages)}
    longest_ms = max(model.latency.stages[TOTAL].mean_ms for model in models)
    for model in models:
        means_ms = {stage: timing.mean_ms for stage, timing in model.latency.stages.items()}
        yield tag("p", f"{model.name}: {means_ms[TOTAL]:.2f} ms", class_="bar-name")
        pieces = (
            tag(
                "i",
                style=f"width:{means_ms[stage] / longest_ms:.2%};background:{shade}",
                title=f"{stage}: {means_ms[stage]:.2f} ms",
            )
            for stage, shade in shades.items()
        )
        yield tag("div", pieces, class_="bar")
    yield tag("p", (keyed(shade, stage) for stage, shade in shades.items()))


def timelines(models: Sequence[ModelReport]) -> Iterator[Element]:
    """Whatever was read at least once: the rate, the temperature and each rail."""
    charts: dict[tuple[str, str], dict[int, dict[float, float]]] = {}
    for number, model in enumerate(models):
        for moment in model.sustained.timeline if model.sustained else ():
            health = moment.health
            readings = {
                ("Results a second", "FPS"): moment.fps,
                ("Hottest sensor", "°C"): health.temperature_c,
            }
            readings |= {(f"Power of {rail}", "W"): watts for rail, watts in health.power_w.items()}
            for key, value in readings.items():
                if value is not None:
                    charts.setdefault(key, {}).setdefault(number, {})[moment.time_s] = value
    for (title, unit), lines in charts.items():
        series = [
            Series(models[number].name, [*line], [*line.values()], number) for number, line in lines.items()
        ]
        top = 1.1 * max(max(one.ys) for one in series) or 1
        yield drawn(
            Chart(title, series, {"xlabel": "seconds", "ylabel": unit, "xlim": (0, None), "ylim": (0, top)})
        )


def accuracy_against_latency(models: Sequence[ModelReport]) -> Element:
    series = []
    for number, model in enumerate(models):
        if model.accuracy:
            time, ap = model.latency.stages[DETECT], model.accuracy.ap
            spans = ([time.p50_low_ms], [time.p50_high_ms]), ([ap.low], [ap.high])
            series.append(Series(model.name, [time.p50_ms], [ap.value], number, "dots", *spans))
    axes = _time_axis("detect p50", series) | {"ylabel": "COCO AP", "ylim": (0, 1.02)}
    return drawn(Chart("Accuracy against latency, with 95% intervals", series, axes))


def precision_recall(report: Report) -> list[Chart]:
    """A chart for each curve, up to `MAX_CURVES`."""
    results, axes = (
        report.results,
        {"xlabel": "recall", "ylabel": "precision", "xlim": (0, 1), "ylim": (0, 1.02)},
    )
    return [
        Chart(
            label,
            [
                Series(name, *one.curves[label].corners(), number)
                for number, (name, one) in enumerate(results)
            ],
            axes,
        )
        for label in list(results[0][1].curves)[:MAX_CURVES]
    ]


def degradation(models: Sequence[ModelReport], protocol: Protocol) -> Iterator[Element]:
    def cell(result: Accuracy) -> Element:
        value = result.figures[protocol.headline]
        shade = f"background:rgba(0,158,115,{0.8 * (value or 0):.2f})"
        return tag("span", "-" if value is None else f"{value:.3f}", class_="heat", style=shade)

    for number, model in enumerate(models):
        if grid := model.degradation:
            rows: list[list[Content]] = [
                [f"{row:.0%} no color", *(cell(grid[missing(row, one)]) for one in SHARES)] for row in SHARES
            ]
            head = [
                f"{protocol.title} with no depth in",
                *(f"{share:.0%}" for share in SHARES),
            ]
            yield figure(keyed(color_of(number), model.name), table(head, rows))


def worst_frames(parity: Parity, frames: Sequence[Frame]) -> Iterator[Element]:
    for worst in parity.worst_frames:
        sides = ("reference", worst.reference), ("model", worst.model)
        pictures = (figure(side, _picture(frames[worst.index], boxes, side)) for side, boxes in sides)
        yield figure(f"{worst.name}: {worst.agreement}", tag("div", pictures, class_="pair"))


def _picture(frame: Frame, boxes: list[Box], side: str) -> Element:
    labels = tuple(sorted({one.label for one in boxes}))
    found = Detections(
        np.array([one.box for one in boxes]).reshape(-1, 4),
        np.array([one.score for one in boxes]),
        np.array([labels.index(one.label) for one in boxes], int),
        np.full((len(boxes), 3), np.nan),
        labels,
    )
    picture = cv2.cvtColor(annotate(frame, found), cv2.COLOR_RGB2BGR)
    scale = min(1.0, _PICTURE_WIDTH_PX / frame.size_px[0])
    picture = cv2.resize(picture, None, fx=scale, fy=scale, interpolation=cv2.INTER_AREA)
    jpeg = cv2.imencode(".jpg", picture, [cv2.IMWRITE_JPEG_QUALITY, 80])[1].tobytes()
    return tag(
        "img", src=f"data:image/jpeg;base64,{base64.b64encode(jpeg).decode()}", alt=f"The {side}'s boxes"
    )
