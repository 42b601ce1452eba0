import sys
import threading
from itertools import islice

import cv2
import numpy as np
import pytest
from fake_kinects import K4ATimeoutException

from rgbd_edge import locate
from rgbd_edge.calibrate.rig import Rig
from rgbd_edge.capture import streams
from rgbd_edge.capture.depth_units import StoredDepth, integer_meters
from rgbd_edge.capture.options import SourceOptions
from rgbd_edge.capture.source import Aligner
from rgbd_edge.core.errors import BackendError, CameraError, InputError
from rgbd_edge.core.frame import Intrinsics
from rgbd_edge.sources import open_source


def test_a_gap_is_reported_and_no_frame_is_repeated(azure_kinect, monkeypatch, caplog):
    monkeypatch.setattr(streams, "GAP_S", 0)
    azure_kinect.script = lambda number: K4ATimeoutException() if 1 < number < 5 else ("color", "depth")
    with open_source("kinect-azure") as source:
        assert [frame.color[0, 0, 0] for frame in islice(source, 2)] == [1, 5]
    assert "resumed after a gap" in caplog.text


def test_a_stop_that_hangs_is_an_error(azure_kinect, monkeypatch):
    monkeypatch.setattr(streams, "STOP_S", 0.05)
    released = threading.Event()
    azure_kinect.stop = released.wait
    with pytest.raises(CameraError, match="did not stop"):
        open_source("kinect-azure").close()
    released.set()


def test_a_camera_that_never_pairs_names_the_skew(azure_kinect, monkeypatch):
    monkeypatch.setattr(streams, "_MAX_UNPAIRED_RUN", 4)
    with open_source("kinect-azure", max_skew_ms=0) as source, pytest.raises(InputError, match="_ms` to 1"):
        next(source)


@pytest.mark.parametrize(
    ("name", "error", "message"),
    [("kinect-azure:1", CameraError, "Found: kinect-azure:0"), ("kinect-azure:x", InputError, "its number")],
)
def test_a_wrong_number_is_named(azure_kinect, name, error, message):
    with pytest.raises(error, match=message):
        open_source(name)


@pytest.mark.parametrize(
    ("name", "module"),
    [("realsense", "pyrealsense2"), ("kinect-azure", "pyk4a"), ("kinect-v2", "pylibfreenect2")],
)
def test_a_missing_sdk_says_what_to_install(monkeypatch, name, module):
    monkeypatch.setitem(sys.modules, module, None)
    with pytest.raises(BackendError, match=f"needs {module}.*pip install"):
        open_source(name)


K = Intrinsics(150, 150, 80, 60, size_px=(160, 120))


def test_a_point_lands_where_the_frames_intrinsics_say():
    lens = K.distorted((-0.3, 0, 0, 0, 0))
    point, still = np.array([[0.4, 0.3, 1.0]]), np.zeros(3)
    x, y = cv2.projectPoints(point, still, still, lens.matrix, np.array(lens.distortion))[0].ravel().round()
    color = cv2.circle(np.zeros((120, 160, 3), np.uint8), (int(x), int(y)), 2, (255, 255, 255), -1)
    frame = Aligner(Rig(lens), SourceOptions()).frame(color, 1 + (color[..., 0] > 0).astype("f4"), 0)
    assert frame.color is color
    np.testing.assert_allclose(locate(frame, [x - 1, y - 1, x + 2, y + 2]), point * 2, atol=0.01)


def test_depth_keeps_the_color_size_while_color_is_out():
    aligner = Aligner(Rig(K, K), SourceOptions())
    depth_m = np.ones((120, 160), np.float32)
    assert aligner.frame(None, depth_m, 0).size_px == (160, 120)
    assert aligner.frame(np.zeros((60, 80, 3), np.uint8), None, 1).intrinsics.fx == 75
    assert aligner.frame(None, depth_m, 2).size_px == (80, 60)


@pytest.mark.parametrize("rig", [Rig(), Rig(K), Rig(K, K, translation_m=np.array([0.03, 0, 0]))])
@pytest.mark.parametrize("detail_px", [None, (64, 64)])
def test_stored_depth_gives_the_frame_that_meters_give(rig, detail_px):
    stored = np.random.default_rng(0).integers(500, 900, (120, 160), np.uint16)
    stored[:30], stored[60:] = 0, 65535  # missing, and saturated
    aligner = Aligner(rig, SourceOptions(depth_detail_px=detail_px))
    found = aligner.frame(None, StoredDepth(stored, 500), 0).depth
    np.testing.assert_array_equal(found, aligner.frame(None, integer_meters(stored, 500), 0).depth)
    assert 1 < found.max() < 1.8


def test_differing_sizes_without_a_depth_camera_are_refused():
    with pytest.raises(InputError, match="aligned"):
        Aligner(Rig(K), SourceOptions()).frame(np.zeros((120, 160, 3), "u1"), np.ones((60, 80)), 0)
