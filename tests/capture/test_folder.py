import json
import logging
import shutil

import cv2
import numpy as np
import pytest
from PIL import Image

from rgbd_edge.capture.folder import list_frames
from rgbd_edge.core.errors import InputError
from rgbd_edge.sources import open_source, source_paths


def played(source):
    return [(frame.name, frame.color is not None, frame.depth is not None) for frame in source]


def test_natural_order_without_stray_files(recording):
    stems = ["f10", "f2", "F3", "f1"]
    folder = recording(stems, stems)
    for stray in ("._f1.png", "Thumbs.db"):
        (folder / "color" / stray).write_text("not an image")
    assert [frame.name for frame in open_source(folder)] == ["f1", "f2", "F3", "f10"]


def test_lone_files_are_skipped_and_a_lasting_gap_is_played(recording):
    source = open_source(recording("abcefg", "acdg"))
    assert played(source) == [
        ("a", True, True),
        ("c", True, True),
        ("e", True, False),
        ("f", True, False),
        ("g", True, True),
    ]
    assert source.unpaired == 2 and "5 frames" in source.description


@pytest.mark.parametrize(("color", "depth"), [("a", ""), ("", "a")])
def test_one_sensor_folder(recording, color, depth):
    assert played(open_source(recording(color, depth))) == [("a", bool(color), bool(depth))]


@pytest.mark.parametrize(("max_skew_ms", "times_s", "unpaired"), [(20, [1, 1.067], 1), (3, [1.067], 3)])
def test_stems_that_are_times_pair_within_the_skew(recording, max_skew_ms, times_s, unpaired):
    source = open_source(recording(["1.000", "1.033", "1.067"], ["1.004", "1.070"]), max_skew_ms=max_skew_ms)
    assert [frame.timestamp_s for frame in source] == times_s
    assert source.unpaired == unpaired


def test_a_depth_file_goes_to_its_nearest_color_file_only(recording):
    source = open_source(recording(["9.995", "10.010"], ["10.008"]))
    assert played(source) == [("10.010", True, True)]


def test_folder_without_any_pair(recording):
    with pytest.raises(InputError, match=r"color_1\.png and depth_2\.png"):
        open_source(recording(["color_1"], ["depth_2"]))


def test_empty_folder(tmp_path):
    with pytest.raises(InputError, match="no images"):
        open_source(tmp_path)


def test_two_files_for_one_frame(recording):
    folder = recording()
    (folder / "color/a.jpg").touch()
    with pytest.raises(InputError, match="same frame"):
        open_source(folder)


def test_sizes_that_differ_name_both_files(recording):
    with pytest.raises(InputError, match=r"color.a\.png and .*depth.a\.png.*8x6.*4x3"):
        list(open_source(recording(stored=np.full((3, 4), 900, np.uint16))))


def test_jpeg_depth_is_refused_and_not_passed_over(recording):
    folder = recording(depth="")
    (folder / "depth").mkdir()
    cv2.imwrite(str(folder / "depth/a.jpg"), np.full((6, 8), 90, np.uint8))
    with pytest.raises(InputError, match=r"a\.jpg.*16-bit"):
        open_source(folder)


def test_unit_comes_from_option_then_calibration_then_folder(recording, caplog):
    folder = recording()
    other = folder / "other.json"
    caplog.set_level(logging.INFO, "rgbd_edge")
    other.write_text('{"fx": 7, "fy": 7, "cx": 4, "cy": 3}')
    frame = next(open_source(folder, calibration=str(other)))
    assert (frame.depth[0, 0], frame.intrinsics.fx) == (1.5, 7)
    assert "1000 units per meter (from camera.json)" in caplog.text
    other.write_text('{"depth_units_per_meter": 500}')
    frame = next(open_source(folder, calibration=other))
    assert (frame.depth[0, 0], frame.intrinsics.fx) == (3, 10)
    assert next(open_source(folder, calibration=other, depth_units_per_meter=3000)).depth[0, 0] == 0.5


def test_no_stated_unit(recording):
    folder = recording()
    (folder / "camera.json").unlink()
    with pytest.raises(InputError, match=r"a\.png.*`depth_units_per_meter`"):
        open_source(folder)
    assert next(open_source(folder, depth_units_per_meter=1000)).intrinsics is None


