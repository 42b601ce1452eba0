"""The charts and pictures of a report."""

import base64
from collections.abc import Iterator, Sequence
from xml.etree.ElementTree import Element

import cv2
import numpy as np

from rgbd_edge.bench.accuracy import Interval
from rgbd_edge.bench.degradation import SHARES, missing
from rgbd_edge.bench.latency import DETECT, TOTAL
from rgbd_edge.bench.page.charts import Axis, Line, crosses, lines, stacks
from rgbd_edge.bench.page.markup import Content, color, figure, keyed, table, tag
from rgbd_edge.bench.protocols import Protocol, Result
from rgbd_edge.bench.reference import Box, Comparison
from rgbd_edge.bench.report import ModelReport
from rgbd_edge.core.detections import Detections
from rgbd_edge.core.frame import Frame
from rgbd_edge.runtime.outputs.drawing import annotate

MAX_CURVES = 100
_PICTURE_WIDTH_PX = 640


def latency(models: Sequence[ModelReport]) -> Iterator[Element]:
    curves = {
        number: (model.name, (sorted(times_ms), np.linspace(0, 100, len(times_ms) + 1)[1:].tolist()))
        for number, model in enumerate(models)
        for times_ms in [model.latency.detect_ms]
    }
    across = Axis.over(
        "detect, ms", (ms for model in models for ms in model.latency.detect_ms), from_zero=False
    )
    yield figure("Frames done within a time", lines(across, Axis.over("frames, %", [100]), curves))
    means_ms = [
        (
            model.name,
            {
                stage: one.mean_ms
                for stage, one in model.latency.stages.items()
                if stage not in (DETECT, TOTAL)
            },
        )
        for model in models
    ]
    yield figure("Mean time by stage, from capture to output", stacks(means_ms, "ms"))


def timelines(models: Sequence[ModelReport]) -> Iterator[Element]:
    """Whatever was read at least once: the rate, the temperature and each rail."""
    charts: dict[tuple[str, str], dict[int, tuple[str, tuple[list[float], list[float]]]]] = {}
    for number, model in enumerate(models):
        for moment in model.sustained.timeline if model.sustained else ():
            readings = {
                ("Results a second", "FPS"): moment.fps,
                ("Hottest sensor", "°C"): moment.health.temperature_c,
            }
            readings |= {(f"Power of {rail}", "W"): watts for rail, watts in moment.health.power_w.items()}
            for key, value in readings.items():
                if value is not None:
                    _, (times_s, values) = charts.setdefault(key, {}).setdefault(
                        number, (model.name, ([], []))
                    )
                    times_s.append(moment.time_s)
                    values.append(value)
    for (title, unit), named in charts.items():
        across, up = (
            Axis.over(name, (v for _, line in named.values() for v in line[side]))
            for side, name in enumerate(("s", unit))
        )
        yield figure(title, lines(across, up, named))


def accuracy_against_latency(models: Sequence[ModelReport]) -> Iterator[Element]:
    points = [
        (model.name, Interval(timing.p50_ms, timing.p50_low_ms, timing.p50_high_ms), model.accuracy.ap)
        for model in models
        if model.accuracy and (timing := model.latency.stages[DETECT])
    ]
    times_ms = [end for _, one, _ in points for end in (0.9 * one.low, 1.1 * one.high)]
    across, up = Axis.over("detect p50, ms", times_ms, from_zero=False), Axis.over("COCO AP", [1])
    yield figure("Accuracy against latency, with 95% intervals", crosses(across, up, points))


def precision_recall(results: Sequence[tuple[str, Result]]) -> Iterator[Element]:
    across, up = Axis.over("recall", [1]), Axis.over("precision", [1])
    for label in list(results[0][1].curves)[:MAX_CURVES]:
        curves: dict[int, tuple[str, Line]] = {
            number: (name, result.curves[label].corners()) for number, (name, result) in enumerate(results)
        }
        yield figure(f"Precision and recall: {label}", lines(across, up, curves))


def degradation(models: Sequence[ModelReport], protocol: Protocol) -> Iterator[Element]:
    def cell(result: Result) -> Element:
        value = result.figures[protocol.headline]
        shade = f"background:rgba(0,158,115,{0.8 * (value or 0):.2f})"
        return tag("span", "-" if value is None else f"{value:.3f}", class_="heat", style=shade)

    for number, model in enumerate(models):
        if grid := model.degradation:
            rows: list[list[Content]] = [
                [f"{row:.0%} no color", *(cell(grid[missing(row, one)]) for one in SHARES)] for row in SHARES
            ]
            head = [
                f"{protocol.titles[protocol.headline]} with no depth in",
                *(f"{share:.0%}" for share in SHARES),
            ]
            yield figure(keyed(color(number), model.name), table(head, rows))


def worst_frames(parity: Comparison, frames: Sequence[Frame]) -> Iterator[Element]:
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
