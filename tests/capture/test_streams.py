import sys
import threading
from itertools import islice

import pytest
from fake_kinects import K4ATimeoutException

from rgbd_edge.capture import streams
from rgbd_edge.capture.sources import open_source
from rgbd_edge.core.errors import BackendError, CameraError, InputError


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
    with open_source("kinect-azure", max_skew_ms=0) as source, pytest.raises(InputError, match="-ms 1"):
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
