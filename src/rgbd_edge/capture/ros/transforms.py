"""The tf tree, as far as it stands still."""

from typing import Any

import cv2
import numpy as np

TF_TOPICS = ("/tf_static", "/tf")
_STILL = 1e-4  # meters, and about radians


class Transforms:
    def __init__(self) -> None:
        self._links: dict[str, tuple[str, np.ndarray]] = {}  # by child: the parent, and child to parent
        self._moving: set[str] = set()

    def add(self, message: Any) -> None:
        """Take in a TFMessage."""
        for link in message.transforms:
            child, matrix = link.child_frame_id.strip("/"), _matrix(link.transform)
            _, first = self._links.setdefault(child, (link.header.frame_id.strip("/"), matrix))
            if not np.abs(first - matrix).max() <= _STILL:
                self._moving.add(child)

    def between(self, source: str, target: str) -> np.ndarray | None:
        """The 4x4 matrix that takes points of `source` into `target`, if fixed links join the two."""
        from_source, from_target = self._ancestors(source), self._ancestors(target)
        shared = next((name for name in from_source if name in from_target), None)
        return None if shared is None else np.linalg.inv(from_target[shared]) @ from_source[shared]

    def _ancestors(self, name: str) -> dict[str, np.ndarray]:
        found = {name: np.eye(4)}
        while name in self._links and name not in self._moving and self._links[name][0] not in found:
            parent, matrix = self._links[name]
            found[parent] = matrix @ found[name]
            name = parent
        return found


def _matrix(transform: Any) -> np.ndarray:
    turn, shift = transform.rotation, transform.translation
    axis = np.array([turn.x, turn.y, turn.z], np.float64)
    length = np.linalg.norm(axis)
    matrix = np.eye(4)
    if length:
        matrix[:3, :3] = cv2.Rodrigues(axis / length * 2 * np.arctan2(length, turn.w))[0]
    matrix[:3, 3] = shift.x, shift.y, shift.z
    return matrix
