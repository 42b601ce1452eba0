"""Limits on latency and AP, and an earlier report to hold a new one against."""

import math
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import msgspec

from rgbd_edge.bench.latency import DETECT, Timing
from rgbd_edge.bench.protocols import PROTOCOLS, Protocol, Result
from rgbd_edge.core.errors import InputError
from rgbd_edge.core.files import read_json

REPORT_VERSION = 1
MAX_REPORT_BYTES = 2**28


@dataclass(frozen=True)
class Check:
    subject: str
    finding: str
    passed: bool


@dataclass(frozen=True)
class Limits:
    """The last two apply with a baseline, and infinity switches either off."""

    max_latency_ms: float | None = None
    min_ap: float | None = None
    baseline: "Measured | None" = None
    max_slowdown_percent: float = 10.0
    max_ap_drop_points: float = 1.0

    def __post_init__(self) -> None:
        if self.min_ap is not None and not 0 <= self.min_ap <= 1:
            raise InputError(f"--min-ap runs from 0 to 1, as in 0.65, so {self.min_ap:g} is out of range.")
        others = self.max_latency_ms or 0, self.max_slowdown_percent, self.max_ap_drop_points
        if not all(limit >= 0 for limit in others):
            raise InputError("--max-latency-ms, --max-slowdown and --max-ap-drop take a number, 0 or more.")


class _Latency(msgspec.Struct):
    stages: dict[str, Timing]


class _Parity(msgspec.Struct):
    reference: str
    passed: bool


class _Entry(msgspec.Struct):
    model: str
    backend: str = ""
    latency: _Latency | None = None
    parity: _Parity | None = None
    result: Result | None = None

    @property
    def name(self) -> str:
        return f"{self.model} on {self.backend}" if self.backend else self.model

    @property
    def detect(self) -> Timing | None:
        return self.latency.stages.get(DETECT) if self.latency else None

    def figure(self, protocol: Protocol) -> float | None:
        return self.result.figures.get(protocol.headline) if self.result else None


class Measured(msgspec.Struct):
    """What limits read of a report, be it of models or of saved detections."""

    format_version: int
    protocol: str
    labels_digest: str | None = None
    machine: dict[str, str] = {}
    threads: int | None = None
    frame_size_px: tuple[int, int] | None = None
    models: list[_Entry] = []
    detections: str | None = None
    result: Result | None = None

    @property
    def entries(self) -> list[_Entry]:
        return self.models if self.detections is None else [_Entry(self.detections, result=self.result)]

    @property
    def timed_under(self) -> dict[str, object]:
        hardware = {
            name: self.machine.get(name) for name in ("board", "CPU", "vector units", "GPU", "power mode")
        }
        return hardware | {"threads": self.threads, "frame size": self.frame_size_px}

    @property
    def scored_under(self) -> dict[str, object]:
        return {"protocol": self.protocol, "digest of the labels": self.labels_digest}


def read_baseline(path: Path) -> Measured:
    baseline = read_json(path, Measured, "a report of rgbd-bench --json", MAX_REPORT_BYTES)
    if baseline.format_version > REPORT_VERSION:
        raise InputError(f"{path} is from a newer rgbd-edge. Upgrade this one.")
    return baseline


def is_report(path: Path) -> bool:
    with suppress(InputError):
        return bool(read_baseline(path))
    return False


def check_limits(report: Any, limits: Limits) -> list[Check]:
    """Parity is among the checks. A limit that cannot be checked fails."""
    now, checks = msgspec.convert(report, Measured, from_attributes=True), []
    for entry in now.entries:
        findings = [*_absolute(entry, PROTOCOLS[now.protocol], limits)]
        if limits.baseline is not None:
            findings += _against(limits.baseline, now, entry, limits)
        checks += [Check(entry.name, *finding) for finding in findings]
    return checks


def _absolute(entry: _Entry, protocol: Protocol, limits: Limits) -> Iterator[tuple[str, bool]]:
    if entry.parity:
        yield f"parity with {entry.parity.reference}", entry.parity.passed
    if limits.max_latency_ms is not None and entry.detect:
        p95_ms = entry.detect.p95_ms
        yield (
            f"detect p95 is {p95_ms:.2f} ms (limit {limits.max_latency_ms:g})",
            p95_ms <= limits.max_latency_ms,
        )
    if limits.min_ap is not None:
        value = entry.figure(protocol)
        stated = "has no value" if value is None else f"is {value:.3f}"
        passed = value is not None and value >= limits.min_ap
        yield f"{protocol.titles[protocol.headline]} {stated} (least {limits.min_ap:g})", passed


def _against(before: Measured, now: Measured, entry: _Entry, limits: Limits) -> Iterator[tuple[str, bool]]:
    old = _counterpart(entry, before.entries, alone=len(now.entries) == 1)
    if old is None:
        yield f"the baseline has no such model, only {', '.join(one.name for one in before.entries)}", False
        return
    if entry.detect and limits.max_slowdown_percent < math.inf:
        if (change := _changed(before.timed_under, now.timed_under)) or not old.detect:
            yield (
                f"latency cannot be compared: {change}. Record a new baseline, or add --max-slowdown inf",
                False,
            )
        else:
            percent = 100 * (entry.detect.p50_ms / max(old.detect.p50_ms, 1e-9) - 1)
            noise = entry.detect.p50_low_ms <= old.detect.p50_high_ms
            times = f"from {old.detect.p50_ms:.2f} to {entry.detect.p50_ms:.2f} ms, {percent:+.0f}%"
            excuse = "; the intervals overlap" if noise and percent > limits.max_slowdown_percent else ""
            yield (
                f"detect p50 went {times} (limit {limits.max_slowdown_percent:+g}%{excuse})",
                percent <= limits.max_slowdown_percent or noise,
            )
    if (old.result or entry.result) and limits.max_ap_drop_points < math.inf:
        protocol, change = PROTOCOLS[now.protocol], _changed(before.scored_under, now.scored_under)
        title, was, value = protocol.titles[protocol.headline], old.figure(protocol), entry.figure(protocol)
        if change or was is None or value is None:
            cause = change or "one report has no value"
            yield f"{title} cannot be compared: {cause}. Score both alike, or add --max-ap-drop inf", False
        else:
            points = 100 * (value - was)
            yield (
                f"{title} went from {was:.3f} to {value:.3f}, {points:+.1f} points "
                f"(limit -{limits.max_ap_drop_points:g})",
                -points <= limits.max_ap_drop_points,
            )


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
