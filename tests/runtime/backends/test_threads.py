import os

import pytest

from rgbd_edge.runtime.backends import threads


@pytest.mark.parametrize(
    ("cores", "quota", "expected"),
    [(3, None, 3), (64, "max 100000", 4), (64, "250000 100000", 2), (8, "50000 100000", 1)],
)
def test_threads_follow_affinity_and_quota(cores, quota, expected, tmp_path, monkeypatch):
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: set(range(cores)), raising=False)
    monkeypatch.setattr(threads, "_CPU_QUOTA", tmp_path / "cpu.max")
    if quota:
        (tmp_path / "cpu.max").write_text(f"{quota}\n")
    assert threads.default_threads() == expected
