import numpy as np
import pytest
from toy_model import toy_sample, write_toy

from rgbd_edge import RgbdError
from rgbd_edge.bench.startup import measure_startups


def test_the_callers_memory_is_not_counted(tmp_path):
    ballast = np.ones(250_000_000, np.uint8)
    (startup,) = measure_startups([(write_toy(tmp_path / "toy.onnx"), "auto")], 1, toy_sample(0).frame)
    assert 20 < startup.peak_memory_mb < 200 < ballast.nbytes / 1e6
    assert 0 < startup.fastest_s <= startup.cold_start_s <= startup.slowest_s


def test_a_failure_in_the_child_is_passed_on(tmp_path):
    with pytest.raises(RgbdError, match="no model file"):
        measure_startups([(tmp_path / "gone.onnx", "auto")], 1, toy_sample(0).frame)
