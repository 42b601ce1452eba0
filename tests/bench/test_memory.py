import numpy as np
import pytest
from toy_model import toy_sample, write_toy

from rgbd_edge import RgbdError
from rgbd_edge.bench.memory import measure_peak_memory_mb


def test_the_callers_memory_is_not_counted(tmp_path):
    ballast = np.ones(250_000_000, np.uint8)
    peak_mb = measure_peak_memory_mb(write_toy(tmp_path / "toy.onnx"), "auto", 1, toy_sample(0).frame)
    assert 20 < peak_mb < 200 < ballast.nbytes / 1e6


def test_a_failure_in_the_child_is_passed_on(tmp_path):
    with pytest.raises(RgbdError, match="no model file"):
        measure_peak_memory_mb(tmp_path / "gone.onnx", "auto", 1, toy_sample(0).frame)
