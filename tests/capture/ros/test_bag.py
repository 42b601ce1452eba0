import json
import sys

import numpy as np
import pytest
from ros_bags import Messages, write_bag, write_messages

from rgbd_edge import Intrinsics, open_source
from rgbd_edge.core.errors import BackendError, InputError


def frames_of(path, **options):
    with open_source(path, **options) as source:
        return list(source)


def post_columns(frame):
    return np.flatnonzero(frame.depth[24] == 1).tolist()


@pytest.mark.parametrize("name", ["a.bag", "a", "a/a.db3", "m", "m/m.mcap", "a/metadata.yaml"])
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
        frames_of(path, max_skew_ms=20)
    assert len(frames_of(path, max_skew_ms=45)) == len(frames_of(path)) == 2  # by default, half a period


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


def camera_rows(make, color, depth, color_frame, depth_frame, stored, encoding="16UC1", info=None):
    """One capture of a wall, with a CameraInfo beside each topic."""
    rows = [
        (1, color, make.image(np.zeros((48, 64, 3), np.uint8), "rgb8", 1, color_frame)),
        (1, depth, make.image(np.full((48, 64), stored), encoding, 1, depth_frame)),
    ]
    return rows + [
        (0, f"{topic.rpartition('/')[0]}/camera_info", info or make.info()) for topic in (color, depth)
    ]


@pytest.mark.parametrize(
    ("front", "rear", "rear_depth"),
    [
        ("front_optical", "rear_optical", "rear_optical"),
        ("front_color_frame", "rear_color_frame", "rear_depth_frame"),
        (
            "camera_color_frame",
            "camera_color_frame",
            "camera_depth_frame",
        ),  # two drivers, left at their default
    ],
)
def test_depth_is_of_the_same_camera_as_the_color(tmp_path, front, rear, rear_depth):
    make, aligned = Messages(ros1=True), "/front/aligned_depth_to_color/image_raw"
    rows = camera_rows(make, "/front/color/image_raw", aligned, front, front, np.uint16(1000))
    rows += camera_rows(
        make, "/rear/color/image_raw", "/rear/depth/image_raw", rear, rear_depth, np.uint16(3000)
    )
    rows += [(0, "/tf_static", make.link(rear, rear_depth))] * (rear != rear_depth)
    path = write_messages(tmp_path / "a.bag", make, rows)
    for options, depth_m in [
        ({"color_topic": "/rear/color/image_raw"}, 3),
        ({"color_topic": "/front/color/image_raw"}, 1),
        ({"depth_topic": "/rear/depth/image_raw"}, 3),
    ]:
        (frame,) = frames_of(path, **options)
        assert frame.depth[24, 32] == pytest.approx(depth_m) and frame.frame_id == (
            rear if depth_m == 3 else front
        )
    without = write_messages(tmp_path / "b.bag", make, [row for row in rows if "/rear/depth" not in row[1]])
    with pytest.raises(InputError, match="no depth of the camera of /rear/color"):
        open_source(without, color_topic="/rear/color/image_raw")
    if front != rear:
        with pytest.raises(InputError, match="not aligned"):
            open_source(path, color_topic="/rear/color/image_raw", depth_topic=aligned)


def test_frame_ids_tell_cameras_apart_where_names_do_not(tmp_path):
    make = Messages(ros1=True)
    rows = camera_rows(make, "/image_a/raw", "/depth_1/raw", "one", "one", np.uint16(1000))
    rows += camera_rows(make, "/image_b/raw", "/depth_0/raw", "two", "two", np.uint16(3000))
    assert (
        frames_of(write_messages(tmp_path / "a.bag", make, rows), color_topic="/image_b/raw")[0].depth.max()
        == 3
    )


@pytest.mark.parametrize(
    ("stored", "encoding"),
    [(np.float32(150), "32FC1"), (np.uint16(150), "16UC1"), (np.uint16(150), "mono16")],
)
def test_a_stated_unit_holds_for_every_encoding(tmp_path, stored, encoding):
    make = Messages(ros1=True)
    path = write_messages(
        tmp_path / "a.bag", make, camera_rows(make, "/color/a", "/depth/a", "c", "c", stored, encoding)
    )
    (tmp_path / "camera.json").write_text('{"depth_units_per_meter": 100}')
    for options in ({"depth_units_per_meter": 100}, {"calibration": tmp_path / "camera.json"}):
        (frame,) = frames_of(path, **options)
        assert frame.depth[0, 0] == pytest.approx(1.5) and frame.intrinsics.fx == 60


@pytest.mark.parametrize("pinhole", [(1.93, 1.93, 32, 24), (0.9, 1.2, 0.5, 0.5), (600, 600, 320, 240)])
def test_a_camera_info_that_cannot_belong_to_its_images_is_refused(tmp_path, pinhole):
    make = Messages(ros1=True)
    info = make.info()
    info.K[[0, 4, 2, 5]] = pinhole
    rows = camera_rows(make, "/color/a", "/depth/a", "c", "c", np.uint16(1000), info=info)
    with pytest.raises(InputError, match="/color/a"):
        frames_of(write_messages(tmp_path / "a.bag", make, rows))


@pytest.mark.parametrize(
    ("name", "distortion"), [("image_rect_raw", (-0.05, 0, 0, 0, 0)), ("image_rect", ())]
)
def test_the_color_of_a_d405_keeps_its_distortion(tmp_path, name, distortion):
    make = Messages(ros1=True)
    info = make.info((-0.05, 0, 0, 0, 0))
    rows = camera_rows(make, f"/color/{name}", "/depth/image_rect_raw", "c", "c", np.uint16(1000), info=info)
    assert frames_of(write_messages(tmp_path / "a.bag", make, rows))[0].intrinsics.distortion == distortion
