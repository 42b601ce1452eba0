import json
import sys
from itertools import islice

import cv2
import numpy as np
import pytest
from azure_recordings import factory_calibration, write_mkv
from fake_kinects import K4AException

from rgbd_edge.calibrate.rig import Rig
from rgbd_edge.calibrate.rig_files import write_rig
from rgbd_edge.capture.kinect.azure import azure_rig
from rgbd_edge.core.errors import BackendError, CameraError, InputError
from rgbd_edge.sources import open_source


def play(path, **options):
    with open_source(path, **options) as source:
        return list(source), source.unpaired


def test_jpeg_color_and_smaller_depth_become_one_rgb_frame(tmp_path):
    frames, _ = play(write_mkv(tmp_path / "a.MKV"))
    assert [frame.depth[360, 640] for frame in frames] == pytest.approx([1.5, 1.51, 1.52, 1.53])
    assert frames[0].color[0, 0] == pytest.approx([255, 0, 0], abs=4)
    assert frames[0].depth.shape == (720, 1280)
    assert (frames[0].intrinsics.fx, frames[0].intrinsics.cy) == (600, 359.5)


@pytest.mark.parametrize("fault", [{"color": [0, 1, 3]}, {"damaged": [2]}])
def test_a_lone_incomplete_capture_is_skipped_and_counted(tmp_path, fault):
    frames, unpaired = play(write_mkv(tmp_path / "a.mkv", **fault))
    assert ([round(frame.timestamp_s * 30) for frame in frames], unpaired) == ([0, 1, 3], 1)


def test_one_sensor_recordings_keep_their_own_camera(tmp_path):
    frame = play(write_mkv(tmp_path / "depth.mkv", color=()))[0][0]
    assert (frame.color, frame.size_px, frame.intrinsics.fx) == (None, (320, 288), 256)
    assert play(write_mkv(tmp_path / "color.mkv", depth=()))[0][0].depth is None


def test_a_given_calibration_stands_in_for_a_missing_one(tmp_path):
    path = write_mkv(tmp_path / "a.mkv", calibrated=False)
    with pytest.raises(InputError, match="`calibration`"):
        play(path)
    rig = azure_rig(factory_calibration(), "NFOV_2X2BINNED", "RES_720P")
    write_rig(Rig(rig.first, rig.second, translation_m=np.array([0, 0, 0.5])), tmp_path / "camera.json")
    assert play(path, calibration=tmp_path / "camera.json")[0][0].depth[360, 640] == pytest.approx(1)


def test_a_foreign_file_and_a_missing_library_are_named(tmp_path, monkeypatch):
    (path := tmp_path / "a.mkv").write_text("not a video")
    with pytest.raises(InputError, match="Matroska"):
        play(path)
    monkeypatch.setitem(sys.modules, "av", None)
    with pytest.raises(BackendError, match=r"\[kinect\]"):
        play(path)


@pytest.mark.parametrize(
    ("factory", "mode", "message"),
    [
        (b"{}", "NFOV_UNBINNED", "damaged"),
        (factory_calibration(), "WIDE", "WIDE.*WFOV_UNBINNED"),
        (factory_calibration("Rational6KT"), "NFOV_UNBINNED", "Rational6KT"),
    ],
    ids=["empty", "mode", "model"],
)
def test_unusable_factory_calibrations_are_named(factory, mode, message):
    with pytest.raises(InputError, match=message):
        azure_rig(factory, mode, "720P")


def test_real_recording_matches_the_sdk(real_data):
    folder = real_data / "recordings" / "azure-kinect"
    (frame,), _ = play(folder / "recording.mkv")
    sdk_mm = cv2.imread(str(folder / "sdk_depth_in_color.png"), cv2.IMREAD_UNCHANGED)
    both = (sdk_mm > 0) & (frame.depth > 0)
    assert both.sum() >= 0.95 * (sdk_mm > 0).sum()
    assert np.median(np.abs(frame.depth * 1000 - sdk_mm)[both]) < 2


def test_bgra_becomes_rgb_and_a_capture_without_color_is_counted(azure_kinect):
    azure_kinect.script = lambda number: ("depth",) if number == 2 else ("color", "depth")
    with open_source("kinect-azure") as source:
        frames = list(islice(source, 2))
    assert [frame.color[0, 0].tolist() for frame in frames] == [[1, 0, 0], [3, 0, 0]]
    assert frames[0].depth.shape == (720, 1280) and frames[0].depth[360, 640] == pytest.approx(1.5)
    assert source.unpaired == 1 and not azure_kinect.opened


def test_a_failed_start_frees_the_device(azure_kinect):
    def refuse():
        raise K4AException

    azure_kinect.start = refuse
    with pytest.raises(CameraError, match="USB 3"):
        open_source("kinect-azure")
    assert not azure_kinect.opened


def test_a_capture_error_is_a_lost_camera(azure_kinect):
    azure_kinect.script = lambda number: K4AException()
    with open_source("kinect-azure") as source, pytest.raises(CameraError, match="lost"):
        next(source)


def test_absent_images_do_not_use_up_the_references_to_none(azure_kinect):
    azure_kinect.script, azure_kinect.color = lambda number: (), azure_kinect.color[:1, :1]
    with open_source("kinect-azure") as source:
        before = sys.getrefcount(None)
        assert not any(source._poll() for _ in range(500))
        assert abs(sys.getrefcount(None) - before) < 300


def test_a_calibration_of_the_color_camera_keeps_the_alignment_and_its_unit_holds(tmp_path):
    camera = {"fx": 610, "fy": 610, "cx": 640, "cy": 360, "width": 1280, "height": 720}
    (tmp_path / "camera.json").write_text(json.dumps({**camera, "depth_units_per_meter": 500}))
    frame = play(write_mkv(tmp_path / "a.mkv"), calibration=tmp_path / "camera.json")[0][0]
    assert frame.intrinsics.fx == 610 and frame.depth[360, 640] == pytest.approx(3)
