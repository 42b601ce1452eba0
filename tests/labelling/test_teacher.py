from dataclasses import dataclass

import numpy as np
import pytest

from rgbd_edge.core.detections import Detections
from rgbd_edge.core.errors import InputError
from rgbd_edge.labelling.teacher import Teacher


@dataclass
class Scripted:
    """Finds its rows of left edge, score and class, as boxes 10 pixels wide."""

    rows: tuple = ()
    threshold: float = 0.5
    labels = ("person", "cup", "wine glass")
    spec = None

    def __call__(self, frame):
        left, scores, class_ids = np.array([row for row in self.rows if row[1] >= self.threshold]).T
        boxes = np.column_stack([left, 0 * left, left + 10, 0 * left + 10]).astype(np.float32)
        return Detections(boxes, scores.astype(np.float32), class_ids.astype(int), np.zeros((len(left), 3)))


def test_classes_are_kept_in_the_order_asked():
    detector = Scripted(((0, 0.9, 0), (20, 0.8, 1), (40, 0.7, 2)))
    truth, _ = Teacher(detector, "m", ["wine glass", "person"])(None)
    assert truth.class_ids.tolist() == [1, 0]
    assert truth.boxes[:, 0].tolist() == [0, 40]


def test_near_misses_are_ignored_unless_they_repeat_a_surer_box():
    rows = (0, 0.9, 0), (1, 0.45, 0), (2, 0.44, 1), (40, 0.4, 0), (41, 0.35, 0), (80, 0.2, 0)
    truth, scores = Teacher(Scripted(rows), "m")(None)
    assert truth.ignored.tolist() == [False, True, True]
    assert scores == pytest.approx([0.9, 0.44, 0.4])
    assert Teacher(Scripted(rows), "m", ignore_from=0.5)(None)[0].ignored.tolist() == [False]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"classes": ["Persons"]}, r"no class 'Persons'. Did you mean person\?"),
        ({"classes": ["glass"]}, "Did you mean wine glass"),
        ({"classes": ["zebra"]}, "Choose from: person, cup, wine glass"),
        ({"classes": []}, "names no class"),
        ({"ignore_from": 0.6}, "from 0 to the threshold"),
    ],
)
def test_mistakes_are_named(options, message):
    with pytest.raises(InputError, match=message):
        Teacher(Scripted(), "m", **options)
