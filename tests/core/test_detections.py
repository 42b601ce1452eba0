import numpy as np
import pytest

from rgbd_edge import Detections, RgbdError

TWO = Detections([[0, 0, 4, 4], [1, 1, 5, 5]], [0.9, 0.8], [0, 1], np.ones((2, 3)), ("cup", "can"))


@pytest.mark.parametrize(
    ("name", "values"),
    [
        ("boxes", np.zeros((2, 5))),
        ("boxes", None),
        ("scores", [0.9]),
        ("class_ids", np.arange(7)),
        ("class_ids", [0.0, 1.0]),
        ("class_ids", [0, 2]),
        ("class_ids", [0, -1]),
        ("positions", None),
        ("track_ids", [1]),
    ],
)
def test_arrays_that_disagree_are_refused(name, values):
    with pytest.raises(RgbdError, match=name):
        TWO.replace(**{name: values})


def test_the_empty_value_needs_no_special_case():
    empty = Detections.empty(TWO.class_names)
    assert (len(empty), empty.labels, len(empty[empty.scores > 0.5])) == (0, [], 0)
    assert (empty.sizes_m.shape, empty.velocities_m_s.shape, empty.track_ids.dtype) == (
        (0, 2),
        (0, 3),
        np.int64,
    )
    assert TWO[1].labels == ["can"]
