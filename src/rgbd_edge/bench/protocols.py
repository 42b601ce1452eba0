"""The ways to score detections. A new one is a function and a row in `PROTOCOLS`."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from hashlib import sha256
from statistics import fmean

import numpy as np

from rgbd_edge.bench.accuracy import evaluate
from rgbd_edge.bench.curve import Envelope
from rgbd_edge.bench.eer import evaluate_eer
from rgbd_edge.bench.kitti import check_truth, evaluate_kitti
from rgbd_edge.bench.voc import evaluate_voc
from rgbd_edge.core.detections import Detections, Truth
from rgbd_edge.core.errors import InputError

COCO, KITTI = "coco", "kitti"


@dataclass(frozen=True)
class Result:
    """All in 0..1.

    Attributes:
        per_class: The first figure for each label, where the protocol has that.
        details: The figures behind each of `curves`, where the protocol has more than `per_class`.
    """

    figures: dict[str, float | None]
    per_class: dict[str, float] = field(default_factory=dict)
    details: dict[str, dict[str, float]] = field(default_factory=dict)
    curves: dict[str, Envelope] = field(default_factory=dict)


@dataclass(frozen=True)
class Protocol:
    score: Callable[[Sequence[Detections], Sequence[Truth], Sequence[str]], Result]
    titles: dict[str, str]  # of its figures, in a table
    check_truth: Callable[[Truth], object] | None = None  # refuses labels that it cannot score

    @property
    def headline(self) -> str:
        """The key of the figure that limits and charts use."""
        return next(iter(self.titles))


def labels_digest(truths: Sequence[Truth]) -> str:
    """Tells whether two reports were scored on the same labels."""
    digest = sha256()
    for truth in truths:
        digest.update(
            np.column_stack([truth.boxes.round(), truth.class_ids, truth.ignored]).astype("<i4").tobytes()
            + b";"
        )
    return digest.hexdigest()[:12]


def _coco(detections: Sequence[Detections], truths: Sequence[Truth], labels: Sequence[str]) -> Result:
    accuracy = evaluate(detections, truths, labels)
    return Result({"ap": accuracy.ap, "ap50": accuracy.ap50}, accuracy.per_class, curves=accuracy.curves())


def _eer(detections: Sequence[Detections], truths: Sequence[Truth], labels: Sequence[str]) -> Result:
    result = evaluate_eer(detections, truths, labels)
    return Result({"eer": result.eer, "f_score": result.f_score}, curves={"all classes": result.curve})


def _voc(detections: Sequence[Detections], truths: Sequence[Truth], labels: Sequence[str]) -> Result:
    parts = evaluate_voc(detections, truths, labels)
    details = {label: {"ap": one.ap, "ap11": one.ap11} for label, one in parts.items()}
    return Result(
        {key: fmean(one[key] for one in details.values()) for key in ("ap", "ap11")},
        {label: one.ap for label, one in parts.items()},
        details,
        {label: one.curve for label, one in parts.items()},
    )


def _kitti(detections: Sequence[Detections], truths: Sequence[Truth], labels: Sequence[str]) -> Result:
    parts = evaluate_kitti(detections, truths, labels)
    moderate = {label: one for (label, level), one in parts.items() if level == "moderate"}  # KITTI's ranking
    return Result(
        {
            "ap40": fmean(one.ap40 for one in moderate.values()) if moderate else None,
            "ap11": fmean(one.ap11 for one in moderate.values()) if moderate else None,
        },
        {label: one.ap40 for label, one in moderate.items()},
        {" ".join(key): {"ap40": one.ap40, "ap11": one.ap11} for key, one in parts.items()},
        {" ".join(key): one.curve for key, one in parts.items()},
    )


PROTOCOLS = {
    COCO: Protocol(_coco, {"ap": "AP", "ap50": "AP50"}),
    "voc": Protocol(_voc, {"ap": "AP50, all points", "ap11": "AP50, 11 points"}),
    KITTI: Protocol(
        _kitti, {"ap40": "moderate AP, 40 points", "ap11": "moderate AP, 11 points"}, check_truth
    ),
    "eer": Protocol(_eer, {"eer": "EER", "f_score": "best F-score"}),
}


def protocol_named(name: str) -> Protocol:
    if name not in PROTOCOLS:
        raise InputError(f"{name!r} is not a protocol. Choose from: {', '.join(PROTOCOLS)}.")
    return PROTOCOLS[name]