@pytest.mark.parametrize(
    ("stored", "units"),
    [
        (np.float32(0.0015), 1000),
        (np.float32(1500), None),
        (np.float32(150), None),
        (np.uint16(1500), 1e6),
        (np.uint16(1500), 0.001),
    ],
)
def test_absurd_distances_raise_a_question(recording, stored, units):
    with pytest.raises(InputError, match=r"Are the units right\?"):
        open_source(recording(stored=np.full((6, 8), stored), depth_units_per_meter=units))


@pytest.mark.parametrize("units", [0, -1, np.nan, np.inf])
def test_impossible_unit(recording, units):
    with pytest.raises(InputError, match="above 0"):
        open_source(recording(), depth_units_per_meter=units)


def test_a_covered_sensor_is_not_a_unit_mistake(recording):
    assert not next(open_source(recording(stored=np.zeros((6, 8), np.uint16)))).depth.any()


def test_a_second_camera_registers_smaller_depth(recording):
    second = {"width": 4, "height": 3, "fx": 50, "fy": 50, "cx": 1.5, "cy": 1, "translation_m": [0.02, 0, 0]}
    frame = next(
        open_source(recording(stored=np.full((3, 4), 1000, np.uint16), fx=100, fy=100, second=second))
    )
    assert frame.depth[3].tolist() == [1] * 6 + [0] * 2


def test_distortion_in_a_foreign_calibration_reaches_the_frame(recording):
    folder = recording(color="", stored=np.full((60, 80), 1500, np.uint16))
    storage = cv2.FileStorage(str(folder / "lens.yml"), cv2.FILE_STORAGE_WRITE)
    storage.write("camera_matrix", np.array([[50, 0, 39.5], [0, 50, 29.5], [0, 0, 1]]))
    storage.write("distortion_coefficients", np.array([[0.6, 0, 0, 0, 0]]))
    storage.release()
    frame = next(open_source(folder, calibration=folder / "lens.yml"))
    assert (frame.intrinsics.fx, frame.depth[30, 40], frame.depth[0, 0]) == (50, 1.5, 1.5)
    assert frame.intrinsics.distorts


def test_npy_depth(recording):
    folder = recording(depth="")
    (folder / "depth").mkdir()
    np.save(folder / "depth/a.npy", np.full((6, 8), 2.5))
    assert next(open_source(folder)).depth[0, 0] == 2.5


@pytest.mark.parametrize(
    ("stems", "times_s"),
    [
        (["1700000000100000000", "1700000000200000000"], [1700000000.1, 1700000000.2]),
        (["frame_1700000000100", "frame_1700000000200"], [1700000000.1, 1700000000.2]),
        (["9_1700000000100000", "1_1700000000200000"], [1700000000.1, 1700000000.2]),
        (["_Color_1700000000100.500", "_Color_1700000000200.25"], [1700000000.1005, 1700000000.20025]),
        (["1700000000_100000000", "1700000000_200000000"], [1700000000.1, 1700000000.2]),
        (["1700000000.5000000", "1700000000.105000000"], [1700000000.005, 1700000000.105]),
        (["1700000000.25", "1700000000.5"], [1700000000.25, 1700000000.5]),
        (["1700000000", "1700000001"], [1700000000, 1700000001]),
        (["0.125", "0.25", "0.5"], [0.125, 0.25, 0.5]),
        (["0000000000.000000", "0000000000.033333"], [0, 0.033333]),
        (["t_900ms", "t_1000ms"], [0.9, 1]),
        (["0.1", "0.15", "0.2"], [0.1, 0.15, 0.2]),
        (["1.1", "1.2", "1.10", "1.11"], None),
        (["2", "10"], None),
        (["1.2", "1.10"], None),
        (["2024010112", "2024010113"], None),
        (["1700000000_001", "1700000000_002"], None),
        (["1700000000123_1", "1700000000123_2"], None),
        (["1234500000000", "1234600000000"], None),  # nanoseconds since boot
        (["1700000000.100", "last"], None),
    ],
)
def test_times_are_real_or_unknown(recording, stems, times_s):
    frames = list(open_source(recording(stems, stems)))
    assert [frame.name for frame in frames] == stems
    assert [frame.timestamp_s for frame in frames] == (times_s or [None] * len(stems))


