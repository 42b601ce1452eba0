"""Fixtures that skip where the real thing is missing."""

from importlib.util import find_spec
from itertools import islice
from pathlib import Path

import pytest

from rgbd_edge import open_source
from rgbd_edge.core.system import has_torch
from rgbd_edge.runtime.backends import auto
from rgbd_edge.runtime.backends.tensorrt import library
from rgbd_edge.runtime.backends.tensorrt.device import ADAPTERS, CHOICE_VARIABLE, open_device


@pytest.fixture(scope="session", autouse=True)
def gpu():
    if not auto.has_gpu():
        pytest.skip("no NVIDIA GPU")


@pytest.fixture(scope="session")
def engine_cache(tmp_path_factory):
    return tmp_path_factory.mktemp("engines")


@pytest.fixture(params=ADAPTERS)
def device(request, monkeypatch):
    pytest.importorskip(ADAPTERS[request.param][0])
    monkeypatch.setenv(CHOICE_VARIABLE, request.param)
    return open_device()


@pytest.fixture
def tensorrt(engine_cache, monkeypatch):
    """A TensorRT that is installed but unusable fails the test."""
    if not any(map(find_spec, library.MODULES)):
        pytest.skip("no TensorRT")
    monkeypatch.setenv("RGBD_EDGE_CACHE", str(engine_cache))
    return library.import_tensorrt()


@pytest.fixture
def torch_cuda():
    if not has_torch():
        pytest.skip("no PyTorch")
    import torch

    if not torch.cuda.is_available():
        pytest.skip("PyTorch has no CUDA")
    return torch


@pytest.fixture(scope="session")
def frames():
    with open_source("simulated:stills") as source:
        return list(islice(source, 8))


@pytest.fixture
def assert_flat_memory():
    """Call `step` 10,000 times, and compare this process's memory, and the GPU's, with that after 500."""

    def used_mib():
        status = Path("/proc/self/status").read_text()
        host_kib, device = int(status.partition("VmRSS:")[2].split()[0]), open_device()
        with device.current():
            if device.adapter == "pycuda":
                from pycuda.driver import mem_get_info

                free, total = mem_get_info()
            else:
                from cuda.bindings.driver import cuMemGetInfo

                _, free, total = cuMemGetInfo()
        return host_kib / 1024, (total - free) / 2**20

    def check(step):
        for number in range(10_000):
            step(number)
            if number == 500:
                before = used_mib()
        host_mib, gpu_mib = (now - then for now, then in zip(used_mib(), before, strict=True))
        print(f"Growth over 9,500 frames: host {host_mib:.1f} MiB, GPU {gpu_mib:.1f} MiB")
        assert host_mib < 8
        assert gpu_mib < 128  # counts other programs too, and on a Jetson all of the RAM

    return check
