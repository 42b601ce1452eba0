from itertools import islice

import numpy as np
import pytest

from rgbd_edge.capture import streams
from rgbd_edge.capture.listing import list_cameras
from rgbd_edge.capture.sources import open_source
from rgbd_edge.core.errors import CameraError, InputError

pytestmark = pytest.mark.sdk


def test_100_kept_frames_keep_their_own_pixels(realsense):
    with open_source(realsense().stream() + ":77") as source:
        frames = list(islice(source, 100))
    assert len(frames) == 100 and source.live
    assert all(
        frame.color[0, 0, 0] == round(frame.timestamp_s * 30) % 256
        for frame in frames
        if frame.color is not None
    )


def test_old_color_is_not_paired_with_new_depth(realsense):
    name = realsense().stream(lambda number: ("depth", "color") if number < 10 else ("depth",))
    with open_source(name) as source:
        late = [frame for frame in islice(source, 25) if frame.timestamp_s > 9.5 / 30]
    assert late and all(frame.color is None for frame in late)


def test_a_silent_camera_is_an_error(realsense, monkeypatch):
    monkeypatch.setattr(streams, "STALL_S", 0.1)
    realsense()
    with open_source("realsense") as source, pytest.raises(CameraError, match="sent nothing"):
        next(source)


def test_usb_2_falls_back_but_never_from_a_mode_that_was_asked_for(realsense, caplog):
    name = realsense(modes=[(64, 48, 15), (1280, 720, 6)], usb="2.1").stream()
    with pytest.raises(InputError, match=r"USB 2\.1.*1280x720@30.*64x48@15, 1280x720@6.*USB 3"):
        open_source(name, mode="1280x720@30")
    with open_source(name) as source:
        assert next(source).size_px == (64, 48)
    assert "USB 2.1 (77) at 64x48@15" in caplog.text


def test_an_absent_serial_names_what_was_found(realsense):
    realsense()
    with pytest.raises(CameraError, match=r"no RealSense camera 5\. Found: realsense:77"):
        open_source("realsense:5")


def test_listing_gives_the_serial(realsense, tmp_path):
    realsense()
    assert [line.split()[0] for line in list_cameras(tmp_path)] == ["realsense:77"]


def test_filters_run_and_depth_stays_aligned(realsense):
    camera = realsense()
    camera.stored[20:28, 30:38] = 0
    with open_source(camera.stream(), depth_filters="Hole_filling, decimation,spatial,temporal") as source:
        depth_m = next(frame for frame in source if frame.depth is not None).depth
    assert depth_m.shape == (48, 64) and np.allclose(depth_m[4:-4, 4:-8], 1, atol=0.002)
    with pytest.raises(InputError, match=r"'blur'.*spatial"):
        open_source("realsense", depth_filters="blur")
