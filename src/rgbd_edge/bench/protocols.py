"""The ways to score detections. A new one is a function and a row in `PROTOCOLS`."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

from rgbd_edge.bench.accuracy import evaluate
from rgbd_edge.bench.eer import evaluate_eer
from rgbd_edge.core.detections import Detections, Truth
from rgbd_edge.core.errors import InputError

COCO = "coco"


@dataclass(frozen=True)
class Result:
    """All in 0..1. `per_class` holds the first figure for each label, where the protocol has that."""

    figures: dict[str, float | None]
    per_class: dict[str, float] = field(default_factory=dict)


@dataclass(frozen=True)
class Protocol:
    score: Callable[[Sequence[Detections], Sequence[Truth], Sequence[str]], Result]
    titles: dict[str, str]  # of its figures, in a table


def _coco(detections: Sequence[Detections], truths: Sequence[Truth], labels: Sequence[str]) -> Result:
    accuracy = evaluate(detections, truths, labels)
    return Result({"ap": accuracy.ap, "ap50": accuracy.ap50}, accuracy.per_class)


def _eer(detections: Sequence[Detections], truths: Sequence[Truth], labels: Sequence[str]) -> Result:
    result = evaluate_eer(detections, truths, labels)
    return Result({"eer": result.eer, "f_score": result.f_score})


PROTOCOLS = {
    COCO: Protocol(_coco, {"ap": "AP", "ap50": "AP50"}),
    "eer": Protocol(_eer, {"eer": "EER", "f_score": "best F-score"}),
}


def protocol_named(name: str) -> Protocol:
    if name not in PROTOCOLS:
        raise InputError(f"{name!r} is not a protocol. Choose from: {', '.join(PROTOCOLS)}.")
    return PROTOCOLS[name]
