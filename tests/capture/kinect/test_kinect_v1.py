import ctypes
from pathlib import Path

import numpy as np
import pytest

from rgbd_edge.capture.kinect import freenect
from rgbd_edge.capture.kinect.v1 import raw_to_meters
from rgbd_edge.capture.sources import open_source
from rgbd_edge.core.errors import BackendError, CameraError


def test_raw_values_follow_the_papers_equation_and_2047_is_missing():
    assert raw_to_meters(np.array([684], np.uint16), raw_at_infinity=1032) == pytest.approx(1)
    assert raw_to_meters(np.array([742, 916, 1089, 1090, 2047], np.uint16)) == pytest.approx([1, 2, 0, 0, 0])


def test_a_missing_library_says_what_to_install(monkeypatch):
    monkeypatch.setattr(freenect, "LIBRARY_NAMES", ["libabsent.so"])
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
    real.freenect_get_depth_mode.restype = freenect.FrameMode
    modes = freenect.depth_modes(real)
    monkeypatch.setattr(freenect, "depth_modes", lambda library: modes)
    with open_source(name) as source:
        assert np.allclose(next(source).depth, 1.234)
