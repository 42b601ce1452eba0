"""Limits on latency and AP, and an earlier report to hold a new one against."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from rgbd_edge.bench.accuracy import Accuracy
from rgbd_edge.bench.protocols import PROTOCOLS
from rgbd_edge.bench.report.schema import Check, Report
from rgbd_edge.bench.speed import DETECT, Timing
from rgbd_edge.core.errors import InputError, require_number
from rgbd_edge.core.parity import Interval, Parity, loses_ap

MAX_SLOWDOWN_PERCENT, MAX_AP_DROP_POINTS = 10.0, 1.0
_HARDWARE = ("board", "CPU", "vector units", "GPU", "power mode")


@dataclass(frozen=True)
class Limits:
    """The last two apply with a baseline, and infinity switches either off."""

    max_latency_ms: float | None = None
    min_ap: float | None = None
    baseline: Report | None = None
    max_slowdown_percent: float | None = None
    max_ap_drop_points: float | None = None

    def __post_init__(self) -> None:
        require_number("min_ap", self.min_ap, 0, 1)
        for name in "max_latency_ms", "max_slowdown_percent", "max_ap_drop_points":
            require_number(name, None if getattr(self, name) == math.inf else getattr(self, name), 0)
        if self.baseline is None and (self.max_slowdown_percent, self.max_ap_drop_points) != (None, None):
            raise InputError(
                "`max_slowdown_percent` and `max_ap_drop_points` need an earlier report. Give `baseline`."
            )


class _Entry(NamedTuple):
    """A model or a file of detections. `figure` is the protocol's first."""

    model: str
    backend: str
    detect: Timing | None
    parity: Parity | None
    scored: bool
    figure: float | None

    @property
    def name(self) -> str:
        return f"{self.model} on {self.backend}" if self.backend else self.model


def check_limits(report: Report, limits: Limits) -> list[Check]:
    """Parity is among the checks. A limit that cannot be checked fails."""
    checks = []
    for entry in _entries(report):
        findings = [*_absolute(entry, PROTOCOLS[report.protocol].title, limits)]
        if limits.baseline is not None:
            nothing = "nothing was compared with the baseline. Give `data`, or leave a limit on", False
            findings += [*_against(limits.baseline, report, entry, limits)] or [nothing]
        checks += [Check(entry.name, *finding) for finding in findings]
    return checks


def _entries(report: Report) -> list[_Entry]:
    key = PROTOCOLS[report.protocol].headline if report.protocol in PROTOCOLS else ""

    def scored(result: Accuracy | None) -> tuple[bool, float | None]:
        return result is not None, result.figures.get(key) if result else None

    entries = [
        _Entry(one.model, one.backend, one.latency.stages[DETECT], one.parity, *scored(one.result))
        for one in report.models
    ]
    return entries or [_Entry(report.detections or "", "", None, None, *scored(report.result))]


def _absolute(entry: _Entry, title: str, limits: Limits) -> Iterator[tuple[str, bool]]:
    if entry.parity:
        yield f"parity with {entry.parity.reference}", entry.parity.passed
    if limits.max_latency_ms is not None and entry.detect:
        p95_ms = entry.detect.p95_ms
        yield (
            f"detect p95 is {p95_ms:.2f} ms (limit {limits.max_latency_ms:g})",
            p95_ms <= limits.max_latency_ms,
        )
    if limits.min_ap is not None:
        stated = "has no value" if entry.figure is None else f"is {entry.figure:.3f}"
        passed = entry.figure is not None and entry.figure >= limits.min_ap
        yield f"{title} {stated} (least {limits.min_ap:g})", passed


def _against(before: Report, now: Report, entry: _Entry, limits: Limits) -> Iterator[tuple[str, bool]]:
    old = _counterpart(entry, _entries(before), alone=len(now.models) <= 1)
    if old is None:
        yield f"the baseline has no such model, only {', '.join(one.name for one in _entries(before))}", False
        return
    percent = MAX_SLOWDOWN_PERCENT if limits.max_slowdown_percent is None else limits.max_slowdown_percent
    points = MAX_AP_DROP_POINTS if limits.max_ap_drop_points is None else limits.max_ap_drop_points
    if entry.detect and percent < math.inf:
        if (change := _changed(_timed_under(before, before), _timed_under(now, before))) or not old.detect:
            remedy = "Record a new baseline, or set `max_slowdown_percent` to inf"
            yield f"latency cannot be compared: {change}. {remedy}", False
        else:
            yield _slowdown(old.detect, entry.detect, percent)
    if (old.scored or entry.scored) and points < math.inf:
        title, was, value = PROTOCOLS[now.protocol].title, old.figure, entry.figure
        if (change := _changed(_scored_under(before), _scored_under(now))) or was is None or value is None:
            if change and now.skipped_classes != before.skipped_classes:
                change = "other classes were scored"
            remedy = "Score both alike, or set `max_ap_drop_points` to inf"
            yield f"{title} cannot be compared: {change or 'one report has no value'}. {remedy}", False
        else:
            went = f"from {was:.3f} to {value:.3f}, {100 * (value - was):+.1f} points"
            yield (
                f"{title} went {went} (limit -{points:g})",
                not loses_ap(Interval.exact(value - was), points),
            )


def _slowdown(before: Timing, now: Timing, max_percent: float) -> tuple[str, bool]:
    percent = 100 * (now.p50_ms / max(before.p50_ms, 1e-9) - 1)
    noise = percent > max_percent and now.p50_low_ms <= before.p50_high_ms
    went = f"from {before.p50_ms:.2f} to {now.p50_ms:.2f} ms, {percent:+.0f}%"
    excuse = "; the intervals overlap" if noise else ""
    return f"detect p50 went {went} (limit {max_percent:+g}%{excuse})", percent <= max_percent or noise


def _timed_under(report: Report, baseline: Report) -> dict[str, object]:
    names = [*_HARDWARE, *baseline.machine.keys() & {"GPU clock"}]  # which not every baseline records
    hardware: dict[str, object] = {name: report.machine.get(name) for name in names}
    return hardware | {"threads": report.threads, "frame size": report.frame_size_px}


def _scored_under(report: Report) -> dict[str, object]:
    return {"protocol": report.protocol, "digest of the labels": report.labels_digest}


def _counterpart(entry: _Entry, earlier: list[_Entry], alone: bool) -> _Entry | None:
    """By path and back end, or else by the file's name. Two reports of one model each always pair up."""
    same_file = [one for one in earlier if Path(one.model).name == Path(entry.model).name]
    for found in (
        [one for one in earlier if one.name == entry.name][:1],
        [one for one in same_file if one.backend == entry.backend],
        same_file,
        earlier if alone else [],
    ):
        if len(found) == 1:
            return found[0]
    return None


def _changed(before: dict[str, object], now: dict[str, object]) -> str:
    return ", ".join(f"{key} was {before[key]} and is {now[key]}" for key in now if now[key] != before[key])
