"""The charts, tables and pictures of the page. They are built as a tree, so no text can become markup."""

import base64
from collections.abc import Iterable, Iterator, Sequence
from xml.etree.ElementTree import Element, fromstring

import cv2
import numpy as np

from rgbd_edge.bench.accuracy import Accuracy
from rgbd_edge.bench.outcomes import AtThreshold
from rgbd_edge.bench.protocols import PROTOCOLS
from rgbd_edge.bench.report.charts import Chart, Series, chart_svg, color_of
from rgbd_edge.bench.report.schema import Report
from rgbd_edge.bench.scoring import SHARES, missing
from rgbd_edge.bench.speed import DETECT, TOTAL
from rgbd_edge.core.errors import printable
from rgbd_edge.core.frame import Frame
from rgbd_edge.core.images import depth_picture
from rgbd_edge.core.parity import Parity
from rgbd_edge.datasets.dataset import Dataset

Content = Element | str | None | Iterable["Content"]
MAX_CURVES = 100
_MAX_CONFUSED = 12
_PICTURE_WIDTH_PX, _LETTER_PX, _LINE_PX = 640, 10, 16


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


def table(head: Iterable[Content], rows: Iterable[Iterable[Content]], kind: str) -> Element:
    """`kind` is the style sheet's name for its layout."""
    header = tag("tr", (tag("th", cell) for cell in head))
    body = (tag("tr", (tag("td", cell) for cell in row)) for row in rows)
    return tag("div", tag("table", header if len(header) else None, body), class_=kind)


def figure(title: Content, *content: Content) -> Element:
    return tag("figure", tag("figcaption", title), content)


def drawn(chart: Chart) -> Element:
    svg = fromstring(chart_svg(chart))
    for element in svg.iter():  # HTML has no namespaces
        element.tag = element.tag.rpartition("}")[2]
        element.attrib = {key.rpartition("}")[2]: value for key, value in element.items()}
    svg.attrib = {"viewBox": svg.attrib["viewBox"], "role": "img", "aria-label": printable(chart.title)}
    return figure(chart.title, svg, tag("p", (keyed(color_of(one.color), one.name) for one in chart.series)))


def latency(report: Report) -> Iterator[Element]:
    models, names = report.models, report.names
    percents = np.linspace(0, 100, 201).tolist()
    series = [
        Series(names[number], np.percentile(model.latency.detect_ms, percents).tolist(), percents, number)
        for number, model in enumerate(models)
    ]
    yield drawn(
        Chart("Frames done within a time", series, _time_axis("detect", series) | {"ylabel": "frames, %"})
    )
    yield figure("Mean time by stage, from capture to output", _stage_bars(report))


def _time_axis(title: str, series: Sequence[Series]) -> dict[str, object]:
    times_ms = [ms for one in series for ms in one.xs]
    return {"xlabel": f"{title}, ms", "xscale": "log" if max(times_ms) > 30 * min(times_ms) else "linear"}


def _stage_bars(report: Report) -> Iterator[Element]:
    models, names = report.models, report.names
    stages = [stage for stage in models[0].latency.stages if stage not in (DETECT, TOTAL)]
    # Paler than the colors of models, and each far from the one before.
    shades = {stage: f"hsl({(200 + 137 * number) % 360} 45% 68%)" for number, stage in enumerate(stages)}
    longest_ms = max(model.latency.stages[TOTAL].mean_ms for model in models)
    for model, name in zip(models, names, strict=True):
        means_ms = {stage: timing.mean_ms for stage, timing in model.latency.stages.items()}
        yield tag("p", f"{name}: {means_ms[TOTAL]:.2f} ms", class_="bar-name")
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


def timelines(report: Report) -> Iterator[Element]:
    """Whatever was read at least once: the rate, the temperature and each rail."""
    models, names = report.models, report.names
    charts: dict[tuple[str, str], dict[int, dict[float, float]]] = {}
    for number, model in enumerate(models):
        for moment in model.sustained.timeline if model.sustained else ():
            health = moment.health
            readings = {
                ("Results a second", "FPS"): moment.fps,
                ("Hottest sensor", "°C"): health.temperature_c,
                ("GPU clock", "MHz"): health.gpu_clock_mhz,
            }
            readings |= {(f"Power of {rail}", "W"): watts for rail, watts in health.power_w.items()}
            for key, value in readings.items():
                if value is not None:
                    charts.setdefault(key, {}).setdefault(number, {})[moment.time_s] = value
    for (title, unit), lines in charts.items():
        series = [Series(names[number], [*line], [*line.values()], number) for number, line in lines.items()]
        top = 1.1 * max(max(one.ys) for one in series) or 1
        yield drawn(
            Chart(
                title,
                series,
                {
                    "xlabel": "seconds",
                    "ylabel": unit,
                    "xlim": (0, 1.05 * max(max(one.xs) for one in series)),
                    "ylim": (0, top),
                },
            )
        )


def accuracy_against_latency(report: Report) -> Element:
    models, names = report.models, report.names
    series = []
    for number, model in enumerate(models):
        if model.accuracy:
            time, ap = model.latency.stages[DETECT], model.accuracy.ap
            spans = ([time.p50_low_ms], [time.p50_high_ms]), ([ap.low], [ap.high])
            series.append(Series(names[number], [time.p50_ms], [ap.value], number, "dots", *spans))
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
                for number, (name, one) in enumerate(zip(report.names, results, strict=True))
            ],
            axes,
        )
        for label in list(results[0].curves)[:MAX_CURVES]
    ]


