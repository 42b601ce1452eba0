"""The runner on a real GPU, with no need for TensorRT."""

from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import numpy as np
import pytest
from kernel_engine import ROWS, kernel_tensorrt
from toy_model import SPEC

from rgbd_edge.runtime.backends.tensorrt.runner import EngineRunner

pytestmark = pytest.mark.gpu


@pytest.fixture
def start(device):
    with kernel_tensorrt(device) as trt:
        yield lambda: closing(EngineRunner(trt, b"", SPEC, device))


def check_frame(runner, number):
    values = np.arange(ROWS) + number
    runner.inputs["color"].flat[:ROWS], runner.inputs["depth"].flat[:ROWS] = values % 256, values
    outputs = runner.run()
    assert (outputs["scores"][0] == values).all()
    assert (outputs["boxes"][0] == values[:, None]).all()
    assert (outputs["class_ids"][0] == values % 256).all()


def test_10000_frames_are_each_their_own_with_flat_memory(start, device, assert_flat_memory):
    with start() as runner:
        assert runner.replays_graph == (device.adapter == "cuda-bindings")
        assert_flat_memory(lambda number: check_frame(runner, number))


def test_threads_capture_and_run_side_by_side(start):
    def work(first):
        with start() as runner:
            for number in range(first, first + 100):
                check_frame(runner, number)

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(work, range(0, 1600, 100)))


def test_a_runner_moves_between_threads(start):
    with start() as runner:
        for number in range(4):
            with ThreadPoolExecutor(1) as pool:
                pool.submit(check_frame, runner, number).result()


def test_beside_torch(start, torch_cuda):
    total = torch_cuda.zeros(1, device="cuda")
    with start() as runner:
        for number in range(100):
            total += 1
            check_frame(runner, number)
    assert (total + 1).item() == 101
