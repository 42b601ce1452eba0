"""The sentences that open a report: which model is faster, whether accuracy was kept, and on which data."""

from collections.abc import Iterable, Iterator, Sequence

import numpy as np

from rgbd_edge.bench.protocols import COCO, PROTOCOLS
from rgbd_edge.bench.report.schema import Report
from rgbd_edge.bench.speed import DETECT, Latency
from rgbd_edge.core.errors import printable

_MOST_NAMED = 8
_NOTICEABLE_POINTS = 0.5


def summarize(report: Report) -> list[str]:
    """A short paragraph for each question that the report can answer."""
    topics = _failures, _speed, _accuracy, _kept, _sensors, _threshold
    return [printable(text) for topic in topics if (text := " ".join(topic(report)))]


def _failures(report: Report) -> Iterator[str]:
    if failed := [one for one in report.checks if not one.passed]:
        yield "This check failed:" if len(failed) == 1 else f"These {len(failed)} checks failed:"
        yield "; ".join(f"{one.finding} ({one.subject})" for one in failed) + "."


def _speed(report: Report) -> Iterator[str]:
    named = list(zip(report.models, report.names, strict=False))
    if not named:
        return
    (fastest, winner), *others = sorted(named, key=lambda pair: pair[0].latency.stages[DETECT].p50_ms)
    best_ms = fastest.latency.stages[DETECT].p50_ms
    yield f"{winner} takes {best_ms:.2f} ms from a frame to boxes with positions."
    for model, name in others:
        time_ms = model.latency.stages[DETECT].p50_ms
        doubt = "" if _steadily_faster(fastest.latency, model.latency) else ", but noise could explain that"
        yield f"That is {time_ms / best_ms:.2f} times as fast as {name} ({time_ms:.2f} ms){doubt}."
    behind = [
        f"{run.fps:.1f} FPS with {name} (slowest stage: {model.latency.slowest_stage})"
        for model, name in named
        if (run := model.sustained) and run.dropped > 0.05 * run.frames
    ]
    if behind:
        yield f"The pipeline did not keep up with its source, and gave {_listed(behind)}."


def _steadily_faster(first: Latency, second: Latency) -> bool:
    """Both met the same frames in turn. Chance wins nine of ten stretches in about one run of a hundred."""
    leads_ms = np.subtract(second.detect_ms, first.detect_ms)
    return len(leads_ms) >= 10 and sum(np.median(one) > 0 for one in np.array_split(leads_ms, 10)) >= 9


def _accuracy(report: Report) -> Iterator[str]:
    if not report.results:
        yield "Accuracy was not measured, as no labelled data was given."
        return
    protocol = PROTOCOLS[report.protocol]
    values = [result.figures[protocol.headline] for result in report.results]
    figures = ["no value" if value is None else f"{value:.3f}" for value in values]
    where = f"the {report.split} split of {report.data}" if report.split else report.data
    by = "" if report.protocol == COCO else f" by the {report.protocol} protocol"
    each = _listed(f"{figure} for {name}" for figure, name in zip(figures, report.names, strict=True))
    yield f"On the {report.frames} frames of {where}, {protocol.title}{by} is {each}."
    if report.skipped_classes:
        count = len(report.classes) + len(report.skipped_classes)
        yield (
            f"That covers {len(report.classes)} of the dataset's {count} classes: {_some(report.classes)}. "
            f"A model does not know the others, or they were not asked for: {_some(report.skipped_classes)}."
        )
    scored = [
        (model.accuracy, name)
        for model, name in zip(report.models, report.names, strict=False)
        if model.accuracy
    ]
    best = next((name for accuracy, name in scored if not accuracy.gap_to_best), None)
    for accuracy, name in scored:
        if gap := accuracy.gap_to_best:
            sure = "more than chance explains" if gap.high < 0 else "which is within chance"
            yield f"In COCO's AP, {name} is {abs(100 * gap.value):.1f} points behind {best}, {sure}."


def _kept(report: Report) -> Iterator[str]:
    for model, name in zip(report.models, report.names, strict=False):
        if not (parity := model.parity):
            continue
        if parity.passed:
            yield f"{name} matches its reference {parity.reference} within the {parity.precision} limits."
        else:
            yield f"{name} does not match its reference {parity.reference}: {'; '.join(parity.faults)}."
        if parity.ap_change and parity.reference_ap is not None:
            points = 100 * parity.ap_change.value
            change = (
                f"{abs(points):.1f} points {'above' if points > 0 else 'below'}"
                if abs(points) >= 0.05
                else "equal to"
            )
            yield f"Its AP is {change} the reference's {parity.reference_ap:.3f}."


def _sensors(report: Report) -> Iterator[str]:
    for model, name in zip(report.models, report.names, strict=False):
        if not (accuracy := model.accuracy):
            continue
        if model.inputs != "both":
            yield f"{name} reads only {model.inputs}."
            continue
        points = 100 * (accuracy.ap.value - accuracy.ap_without_depth)
        if abs(points) < _NOTICEABLE_POINTS:
            yield f"Depth adds nothing measurable to {name} on these frames."
        else:
            yield f"Without depth, {name} {'loses' if points > 0 else 'gains'} {abs(points):.1f} AP points."
        yield (
            f"Its AP is {accuracy.ap_without_depth:.3f} with depth blanked, "
            f"and {accuracy.ap_without_color:.3f} with color blanked."
        )


def _threshold(report: Report) -> Iterator[str]:
    for outcome, name in zip(report.at_thresholds, report.names, strict=False):
        total, at = outcome.total, f"At a threshold of {outcome.threshold:g}, {name}"
        if outcome.precision is None:
            yield (
                f"{at} finds nothing: its best score is {outcome.best_score:.2f}. "
                "Lower the threshold, or train for longer."
            )
        else:
            yield (
                f"{at} finds {total.found} of {total.objects} objects (recall {outcome.recall or 0:.0%}), "
                f"and {total.false_alarms} of its {total.found + total.false_alarms} boxes are false "
                f"(precision {outcome.precision:.0%})."
            )
    for model, name in zip(report.models, report.names, strict=False):
        if model.latency.boxes == 0 and not (model.at_threshold and model.at_threshold.precision is None):
            yield (
                f"At a threshold of {model.threshold:g}, {name} finds nothing in the timed frames, "
                "so their times leave out locating and tracking objects."
            )


def _listed(parts: Iterable[str]) -> str:
    *first, last = parts
    return f"{', '.join(first)} and {last}" if first else last


def _some(labels: Sequence[str]) -> str:
    more = [f"{len(labels) - _MOST_NAMED} more"] if len(labels) > _MOST_NAMED else []
    return _listed([*labels[:_MOST_NAMED], *more])
