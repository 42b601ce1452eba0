import psutil
import pytest

from rgbd_edge.datasets.simulated import SimulatedDataset
from rgbd_edge.train import frame_cache


@pytest.mark.parametrize(
    ("name", "limit", "expected"),
    [
        ("memory.max", "500000000\n", 500_000_000),
        ("memory/memory.limit_in_bytes", "500000000\n", 500_000_000),
        ("memory.max", "max\n", psutil.virtual_memory().total),
        ("memory/memory.limit_in_bytes", "9223372036854771712\n", psutil.virtual_memory().total),
    ],
)
def test_memory_is_the_containers(tmp_path, name, limit, expected):
    path = tmp_path / "sys/fs/cgroup" / name
    path.parent.mkdir(parents=True)
    path.write_text(limit)
    assert frame_cache.usable_memory_bytes(tmp_path) == expected


def test_frames_beyond_the_share_of_memory_are_read_each_time(monkeypatch):
    frame_bytes = 32 * 32 * (3 + 4)
    monkeypatch.setattr(frame_cache, "usable_memory_bytes", lambda: 5 * frame_bytes)
    cache = frame_cache.FrameCache(SimulatedDataset(range(3), (32, 32)), None, memory_share=0.5)
    assert [cache[index] is cache[index] for index in range(3)] == [True, True, False]
