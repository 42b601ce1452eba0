import ctypes
from pathlib import Path

import numpy as np
import pytest

from rgbd_edge.capture.kinect import v1
from rgbd_edge.capture.kinect.v1 import raw_to_meters
from rgbd_edge.core.errors import BackendError, CameraError, InputError
from rgbd_edge.sources import open_source


def test_raw_values_follow_the_papers_equation_and_2047_is_missing():
    assert raw_to_meters(np.array([684], np.uint16), raw_at_infinity=1032) == pytest.approx(1)
    assert raw_to_meters(np.array([742, 916, 1089, 1090, 2047], np.uint16)) == pytest.approx([1, 2, 0, 0, 0])


def test_a_missing_library_says_what_to_install(monkeypatch):
    monkeypatch.setattr(v1, "LIBRARY_NAMES", ["libabsent.so"])
    with pytest.raises(BackendError, match="apt install libfreenect"):
        open_source("kinect-v1")


@pytest.mark.sdk
def test_raw_dump_plays_across_the_clocks_wrap_until_the_camera_is_lost(fakenect):
    frames = []
    with open_source(fakenect(stored=916)) as source, pytest.raises(CameraError, match="lost"):
        frames.extend(source)
    assert np.diff([frame.timestamp_s for frame in frames]) == pytest.approx([1 / 30] * 4)
    assert frames[0].color[0, 0].tolist() == [255, 0, 0]
    assert frames[0].depth[240, 320] == pytest.approx(2)


@pytest.mark.sdk
def test_registered_millimeters_are_preferred(fakenect, monkeypatch):
    name = fakenect(stored=1234)
    # This fakenect lists no such mode, but passes its values on.
    real = ctypes.CDLL(str(next(Path("/usr/lib").glob("*/libfreenect.so.0.5"))))
    real.freenect_get_depth_mode.restype = v1.FrameMode
    modes = v1.depth_modes(real)
    monkeypatch.setattr(v1, "depth_modes", lambda library: modes)
    with open_source(name) as source:
        assert np.allclose(next(source).depth, 1.234)


def test_images_and_the_optical_center_are_unmirrored(kinect_v2):
    with open_source("kinect-v2:0") as source:
        frame = next(source)
    assert frame.color[0, -1].tolist() == [255, 0, 0]
    assert frame.depth[0, -5:].tolist() == [2, 0, 0, 0, 1]
    assert frame.intrinsics.cx == 1919 - 950
    assert not kinect_v2.held and not kinect_v2.running


def test_a_v2_in_use_is_named_and_a_silent_one_is_not_waited_for(kinect_v2, monkeypatch):
    kinect_v2.in_use = True
    with pytest.raises(CameraError, match="Close other programs"):
        open_source("kinect-v2")
    kinect_v2.in_use, kinect_v2.silent = False, True
    monkeypatch.setattr("rgbd_edge.capture.streams.STALL_S", 0.1)
    with open_source("kinect-v2") as source, pytest.raises(CameraError, match="sent nothing"):
        next(source)


@pytest.mark.parametrize(("display", "pipeline"), [("", "cpu"), (":0", None)])
def test_a_v2_avoids_opengl_where_there_is_no_display(kinect_v2, monkeypatch, display, pipeline):
    monkeypatch.setenv("DISPLAY", display)
    monkeypatch.delenv("WAYLAND_DISPLAY", raising=False)
    open_source("kinect-v2").close()
    assert kinect_v2.pipeline == pipeline


@pytest.mark.sdk
def test_a_v1_stops_both_streams_before_it_closes(fakenect, monkeypatch):
    calls = []
    with open_source(fakenect()) as source:
        for name in ("stop_depth", "stop_video", "close_device"):
            monkeypatch.setattr(source._library, f"freenect_{name}", lambda _, name=name: calls.append(name))
    assert calls == ["stop_depth", "stop_video", "close_device"]


@pytest.mark.sdk
def test_raw_depth_refuses_a_unit(fakenect):
    with pytest.raises(InputError, match="has no unit"):
        open_source(fakenect(), depth_units_per_meter=1000)
