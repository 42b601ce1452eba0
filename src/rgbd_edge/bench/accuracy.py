"""COCO average precision with bootstrap intervals, and the one type in which every protocol scores.

The boxes are matched once. The curves are summed with a weight per frame, so a resample matches nothing.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np

from rgbd_edge.bench.matching import match
from rgbd_edge.core.boxes import share_inside
from rgbd_edge.core.detections import Detections, Truth
from rgbd_edge.core.errors import InputError
from rgbd_edge.core.parity import Interval

RESAMPLES = 1000
_STRETCHES = 30
NO_OBJECTS = "These frames hold no labelled object, so they have no AP. Choose another split."
_LEAST_RESAMPLES, _FRAMES_DRAWN = 200, 10**6  # a large split has a narrow interval, and needs fewer
_IOUS, _MOST_PER_CLASS = np.linspace(0.5, 0.95, 10), 100
_RECALL_STEPS = np.linspace(0, 1, 101)
_VALUES_PER_BATCH = 2_000_000  # bounds the memory of a bootstrap


@dataclass(frozen=True)
class Envelope:
    """A falling staircase: each precision is the best at that recall or more, and holds back to the last."""

    recall: list[float]
    precision: list[float]

    def corners(self) -> tuple[list[float], list[float]]:
        """The recalls and precisions to join by straight lines, from recall 0 down to precision 0."""
        return np.repeat([0, *self.recall], 2)[1:].tolist(), [*np.repeat(self.precision, 2).tolist(), 0]


def envelope(found: np.ndarray, claimed: np.ndarray, objects: int) -> Envelope:
    """From the running counts of hits and of detections."""
    precision = found / claimed
    best_later = np.maximum.accumulate(np.append(precision, 0)[::-1])[::-1][1:]
    corners = (precision > best_later) & (np.diff(found, prepend=0) > 0)
    return Envelope((found[corners] / objects).tolist(), precision[corners].tolist())


@dataclass(frozen=True, eq=False)
class _Matches:
    """One class's detections over all frames, best first. The masks have a row per IoU threshold."""

    frames: np.ndarray
    hits: np.ndarray
    ignored: np.ndarray
    objects_per_frame: np.ndarray

    def curve(self) -> Envelope:
        found = self.hits[0, ~self.ignored[0]].cumsum()
        return envelope(found, np.arange(1, len(found) + 1), int(self.objects_per_frame.sum()))

    def average_precision(self, weights: np.ndarray) -> np.ndarray:
        """(samples, thresholds) for (samples, frames) weights. NaN where a sample holds no object."""
        objects = (weights @ self.objects_per_frame)[:, None]
        counted = weights[:, self.frames].cumsum(axis=1)
        result = np.empty((len(weights), len(self.hits)))
        for threshold, (hits, ignored) in enumerate(zip(self.hits, self.ignored, strict=True)):
            # False alarms make no step in the curve, so only the other rows are visited.
            rows = np.flatnonzero(hits | ignored)
            row_weights = weights[:, self.frames[rows]]
            found = (row_weights * hits[rows]).cumsum(axis=1)
            claimed = counted[:, rows] - (row_weights * ignored[rows]).cumsum(axis=1)
            precision = found / np.maximum(claimed, 1)
            best = np.maximum.accumulate(precision[:, ::-1], axis=1)[:, ::-1]
            steps = np.searchsorted(_RECALL_STEPS, found / np.maximum(objects, 1), side="right")
            result[:, threshold] = (np.diff(steps, axis=1, prepend=0) * best).sum(axis=1)
        return np.where(objects > 0, result / len(_RECALL_STEPS), np.nan)