def degradation(report: Report, keys: Sequence[Element]) -> Iterator[Element]:
    protocol = PROTOCOLS[report.protocol]

    def cell(result: Accuracy) -> Element:
        value = result.figures[protocol.headline]
        return _heat("-" if value is None else f"{value:.3f}", value or 0)

    head = [f"{protocol.title} with no depth in", *(f"{share:.0%}" for share in SHARES)]
    for key, model in zip(keys, report.models, strict=True):
        if grid := model.degradation:
            rows: list[list[Content]] = [
                [f"{row:.0%} no color", *(cell(grid[missing(row, one)]) for one in SHARES)] for row in SHARES
            ]
            yield figure(key, table(head, rows, "plain"))


def confusion(key: Element, outcome: AtThreshold) -> Element:
    """Rows are what was labelled, and columns what was found. Past a dozen classes, the most mistaken."""
    counts = {(one.labelled, one.found): one.count for one in outcome.confusion}
    mistakes = {label: one.objects - one.found + one.false_alarms for label, one in outcome.per_class.items()}
    shown = set(sorted(mistakes, key=mistakes.__getitem__, reverse=True)[:_MAX_CONFUSED])
    labels: list[str | None] = [*(label for label in mistakes if label in shown), None]

    def row(labelled: str | None) -> Iterator[Content]:
        yield labelled or "no object"
        whole = sum(count for (one, _), count in counts.items() if one == labelled)
        for found in labels:
            count = counts.get((labelled, found), 0)
            yield _heat(str(count), count / whole, right=labelled == found) if count else ""

    head: list[Content] = ["labelled ↓ found →", *(tag("span", label or "missed") for label in labels)]
    part = (
        f", the {len(shown)} most mistaken of {len(mistakes)} classes" if len(shown) < len(mistakes) else ""
    )
    return figure(["Confusion of ", key, part], table(head, map(row, labels), "matrix"))


def _heat(text: str, share: float, right: bool = True) -> Element:
    rgb = "0,158,115" if right else "213,94,0"
    return tag("span", text, class_="heat", style=f"background:rgba({rgb},{0.05 + 0.65 * share:.2f})")


def mistakes(outcome: AtThreshold, dataset: Dataset) -> Iterator[Element]:
    for worst in outcome.worst_frames:
        boxes = []
        for one in worst.outcomes:
            right = one.labelled == one.found
            if one.labelled_box:
                boxes.append(
                    (one.labelled_box, "label" if right else "missed", "" if right else one.labelled or "")
                )
            if one.found_box:
                boxes.append(
                    (
                        one.found_box,
                        "right" if right else "false",
                        "" if right else f"{one.found} {one.score:.2f}",
                    )
                )
        legend = {"label": "label", "right": "found", "missed": "missed label", "false": "false box"}
        title = f"{worst.name}: {worst.mistakes} mistake{'s' * (worst.mistakes != 1)}"
        yield _picture(title, dataset[worst.index].frame, boxes, legend)


def differences(parity: Parity, frames: Sequence[Frame]) -> Iterator[Element]:
    for worst in parity.worst_frames:
        boxes = [(one.box, "right", f"{one.label} {one.score:.2f}") for one in worst.model]
        boxes += [(one.box, "missed", f"{one.score:.2f}") for one in worst.reference]
        title = f"{worst.name}: {worst.agreement}{'' if boxes else ', all below the threshold'}"
        legend = {"missed": "reference", "right": "model"}
        yield _picture(title, frames[worst.index], boxes, legend)


def _picture(
    title: str, frame: Frame, boxes: Iterable[tuple[list[float], str, str]], legend: dict[str, str]
) -> Element:
    """Each box comes with its style and its caption. They are drawn over the picture, so they stay sharp."""
    pixels = frame.color if frame.color is not None else depth_picture(np.asarray(frame.depth))
    scale = _PICTURE_WIDTH_PX / frame.size_px[0]
    width, height = _PICTURE_WIDTH_PX, max(1, round(frame.size_px[1] * scale))
    small = cv2.resize(pixels, (width, height), interpolation=cv2.INTER_AREA) if scale < 1 else pixels
    jpeg = cv2.imencode(".jpg", cv2.cvtColor(small, cv2.COLOR_RGB2BGR), [cv2.IMWRITE_JPEG_QUALITY, 80])[1]
    address = f"data:image/jpeg;base64,{base64.b64encode(jpeg.tobytes()).decode()}"
    outlines, captions, taken = [], [], list[tuple[float, float, float]]()
    for box, style, caption in boxes:
        left, top, right, bottom = (scale * one for one in box)
        outlines.append(tag("rect", x=left, y=top, width=right - left, height=bottom - top, class_=style))
        # What was expected is named at its bottom and what was found at its top, so that both can be read.
        y = min(bottom + 15, height - 4) if style == "missed" else max(top - 4, 15)
        x = max(0.0, min(left, width - _LETTER_PX * len(caption)))
        if caption:
            end = x + _LETTER_PX * len(caption)
            # The nearest line on which it covers no other caption.
            lines = sorted(
                np.arange(y % _LINE_PX + _LINE_PX, height, _LINE_PX).tolist(), key=lambda one: abs(one - y)
            )
            beside = [other_y for other_x, other_end, other_y in taken if x < other_end and other_x < end]
            y = next((one for one in lines if all(abs(one - other) >= _LINE_PX for other in beside)), y)
            taken.append((x, end, y))
            captions.append(tag("text", caption, x=x, y=y, class_=style))
    image = tag("image", href=address, width=width, height=height)
    svg = tag(
        "svg",
        image,
        outlines,
        captions,
        viewBox=f"0 0 {width} {height}",
        class_="picture",
        role="img",
        aria_label=title,
    )
    keys = (tag("span", tag("i", class_=style), name, class_="key") for style, name in legend.items())
    return figure(title, svg, tag("p", keys))
