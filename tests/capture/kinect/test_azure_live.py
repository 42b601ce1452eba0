from itertools import islice

import pytest
from fake_kinects import K4AException

from rgbd_edge.capture.sources import open_source
from rgbd_edge.core.errors import CameraError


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