def test_nanoseconds_pair_by_time(recording):
    folder = recording(["1700000000100000000"], ["1700000000070000000", "1700000000104000000"])
    assert [files.depth.stem for files in list_frames(folder) if files.color] == ["1700000000104000000"]


@pytest.mark.parametrize(
    ("stems", "times_s"),
    [
        (["f7", "f8", "f10"], [0, 0.1, 0.3]),
        (["0", "100", "200"], [0, 0.1, 0.2]),
        (["0", "33", "67"], [0, 0.1, 0.2]),
        (["a9", "b1", "c"], [0, 0.1, 0.2]),
        (["0.000", "0.033", "0.067"], [0, 0.1, 0.2]),
    ],
)
def test_a_stated_rate(recording, stems, times_s):
    assert [frame.timestamp_s for frame in open_source(recording(stems, stems), rate_hz=10)] == times_s


@pytest.mark.parametrize(
    ("stored", "in_file", "given", "meters"),
    [
        (150, None, 1000, 0.15),
        (150, 1000, None, 0.15),
        (200, 100, None, 2),
        (50, 1000, 1000, 0.05),
        (50, 1000, 1, 50),
        (1.5, 1000, None, 1.5),
    ],
)
def test_a_stated_unit_holds_for_floats(recording, stored, in_file, given, meters):
    folder = recording(stored=np.full((6, 8), stored, np.float32), depth_units_per_meter=in_file)
    assert next(open_source(folder, depth_units_per_meter=given)).depth[0, 0] == pytest.approx(meters)


def test_floats_that_fit_either_unit_raise_a_question(recording):
    with pytest.raises(InputError, match=r"0\.05 m away .* or else 50 m"):
        open_source(recording(stored=np.full((6, 8), 50, np.float32)))


@pytest.mark.parametrize("name", ["Depth", "depth_raw", "aligned_depth_to_color", "depthMaps"])
def test_names_of_the_depth_folder(recording, name):
    folder = recording()
    (folder / "depth").rename(folder / name)
    (folder / "color").rename(folder / "RGB")
    assert played(open_source(folder)) == [("a", True, True)]


@pytest.mark.parametrize(("sensor", "name"), [("depth", "a.h5"), ("depth", "a.txt"), ("color", "a.heic")])
def test_files_that_are_not_read_are_named(recording, sensor, name):
    folder = recording()
    (folder / sensor / "a.png").rename(folder / sensor / name)
    with pytest.raises(InputError, match=f"{name} is in a format that is not read as {sensor}"):
        open_source(folder)


def test_a_depth_folder_that_is_passed_over_is_named(recording, caplog):
    folder = recording()
    (folder / "depth").rename(folder / "depth_vis")
    assert played(open_source(folder)) == [("a", True, False)] and "depth_vis is not read" in caplog.text


def flatten(folder, color, depth):
    for sensor, pattern in ("color", color), ("depth", depth):
        for path in (folder / sensor).iterdir():
            path.rename(folder / pattern.format(path.stem))
        (folder / sensor).rmdir()
    return folder


@pytest.mark.parametrize(
    ("color", "depth"),
    [("f-{}.color.png", "f-{}.depth.png"), ("{}.png", "{}_depth.png"), ("rgb{}.png", "depth{}.png")],
)
def test_flat_folder(recording, color, depth):
    source = open_source(flatten(recording("135", "12345"), color, depth))
    assert played(source) == [(color.format(n)[:-4], True, True) for n in "135"] and source.unpaired == 2


def test_one_picture_brings_its_depth_and_camera(recording):
    folder = recording("ab", "ab")
    (frame,) = open_source(folder / "color/b.png")
    assert (frame.name, frame.depth[0, 0], frame.intrinsics.fx, frame.timestamp_s) == ("b", 1.5, 10, None)
    assert played(open_source(folder / "depth/a.png")) == [("a", False, True)]
    assert played(open_source(folder / "depth", depth_units_per_meter=1000)) == [
        (n, False, True) for n in "ab"
    ]


