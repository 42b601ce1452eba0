import numpy as np
import pytest

from rgbd_edge.core.frame import Frame
from rgbd_edge.datasets.damage import without_sensor


@pytest.mark.parametrize(("lost", "kept"), [("color", "depth"), ("depth", "color")])
def test_only_the_named_sensor_of_a_copy_is_blank(lost, kept):
    frame = Frame(np.ones((2, 3, 3), np.uint8), np.ones((2, 3), np.float32), name="a")
    damaged = without_sensor(frame, lost)
    assert not getattr(damaged, lost).any()
    assert getattr(damaged, kept).all() and getattr(frame, lost).all() and damaged.name == "a"
