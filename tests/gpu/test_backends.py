"""The starter model through the real libraries."""

import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from pathlib import Path

import numpy as np
import onnxruntime as ort
import pytest

from rgbd_edge import Detector
from rgbd_edge.core.model_files import STARTER_CHECKPOINT, STARTER_FP16, STARTER_FP32
from rgbd_edge.core.parity import compare_backends
from rgbd_edge.export.exporter import export_model
from rgbd_edge.runtime.backends import open_backend
from rgbd_edge.runtime.backends.onnx_cuda import PROVIDER
from rgbd_edge.runtime.backends.tensorrt.engines import open_mask_engine

pytestmark = pytest.mark.gpu


def assert_parity(reference, model, backend, frames):
    with closing(open_backend(reference, "onnxruntime")) as cpu, closing(open_backend(model, backend)) as gpu:
        assert gpu.name == backend
        parity = compare_backends(cpu, gpu, frames)
    print(parity)
    assert parity.passed, parity.explain()


@pytest.mark.parametrize("precision", ["fp32", "fp16", "int8"])
def test_an_engine_agrees_with_its_onnx_file(tensorrt, precision, frames, tmp_path):
    path = tmp_path / "starter.onnx"
    export_model("starter", path, precision=precision, target="tensorrt")
    assert_parity(path, path, "tensorrt", frames)


def test_the_mask_network_runs_as_an_engine(tensorrt, device):
    engine = open_mask_engine()
    assert engine, "It fell back to the CPU. The log says why."
    engine.close()


def test_threads_that_share_an_engine_get_their_own_results(tensorrt, device, frames):
    with Detector("starter", "tensorrt") as detector, ThreadPoolExecutor(4) as pool:
        alone = [detector(frame).boxes for frame in frames]
        assert any(map(len, alone))
        for found, expected in zip(pool.map(detector, frames * 25), alone * 25, strict=True):
            np.testing.assert_allclose(found.boxes, expected, atol=0.01)


def test_10000_frames_with_flat_memory(tensorrt, device, frames, assert_flat_memory):
    with Detector("starter", "tensorrt") as detector:
        assert detector.backend.replays_graph == (device.adapter == "cuda-bindings")
        assert_flat_memory(lambda number: detector(frames[number % len(frames)]))


def test_a_program_that_never_closes_its_detector_exits_cleanly(tensorrt, device):
    program = (
        "from rgbd_edge import Detector; detector = Detector('starter', 'tensorrt'); detector.backend.run()"
    )
    ended = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True)
    assert ended.returncode == 0, ended.stderr
    assert "Could not release" not in ended.stderr


@pytest.mark.skipif(PROVIDER not in ort.get_available_providers(), reason="no onnxruntime-gpu")
@pytest.mark.parametrize("path", [STARTER_FP32, STARTER_FP16], ids=["fp32", "fp16"])
def test_onnx_runtime_on_cuda_agrees_with_the_cpu(path, frames):
    assert_parity(path, path, "onnxruntime-cuda", frames)


def test_torch_on_cuda_agrees_with_the_cpu(torch_cuda, frames):
    assert_parity(STARTER_FP32, STARTER_CHECKPOINT, "torch-cuda", frames)


def test_latency_beside_pytorch_eager_is_printed(tensorrt, torch_cuda):
    script = Path(__file__).parents[2] / "benchmarks" / "gpu_latency.py"
    ended = subprocess.run([sys.executable, script, "--precisions", "fp16"], capture_output=True, text=True)
    print(ended.stdout)
    assert ended.returncode == 0, ended.stderr
    assert "| PyTorch eager |" in ended.stdout