def test_a_viewer_snapshot_needs_both_cameras(recording):
    folder = flatten(recording(fx=100, fy=100), "{}_Color.png", "{}_Depth.png")
    shutil.copy(folder / "a_Color.png", folder / "a_Depth.png")  # colorized
    (folder / "a_Color.raw").touch()
    np.full((6, 8), 1000, np.uint16).tofile(folder / "a_Depth.raw")
    (folder / "a_Depth_metadata.csv").write_text("Type,Depth\nResolution x,8\nResolution y,6\n")
    with pytest.raises(InputError, match="RealSense Viewer, whose depth is not aligned"):
        open_source(folder)
    camera = json.loads((folder / "camera.json").read_text())
    second = {**camera, "translation_m": [0.02, 0, 0]}
    del second["depth_units_per_meter"]
    (folder / "pair.json").write_text(json.dumps({**camera, "second": second}))
    assert next(open_source(folder, calibration=folder / "pair.json")).depth[3].tolist() == [1] * 6 + [0] * 2


def test_a_one_camera_calibration_keeps_the_second_camera(recording):
    second = {"width": 4, "height": 3, "fx": 50, "fy": 50, "cx": 1.5, "cy": 1, "translation_m": [0.02, 0, 0]}
    folder = recording(stored=np.full((3, 4), 1000, np.uint16), second=second)
    (folder / "one.json").write_text('{"width": 8, "height": 6, "fx": 100, "fy": 100, "cx": 3.5, "cy": 2.5}')
    frame = next(open_source(folder, calibration=folder / "one.json"))
    assert frame.intrinsics.fx == 100 and frame.depth[3].tolist() == [1] * 6 + [0] * 2


def test_a_dark_frame_has_the_bits_of_its_folder(recording):
    folder = recording("ab", "ab")
    for stem, value in ("a", 320), ("b", 4000):
        cv2.imwrite(str(folder / f"color/{stem}.png"), np.full((6, 8, 3), value, np.uint16))
    assert [frame.color.max() for frame in open_source(folder)] == [20, 250]


def tagged(path, shape, orientation):
    exif, picture = Image.Exif(), np.zeros((*shape, 3), np.uint8)
    exif[0x0112], picture[0, 0] = orientation, 255
    Image.fromarray(picture).save(path, exif=exif)
    return path


def test_a_rotation_tag_is_applied_where_sizes_show_that_it_was(recording, tmp_path_factory):
    folder = recording()
    for shape, corner in ((6, 8), (0, 0)), ((8, 6), (0, 7)):
        tagged(folder / "color/a.png", shape, 6)
        assert next(open_source(folder)).color[corner].all()
    tagged(folder / "color/a.png", (6, 8), 3)
    with pytest.raises(InputError, match="rotation tag"):
        next(open_source(folder))
    photo = tagged(tmp_path_factory.mktemp("photos") / "a.png", (6, 8), 3)
    assert next(open_source(photo)).color[5, 7].all()


def test_floats_that_may_be_centimeters_need_a_unit(recording):
    folder = recording(stored=np.linspace(45, 90, 48, dtype="f4").reshape(6, 8), depth_units_per_meter=None)
    with pytest.raises(InputError, match="100 for centimeters"):
        open_source(folder)
    assert next(open_source(folder, depth_units_per_meter=100)).depth[0, 0] == pytest.approx(0.45)
    street_m = np.linspace(80, 4, 6, dtype="f4")[:, None].repeat(8, axis=1)
    assert next(open_source(recording(stored=street_m, depth_units_per_meter=None))).depth[0, 0] == 80


def test_our_own_recording_of_far_floats_needs_no_unit(recording):
    stems = ["0000000012.500000"]
    folder = recording(stems, stems, np.full((6, 8), 40, np.float32), depth_units_per_meter=None)
    assert next(open_source(folder)).depth[0, 0] == 40


@pytest.mark.parametrize("part", ["color", "color/a.png"])
def test_a_part_of_a_recording_brings_and_guards_its_depth_and_camera(recording, part):
    folder = recording()
    frame = next(open_source(folder / part))
    assert (frame.depth[0, 0], frame.intrinsics.fx) == (1.5, 10)
    assert {folder / "color", folder / "depth", folder / "camera.json"} <= set(source_paths(folder / part))


def test_the_depth_folder_alone_has_the_unit_of_its_recording(recording):
    frame = next(open_source(recording() / "depth"))
    assert (frame.color, frame.depth[0, 0]) == (None, 1.5)


def test_a_calibration_unit_needs_a_calibration(recording):
    with pytest.raises(InputError, match="Give that too"):
        open_source(recording(), calibration_unit="mm")
