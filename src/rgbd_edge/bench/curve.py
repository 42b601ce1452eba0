"""A precision-recall curve as it is stored and drawn."""

from dataclasses import dataclass

import numpy as np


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
