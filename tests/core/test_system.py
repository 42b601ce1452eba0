import os
import sys

import pytest

from rgbd_edge.core.errors import BackendError
from rgbd_edge.core.system import require_torch, usable_cores


def test_missing_torch_names_the_extra(monkeypatch):
    monkeypatch.setitem(sys.modules, "torch", None)
    with pytest.raises(BackendError, match=r"Training needs PyTorch.*\[train\]"):
        require_torch("Training")


@pytest.mark.parametrize(
    ("cores", "quota", "expected"),
    [(3, None, 3), (64, "max 100000", 64), (64, "250000 100000", 2), (8, "50000 100000", 1)],
)
def test_cores_follow_affinity_and_quota(cores, quota, expected, tmp_path, monkeypatch):
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: set(range(cores)), raising=False)
    if quota:
        (tmp_path / "sys/fs/cgroup").mkdir(parents=True)
        (tmp_path / "sys/fs/cgroup/cpu.max").write_text(f"{quota}\n")
    assert usable_cores(tmp_path) == expected
