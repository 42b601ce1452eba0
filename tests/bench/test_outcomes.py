import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from rgbd_edge.bench.matching import match
from rgbd_edge.bench.outcomes import Counts, at_threshold
from rgbd_edge.core.boxes import share_inside
from rgbd_edge.core.detections import Detections, Truth

LABELS = ("cat", "dog")


def boxes(lefts):
    return np.array([[left, 0, left + 100, 100] for left in lefts], np.float32).reshape(-1, 4)


def frame(objects, found):
    """Objects are (left, class, ignored), and detections (left, class, score)."""
    objects, found = (
        np.array(objects).reshape(-1, 3),
        np.array(sorted(found, key=lambda one: -one[2])).reshape(-1, 3),
    )
    return (
        Detections(
            boxes(found[:, 0]),
            found[:, 2],
            found[:, 1].astype(int),
            np.zeros((len(found), 3)),
            (*LABELS, "cow"),
        ),
        Truth(boxes(objects[:, 0]), objects[:, 1].astype(int), objects[:, 2].astype(bool)),
    )


def outcome(*frames):
    return at_threshold(*zip(*frames, strict=True), LABELS, lambda index: f"picture {index}", 0.4)


def test_counts_and_confusions_worked_out_by_hand():
    result = outcome(
        frame([(0, 0, 0)], [(5, 0, 0.9)]),
        frame(
            [(0, 0, 0), (200, 0, 0), (400, 1, 0), (600, 1, 1)],
            # Right, a twin, a dog for a cat, too faint, on an ignored region, and of an unscored class.
            [(0, 0, 0.8), (9, 0, 0.7), (200, 1, 0.9), (400, 1, 0.3), (600, 1, 0.9), (800, 2, 0.99)],
        ),
    )
    assert result.per_class == {"cat": Counts(3, 2, 1), "dog": Counts(1, 0, 1)}
    assert (result.precision, result.recall, result.best_score) == (0.5, 0.5, 0.9)
    assert {(one.labelled, one.found): one.count for one in result.confusion} == {
        ("cat", "cat"): 2,
        (None, "cat"): 1,
        ("cat", "dog"): 1,
        ("dog", None): 1,
    }
    assert [(one.name, one.mistakes) for one in result.worst_frames] == [("picture 1", 3)]


def test_without_a_detection_there_is_no_precision():
    result = outcome(frame([(0, 0, 0)], [(0, 0, 0.2)]), frame([], []))
    assert (result.precision, result.recall, result.best_score) == (None, 0, pytest.approx(0.2))


_LEFTS, _CLASSES = st.integers(0, 300), st.integers(0, 1)


@given(
    st.lists(st.tuples(_LEFTS, _CLASSES, st.booleans()), max_size=8, unique_by=lambda one: one[0]),
    st.lists(st.tuples(_LEFTS.map(lambda left: left + 0.25), _CLASSES, st.floats(0.4, 1)), max_size=8),
)
def test_the_counts_are_those_behind_ap50(objects, found):
    found, truth = frame(objects, found)
    matches = match([found], [truth], LABELS, np.array([0.5]), share_inside)
    expected = Counts(len(matches.objects), matches.hits.sum(), (~matches.hits & ~matches.ignored).sum())
    assert outcome((found, truth)).total == expected