@dataclass
class Accuracy:
    """How well detections agree with labels, by one protocol. All figures are in 0..1.

    Attributes:
        figures: The protocol's own, such as "ap" and "ap50". None where one has no value.
        per_class: The first figure for each label that has an object, where the protocol has that.
        details: The figures behind each of `curves`, where the protocol has more than `per_class`.
        curves: Precision against recall. COCO's are those at IoU 0.5.
    """

    figures: dict[str, float | None]
    per_class: dict[str, float] = field(default_factory=dict)
    details: dict[str, dict[str, float]] = field(default_factory=dict)
    curves: dict[str, Envelope] = field(default_factory=dict, repr=False)

    def __post_init__(self) -> None:
        self._matches: list[_Matches] = []  # which `evaluate` keeps for resampling, and no report stores

    @property
    def ap(self) -> float:
        return self.figures["ap"] or 0.0

    @property
    def ap50(self) -> float:
        return self.figures["ap50"] or 0.0

    @property
    def frames(self) -> int:
        if not self._matches:
            raise InputError("Only a result of `evaluate` knows its frames, and can be resampled.")
        return len(self._matches[0].objects_per_frame)

    @property
    def by_threshold(self) -> np.ndarray:
        """AP at IoU 0.5, 0.55 and so on to 0.95."""
        once = np.ones((1, self.frames), np.int64)
        return np.concatenate([one.average_precision(once) for one in self._matches]).mean(axis=0)

    def intervals(self, resamples: int = RESAMPLES, seed: int = 0) -> tuple[Interval, Interval]:
        """AP and AP50. Stretches of frames are resampled, since neighbors in a video are much alike."""
        ap, ap50 = self._resample(resamples, seed, _STRETCHES)
        return _interval(self.ap, ap), _interval(self.ap50, ap50)

    def gain_over(
        self, other: "Accuracy", resamples: int = RESAMPLES, seed: int = 0, *, by_frame: bool = False
    ) -> Interval:
        """This AP minus that of `other` on the same frames, both resampled alike.

        Args:
            other: The result to compare with.
            resamples: How many times to resample.
            seed: Of the resampling.
            by_frame: Resample single frames. On a video that gives a narrower interval, as a check wants.
        """
        if self.frames != other.frames:
            raise InputError(f"Results on {self.frames} and on {other.frames} frames cannot be paired.")
        ours, theirs = (
            one._resample(resamples, seed, self.frames if by_frame else _STRETCHES)[0]
            for one in (self, other)
        )
        return _interval(self.ap - other.ap, ours - theirs)

    def _resample(self, resamples: int, seed: int, stretches: int) -> tuple[np.ndarray, np.ndarray]:
        random, stretches = np.random.default_rng(seed), min(stretches, self.frames)
        resamples = min(resamples, max(_LEAST_RESAMPLES, _FRAMES_DRAWN // self.frames))
        longest = max(self.frames, *(len(matches.frames) for matches in self._matches))
        batch = max(1, _VALUES_PER_BATCH // longest)
        chances, stretch_of = (
            np.full(stretches, 1 / stretches),
            np.arange(self.frames) * stretches // self.frames,
        )
        means = []
        for start in range(0, resamples, batch):
            weights = random.multinomial(stretches, chances, min(batch, resamples - start))[:, stretch_of]
            by_class = np.stack([matches.average_precision(weights) for matches in self._matches])
            means.append(np.nanmean(by_class[:, np.isfinite(by_class).any(axis=(0, 2))], axis=0))
        by_threshold = np.concatenate(means)
        return by_threshold.mean(axis=1), by_threshold[:, 0]


def check_labels(model_labels: Sequence[str], dataset_labels: Sequence[str]) -> None:
    if not set(model_labels) & set(dataset_labels):
        raise InputError(
            f"The model finds {', '.join(model_labels[:10])}, but the dataset labels "
            f"{', '.join(dataset_labels[:10])}. Classes are matched by name: rename them in the dataset, "
            "or train on it with rgbd-train fit."
        )


def check_pairs(detections: Sequence[Detections], truths: Sequence[Truth], labels: Sequence[str]) -> None:
    if len(detections) != len(truths):
        raise InputError(f"There are detections for {len(detections)} frames but labels for {len(truths)}.")
    for class_names in {found.class_names for found in detections}:
        check_labels(class_names, labels)


def evaluate(detections: Sequence[Detections], truths: Sequence[Truth], labels: Sequence[str]) -> Accuracy:
    """Score each frame's detections against its truth, whose class ids index `labels`.

    Classes are matched by name. One that the model does not know scores 0, and detections of one that
    the dataset does not label are left out. Ignored regions are COCO's crowds.

    Args:
        detections: Of each frame, down to a low score such as 0.005.
        truths: Of the same frames.
        labels: The dataset's class names.
    """
    check_pairs(detections, truths, labels)
    matches = _match(detections, truths, labels)
    if not matches:
        raise InputError(NO_OBJECTS)
    once = np.ones((1, len(truths)), np.int64)
    table = np.concatenate([one.average_precision(once) for one in matches.values()])
    accuracy = Accuracy(
        {"ap": float(table.mean()), "ap50": float(table[:, 0].mean())},
        dict(zip(matches, table.mean(axis=1).tolist(), strict=True)),
        curves={label: one.curve() for label, one in matches.items()},
    )
    accuracy._matches = list(matches.values())
    return accuracy


def _interval(value: float, samples: np.ndarray) -> Interval:
    return Interval(value, *np.percentile(samples, [2.5, 97.5]).tolist())


def _match(
    detections: Sequence[Detections], truths: Sequence[Truth], labels: Sequence[str]
) -> dict[str, _Matches]:
    found, by_label = match(detections, truths, labels, _IOUS, share_inside, _MOST_PER_CLASS), {}
    for class_id in np.unique(found.objects[:, 1]):
        own = found.class_ids == class_id
        objects = np.bincount(found.objects[found.objects[:, 1] == class_id, 0], minlength=len(truths))
        by_label[labels[class_id]] = _Matches(
            found.frames[own], found.hits[:, own], found.ignored[:, own], objects
        )
    return by_label
