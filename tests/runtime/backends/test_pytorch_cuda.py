from types import SimpleNamespace

import pytest
from fake_cuda_libraries import fake_torch_cuda
from toy_model import SPEC

from rgbd_edge.core.errors import BackendError
from rgbd_edge.runtime.backends.pytorch import TorchCudaBackend, _without_tf32

torch = pytest.importorskip("torch")


def precisions():
    return torch.backends.cudnn.conv.fp32_precision, torch.backends.cuda.matmul.fp32_precision


class Probe(torch.nn.Module):
    spec = SPEC

    def forward(self, color, depth):
        self.seen = precisions()
        return depth, depth, depth


@pytest.mark.parametrize("exact", [True, False])
def test_tf32_is_off_for_a_reference_and_only_while_it_runs(exact):
    before, probe = precisions(), Probe()
    assert "tf32" in before
    with fake_torch_cuda():
        TorchCudaBackend(probe, exact).run()
    assert probe.seen == (("ieee", "ieee") if exact else before)
    assert precisions() == before
    assert torch.backends.cudnn.allow_tf32  # raises once the old and new settings disagree


def test_tf32_is_also_off_on_pytorch_2_8_which_jetpack_6_has(monkeypatch):
    old = SimpleNamespace(
        cudnn=SimpleNamespace(allow_tf32=True), cuda=SimpleNamespace(matmul=SimpleNamespace(allow_tf32=True))
    )
    monkeypatch.setattr(torch, "backends", old)
    with _without_tf32():
        assert not (old.cudnn.allow_tf32 or old.cuda.matmul.allow_tf32)
    assert old.cudnn.allow_tf32 and old.cuda.matmul.allow_tf32


def test_without_a_gpu_it_names_the_remedy(monkeypatch):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    with pytest.raises(BackendError, match=r"no usable NVIDIA GPU.*`backend` torch"):
        TorchCudaBackend(Probe())
