import logging

import cv2
import numpy as np
import pytest

from rgbd_edge.core.errors import InputError
from rgbd_edge.sources import open_source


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
    [(np.float32(0.0015), 1000), (np.float32(1500), 1000), (np.uint16(1500), 1e6), (np.uint16(1500), 0.001)],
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
