import json
import sys

import numpy as np
import pytest
from ros_bags import write_bag

from rgbd_edge import Intrinsics, open_source
from rgbd_edge.core.errors import BackendError, InputError


def frames_of(path, **options):
    with open_source(path, **options) as source:
        return list(source)


def post_columns(frame):
    return np.flatnonzero(frame.depth[24] == 1).tolist()


@pytest.mark.parametrize("name", ["a.bag", "a", "a/a.db3", "m", "m/m.mcap"])
def test_each_storage_pairs_by_header_time(tmp_path, name):
    write_bag(tmp_path / name.split("/")[0], [1, 1.033, 1.067], [1.004, 1.07], mcap=name[0] == "m")
    with open_source(tmp_path / name) as source:
        first, second = source
    assert (first.timestamp_s, second.timestamp_s, source.unpaired) == (1, 1.067, 1)
    assert first.color[0, 0].tolist() == [255, 0, 0] and first.depth[0, 0] == 3
    assert first.intrinsics == Intrinsics(60, 60, 32, 24)


@pytest.mark.parametrize("topic", ["/tf_static", "/tf"])
def test_tf_registers_depth(tmp_path, topic):
    half_turn = (0.0, 0.0, 1.0, 0.0)
    links = [(topic, "base", "color", -0.07, half_turn), (topic, "/base", "depth", -0.02, half_turn)]
    path = write_bag(tmp_path / "a.bag", depth_frame="depth", links=links)  # color is 0.05 m to the right
    assert post_columns(frames_of(path)[0]) == list(range(27, 37))


@pytest.mark.parametrize("links", [[], [("/tf", "depth", "color", x_m) for x_m in (0.05, 0.2)]])
def test_unaligned_depth_needs_a_fixed_tf_or_a_calibration(tmp_path, links):
    path = write_bag(tmp_path / "a.bag", depth_frame="depth", links=links)
    with pytest.raises(InputError, match=r"not aligned.*`calibration`"):
        open_source(path)
    lens = {"fx": 60, "fy": 60, "cx": 32, "cy": 24, "width": 64, "height": 48}
    (tmp_path / "rig.json").write_text(
        json.dumps({**lens, "second": {**lens, "translation_m": [0.05, 0, 0]}})
    )
    assert post_columns(frames_of(path, calibration=tmp_path / "rig.json")[0]) == list(range(27, 37))
    assert frames_of(path, color_topic="none")[0].color is None


def test_streams_that_never_pair_name_the_skew(tmp_path):
    path = write_bag(tmp_path / "a.bag", [1, 1.1], [1.04, 1.14])
    with pytest.raises(InputError, match="`max_skew_ms`"):
        frames_of(path)
    assert len(frames_of(path, max_skew_ms=45)) == 2


def test_a_truncated_bag_is_named(tmp_path):
    path = write_bag(tmp_path / "a.bag")
    path.write_bytes(path.read_bytes()[:9000])
    with pytest.raises(InputError, match=r"a\.bag.*reindex"):
        open_source(path)


def test_missing_library(tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "rosbags.highlevel", None)
    with pytest.raises(BackendError, match=r"\[ros\]"):
        open_source(write_bag(tmp_path / "a.bag"))


def test_real_bags_agree_across_transports(real_data):
    folder = real_data / "recordings/ros-images"
    raw, packed = (
        frames_of(folder / name, color_topic="none")[0] for name in ("raw.bag", "compressedDepth.bag")
    )
    assert raw.depth.any() and np.array_equal(raw.depth, packed.depth)
    raw, packed = (frames_of(folder / name, depth_topic="none")[0] for name in ("raw.bag", "compressed.bag"))
    means = [frame.color.mean(axis=(0, 1)) for frame in (raw, packed)]  # JPEG keeps each channel's mean
    assert np.abs(means[0] - means[1]).max() < 1 < abs(means[0][0] - means[0][2]) / 2
    with pytest.raises(InputError, match="not aligned"):
        open_source(folder / "raw.bag")
