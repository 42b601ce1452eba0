import json

import pytest

from rgbd_edge import open_source
from rgbd_edge.capture.folder import list_frames
from rgbd_edge.core.errors import InputError


@pytest.fixture
def folder(recording):
    folder = recording("abc", "xy")
    (folder / "rgb.txt").write_text("# color\n1.000 color/a.png\n\n1.033 color/b.png\n1.067\tcolor/c.png\n")
    (folder / "depth.txt").write_text("1.004 depth/x.png\n1.070 depth/y.png\n")
    return folder


def test_lists_pair_by_their_times(folder):
    source = open_source(folder)
    assert [(frame.name, frame.timestamp_s) for frame in source] == [("a", 1), ("c", 1.067)]
    assert source.unpaired == 1


@pytest.mark.parametrize("line", ["1.0 color/b.png 1.3 depth/x.png", "1.3 depth/x.png 1.0 color/b.png"])
def test_associations_in_either_order(folder, line):
    (folder / "rgb.txt").unlink()
    (folder / "associations.txt").write_text(line)
    assert [(frame.name, frame.timestamp_s, frame.depth[0, 0]) for frame in open_source(folder)] == [
        ("b", 1, 1.5)
    ]


def test_only_the_benchmark_implies_a_unit(folder):
    (folder / "camera.json").unlink()
    with pytest.raises(InputError, match="5000 for TUM"):
        open_source(folder)
    (folder / "rgb.txt").write_text("# file: 'rgbd_dataset_freiburg1_xyz.bag'\n1.0 color/a.png")
    frame = next(open_source(folder))
    assert (frame.depth[0, 0], frame.intrinsics.fx) == pytest.approx((0.3, 517.3 / 80))
    assert frame.intrinsics.distortion == (0.2624, -0.9531, -0.0054, 0.0026, 1.1633)


def test_a_bad_line_is_named(folder):
    (folder / "depth.txt").write_text("# depth\ndepth/x.png")
    with pytest.raises(InputError, match=r"depth\.txt, line 2"):
        open_source(folder)


def test_real_sequence(real_data):
    frame = next(open_source(real_data / "people"))
    assert frame.timestamp_s == 1548339824.9027 and 1 < frame.depth.max() < 14


@pytest.mark.parametrize("sensor", ["", "_xyz"])
def test_each_image_has_its_own_camera_and_scale(recording, sensor):
    folder = recording(["000002", "000010"], ["000002", "000010"])
    (folder / "camera.json").unlink()
    (folder / "color").rename(folder / f"rgb{sensor}")
    (folder / "depth").rename(folder / f"depth{sensor}")
    entries = {n: {"cam_K": [n, 0, 4, 0, n, 3, 0, 0, 1], "depth_scale": n / 10} for n in (2, 10)}
    (folder / f"scene_camera{sensor}.json").write_text(json.dumps(entries))
    played = [(frame.intrinsics.fx, frame.depth[0, 0]) for frame in open_source(folder)]
    assert played == [(2, pytest.approx(0.3)), (10, 1.5)]
    (folder / f"scene_camera{sensor}.json").write_text(json.dumps({2: entries[2]}))
    with pytest.raises(InputError, match=r"no entry for .*000010"):
        open_source(folder)


@pytest.mark.parametrize(
    ("color_s", "depth_s"),
    [
        ([0.3, 0.1, 0.2], [0.3, 0.1, 0.2]),
        ([1, 1, 2, 2], [1, 1, 2, 2]),
        ([1.0, 1.1, 1.003, 1.103], [1.004, 1.104, 1.001, 1.101]),
    ],
)
def test_times_that_repeat_or_step_back_keep_the_listed_order(recording, caplog, color_s, depth_s):
    stems = "abcd"[: len(color_s)]
    folder = recording(stems, stems)
    for listing, sensor, times_s in ("rgb", "color", color_s), ("depth", "depth", depth_s):
        rows = (f"{time_s} {sensor}/{stem}.png\n" for time_s, stem in zip(times_s, stems, strict=True))
        (folder / f"{listing}.txt").write_text("".join(rows))
    listed = [(files.name, files.depth.stem, files.time_s) for files in list_frames(folder)]
    assert listed == list(zip(stems, stems, color_s, strict=True))
    assert f"{1 + (color_s[0] == color_s[1])} times repeat or step back" in caplog.text


def test_one_list_out_of_order(folder):
    (folder / "rgb.txt").write_text("1.067 color/c.png\n1.000 color/a.png")
    assert [(files.name, files.depth.stem) for files in list_frames(folder)] == [("c", "y"), ("a", "x")]


def test_listed_nanoseconds(folder):
    (folder / "rgb.txt").write_text("1700000000100000000 color/a.png")
    (folder / "depth.txt").write_text("1700000000104000000 depth/x.png")
    assert [(frame.timestamp_s, frame.depth.max()) for frame in open_source(folder)] == [(1700000000.1, 1.5)]
