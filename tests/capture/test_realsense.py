import time
from itertools import islice

import numpy as np
import pytest

from rgbd_edge.capture import streams
from rgbd_edge.capture.realsense import new_context
from rgbd_edge.core.errors import CameraError, InputError
from rgbd_edge.sources import is_realsense_recording, list_cameras, open_source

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


D435 = "recordings/realsense-d435/single_depth_color_640x480.bag"


@pytest.mark.parametrize("delay_s", [0, 0.04])
def test_every_frame_comes_once_at_any_pace(realsense_recording, delay_s):
    with open_source(realsense_recording(30)) as source:
        frames = [time.sleep(delay_s) or frame for frame in source]
    assert [frame.color[0, 0, 0] for frame in frames] == list(range(1, 31))
    assert all(frame.depth is not None for frame in frames) and not source.unpaired and not source.live


def test_unit_saturation_channel_order_and_alignment(realsense_recording):
    stored = np.full((48, 64), 65535, np.uint16)
    stored[:, 30:40] = 4000
    with open_source(
        realsense_recording(stored=stored, meters_per_unit=0.00025, color_format="bgr8")
    ) as source:
        frame = next(source)
    assert frame.color[0, 0].tolist() == [0, 0, 1]
    assert np.flatnonzero(frame.depth[24]).tolist() == list(range(27, 37))
    assert frame.depth.max() == pytest.approx(1)


def test_depth_alone_plays(realsense_recording):
    with open_source(realsense_recording(sensors=["depth"])) as source:
        assert [(frame.color, frame.depth[0, 0]) for frame in source] == [(None, 1)] * 6


def test_real_d435_names_the_skew_that_it_needs_and_then_agrees_with_the_sdk(real_data):
    rs = pytest.importorskip("pyrealsense2")
    with pytest.raises(InputError, match=r"`max_skew_ms` to 102"), open_source(real_data / D435) as source:
        next(source)
    with open_source(real_data / D435, max_skew_ms=102) as source:
        (frame,) = source
    config, pipeline = rs.config(), rs.pipeline(new_context())
    config.enable_device_from_file(str(real_data / D435), repeat_playback=False)
    config.resolve(pipeline).get_device().as_playback().set_real_time(False)
    profile = pipeline.start(config)
    pose = profile.get_stream(rs.stream.color).get_extrinsics_to(profile.get_stream(rs.stream.depth))
    frames = pipeline.wait_for_frames()
    aligned = rs.align(rs.stream.color).process(frames)
    assert frame.size_px == (640, 480) and source.unpaired == 1
    # The SDK may pick the file's other depth image, so align the same one.
    frame = source._aligner.frame(frame.color, source._stored(frames.get_depth_frame()), 0)
    sdk_m = np.array(aligned.get_depth_frame().get_data()) / 1000
    pipeline.stop()
    # rs.align keeps the depth camera's Z, and ours is the color camera's.
    camera, (rows, columns) = frame.intrinsics, np.indices(sdk_m.shape)
    rays = np.dstack([(columns - camera.cx) / camera.fx, (rows - camera.cy) / camera.fy, np.ones_like(sdk_m)])
    expected_m = np.where(sdk_m > 0, (sdk_m - pose.translation[2]) / (rays @ pose.rotation[2::3]), 0)
    both = (expected_m > 0) & (frame.depth > 0)
    assert both.sum() > 0.95 * np.count_nonzero(expected_m)
    assert np.median(np.abs(frame.depth - expected_m)[both]) < 0.002


def test_other_bags_are_left_alone_and_a_cut_one_is_named(real_data, tmp_path):
    pytest.importorskip("pyrealsense2")
    others = list((real_data / "recordings/ros-images").rglob("*.bag"))
    assert others and not any(is_realsense_recording(str(path)) for path in others)
    (tmp_path / "cut.bag").write_bytes((real_data / D435).read_bytes()[:50_000])
    with pytest.raises(InputError, match=r"cut\.bag.*cut short"):
        open_source(tmp_path / "cut.bag")


def test_a_unit_in_a_calibration_file_that_contradicts_the_device_is_asked_about(
    realsense_recording, tmp_path
):
    path, calibration = realsense_recording(meters_per_unit=0.0001), tmp_path / "camera.json"
    calibration.write_text('{"depth_units_per_meter": 1000}')
    with (
        open_source(path, calibration=calibration) as source,
        pytest.raises(InputError, match=r"10000.*1000\."),
    ):
        next(source)
    with open_source(path, calibration=calibration, depth_units_per_meter=500) as source:
        assert next(source).depth.max() == pytest.approx(2)
