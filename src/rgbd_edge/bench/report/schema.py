"""A report, as `benchmark` returns it, as its JSON file holds it, and as a baseline is read."""

from dataclasses import dataclass, field
from datetime import datetime, timezone
from pathlib import Path

import msgspec

from rgbd_edge.bench.accuracy import Accuracy
from rgbd_edge.bench.outcomes import AtThreshold
from rgbd_edge.bench.speed import Latency, Sustained
from rgbd_edge.bench.startup import Startup
from rgbd_edge.core.errors import InputError
from rgbd_edge.core.files import read_json
from rgbd_edge.core.parity import Interval, Parity
from rgbd_edge.core.spec import Inputs, Precision

REPORT_VERSION = 1
MAX_REPORT_BYTES = 2**28


@dataclass(frozen=True)
class ApSummary:
    """COCO's figures, whatever the protocol: with their intervals, and with each sensor blanked.

    Attributes:
        gap_to_best: This AP minus that of the run's most accurate model. None for that model.
    """

    frames: int
    ap: Interval
    ap50: Interval
    per_class: dict[str, float]
    ap_without_color: float
    ap_without_depth: float
    gap_to_best: Interval | None = None


@dataclass
class ModelReport:
    """One model on one back end. A part is None where it was not measured.

    Attributes:
        result: By the report's protocol.
        degradation: The same under each condition of damage.
        inputs: The sensors that the model reads.
        at_threshold: Precision, recall, counts and confusions at the model's `threshold`.
    """

    model: str
    backend: str
    precision: Precision
    input_size_px: tuple[int, int]
    latency: Latency
    startup: Startup
    sustained: Sustained | None = None
    accuracy: ApSummary | None = None
    result: Accuracy | None = None
    degradation: dict[str, Accuracy] | None = None
    parity: Parity | None = None
    inputs: Inputs | None = None
    threshold: float | None = None
    at_threshold: AtThreshold | None = None


@dataclass(frozen=True)
class Check:
    """The outcome of parity or of one limit, for one model."""

    subject: str
    finding: str
    passed: bool


@dataclass(kw_only=True)
class Report:
    """All that one run of the bench found.

    Attributes:
        summary: The findings as sentences. Printing the report shows them.
        source: What the timed frames came from.
        classes: Those of the dataset `data` that were scored.
        skipped_classes: The others.
        labels_digest: Equal in two reports that were scored on the same labels.
        frames: How many labelled frames were scored.
        models: One for each model on each back end. Empty where saved detections were scored.
        detections: The saved detections that were scored, if any.
        result: Their accuracy.
        at_threshold: Their precision, recall, counts and confusions.
    """

    summary: list[str] = field(default_factory=list)
    created: str = field(default_factory=lambda: datetime.now(timezone.utc).isoformat(timespec="seconds"))
    machine: dict[str, str] = field(default_factory=dict)
    threads: int | None = None
    source: str | None = None
    frame_size_px: tuple[int, int] | None = None
    protocol: str
    data: str | None = None
    split: str | None = None
    classes: list[str] = field(default_factory=list)
    skipped_classes: list[str] = field(default_factory=list)
    labels_digest: str | None = None
    frames: int | None = None
    models: list[ModelReport] = field(default_factory=list)
    detections: str | None = None
    result: Accuracy | None = None
    at_threshold: AtThreshold | None = None
    checks: list[Check] = field(default_factory=list)
    format_version: int = REPORT_VERSION

    def __str__(self) -> str:
        return "\n".join(self.summary)

    @property
    def names(self) -> list[str]:
        """The shortest name that tells each model from the others, or that of the detections."""
        paths = {one.model for one in self.models}
        whole = len({Path(path).name for path in paths}) < len(paths)
        short = [one.model if whole else Path(one.model).name for one in self.models]
        named = [
            f"{name} on {one.backend}" if short.count(name) > 1 else name
            for name, one in zip(short, self.models, strict=True)
        ]
        return named or [self.detections or ""]

    @property
    def at_thresholds(self) -> list[AtThreshold]:
        """One for each of `names`, if there were labels."""
        return [one for one in (self.at_threshold, *(model.at_threshold for model in self.models)) if one]

    @property
    def passed(self) -> bool:
        """Whether parity and every limit held."""
        return all(check.passed for check in self.checks)

    @property
    def results(self) -> list[Accuracy]:
        """One for each of `names`, if there were labels."""
        return [one for one in (self.result, *(model.result for model in self.models)) if one]


class _Versioned(msgspec.Struct):
    format_version: int


def read_report(path: Path) -> Report:
    what = "a JSON report of rgbd-bench"
    if read_json(path, _Versioned, what, MAX_REPORT_BYTES).format_version > REPORT_VERSION:
        raise InputError(f"{path} is from a newer rgbd-edge. Upgrade this one.")
    return read_json(path, Report, what)
