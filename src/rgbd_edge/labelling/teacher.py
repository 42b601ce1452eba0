"""A detector's findings, as labels."""

from collections.abc import Sequence
from difflib import get_close_matches

import numpy as np

from rgbd_edge.core.boxes import box_area, shared_area, suppress
from rgbd_edge.core.detections import Truth
from rgbd_edge.core.errors import InputError
from rgbd_edge.core.frame import Frame
from rgbd_edge.runtime.detector import Detector

DEFAULT_THRESHOLD = 0.5
_IGNORE_FROM_SHARE = 0.6  # of the threshold
_MAX_SHARED = 0.5  # of a doubtful box, with a surer one


class Teacher:
    """Labels what reaches the detector's threshold, and makes ignore regions of what falls just short.

    The detector's own threshold is lowered to `ignore_from`. The arguments are those of `label_recording`.
    """

    def __init__(
        self,
        detector: Detector,
        name: str,
        classes: Sequence[str] | None = None,
        ignore_from: float | None = None,
    ) -> None:
        self.name, self.spec, self.threshold = name, detector.spec, detector.threshold
        self.ignore_from = self.threshold * _IGNORE_FROM_SHARE if ignore_from is None else ignore_from
        if not 0 <= self.ignore_from <= self.threshold:
            raise InputError(
                f"`ignore_from` is a score from 0 to the threshold, {self.threshold:g}, not {ignore_from}."
            )
        classes = [classes] if isinstance(classes, str) else classes
        self.labels = tuple(dict.fromkeys(detector.labels if classes is None else classes))
        if not self.labels:
            raise InputError("`classes` names no class. Name some, or leave it out for all.")
        for label in self.labels:
            if label not in detector.labels:
                raise InputError(f"{name} has no class {label!r}. {_suggest(label, detector.labels)}")
        own_ids = {label: class_id for class_id, label in enumerate(self.labels)}
        self._class_ids = np.array([own_ids.get(label, -1) for label in detector.labels], np.int64)
        self._detector = detector
        detector.threshold = self.ignore_from

    @property
    def provenance(self) -> dict[str, object]:
        """What a label file says of its origin."""
        return {
            "description": f"Model-labelled by {self.name}",
            "labelled_by_model": self.name,
            "threshold": self.threshold,
            "ignore_from": round(self.ignore_from, 6),
        }

    def __call__(self, frame: Frame) -> tuple[Truth, np.ndarray]:
        """The frame's labels, and the score of each."""
        found = self._detector(frame)
        found = found[self._class_ids[found.class_ids] >= 0]
        sure, doubtful = found[found.scores >= self.threshold], found[found.scores < self.threshold]
        rows = np.arange(len(sure))
        if len(doubtful):
            # An ignore region on a labelled object would excuse every duplicate box there.
            smaller = np.minimum(box_area(doubtful.boxes)[:, None], box_area(sure.boxes))
            repeats = shared_area(doubtful.boxes, sure.boxes) > _MAX_SHARED * smaller
            repeats &= doubtful.class_ids[:, None] == sure.class_ids
            distinct = suppress(doubtful.boxes, doubtful.scores, doubtful.class_ids, _MAX_SHARED)
            rows = np.concatenate([rows, len(sure) + distinct[~repeats.any(axis=1)[distinct]]])
        found = found[rows]
        return Truth(found.boxes, self._class_ids[found.class_ids], rows >= len(sure)), found.scores


def _suggest(name: str, known: Sequence[str]) -> str:
    wanted = name.casefold()
    near = [label for label in known if wanted in label.casefold()] + get_close_matches(wanted, known, 5)
    if near:
        return f"Did you mean {', '.join(list(dict.fromkeys(near))[:8])}?"
    return f"Choose from: {', '.join(known[:100])}{', ...' * (len(known) > 100)}."
