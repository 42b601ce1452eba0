import time
from itertools import repeat

import numpy as np
import pytest
from fake_live import Camera
from toy_model import toy_graph, toy_sample, write_toy

from rgbd_edge import Detector, RgbdError
from rgbd_edge.bench.speed import WARM_UP_FRAMES, measure_latency, measure_sustained
from rgbd_edge.bench.startup import measure_startups
from rgbd_edge.core.detections import Detections
from rgbd_edge.core.frame import Frame
from rgbd_edge.core.progress import lap
from rgbd_edge.runtime.backends.onnx_runtime import OnnxRuntimeBackend

NOTHING = Detections.empty()


@pytest.fixture
def now_s(monkeypatch):
    clock_s = [0.0]
    monkeypatch.setattr("rgbd_edge.core.progress.perf_counter", lambda: clock_s[0])
    return clock_s


def test_slow_capture_is_counted_and_named_and_warm_up_is_not(now_s):
    order = []

    def frames():
        for index in range(1000):
            now_s[0] += 0.060
            yield Frame(toy_sample(0).frame.color, timestamp_s=index)

    def model(name, cost_s):
        def detect(frame):
            order.append(name)
            with lap("network"):
                now_s[0] += cost_s if frame.timestamp_s >= WARM_UP_FRAMES else 9
            return NOTHING

        return detect

    fast, slow = measure_latency([model("a", 0.005), model("b", 0.1)], frames(), 20)
    assert (fast.frames, fast.slowest_stage, slow.slowest_stage) == (20, "capture", "network")
    assert (fast.fps, fast.detect_fps) == pytest.approx((1000 / 65, 200))
    assert slow.stages["network"].p99_ms == pytest.approx(100)
    assert order[:4] == ["a", "b", "b", "a"]


def test_a_sources_own_stages_come_out_of_capture():
    def frames():
        while True:
            with lap("sgbm"):
                time.sleep(0.002)
            yield toy_sample(0).frame

    (latency,) = measure_latency([lambda frame: NOTHING], frames(), 3)
    assert list(latency.stages)[:2] == ["capture", "sgbm"] and latency.stages["sgbm"].p50_ms >= 2
    parts_ms = [one.mean_ms for stage, one in latency.stages.items() if stage not in ("detect", "total")]
    assert min(parts_ms) >= 0 and sum(parts_ms) == pytest.approx(latency.stages["total"].mean_ms)


def test_a_slow_spell_widens_the_interval_and_scattered_slow_frames_do_not(now_s):
    def spread_ms(costs_ms):
        costs = iter([0] * WARM_UP_FRAMES + costs_ms)

        def detect(frame):
            with lap("network"):
                now_s[0] += next(costs) / 1000
            return NOTHING

        (latency,) = measure_latency([detect], repeat(toy_sample(0).frame), 100)
        return latency.stages["detect"].p50_high_ms - latency.stages["detect"].p50_low_ms

    assert spread_ms([5, 5, 5, 9, 9] * 20) == pytest.approx(0, abs=1e-6)
    assert spread_ms([5] * 60 + [9] * 40) == pytest.approx(4)


class Slow(OnnxRuntimeBackend):
    def run(self):
        time.sleep(0.05)
        return super().run()


@pytest.mark.parametrize(("backend", "read_s"), [(Slow, 0), (OnnxRuntimeBackend, 0.05)])
def test_files_drop_what_the_model_or_the_reading_is_too_slow_for(backend, read_s):
    cameras = []

    def open_files():
        cameras.append(Camera(lambda _: time.sleep(read_s), count=4, live=False))
        return cameras[-1]()

    run = measure_sustained(Detector(backend(toy_graph())), open_files, 0.6, rate_hz=200)
    assert run.fps < 22 and run.dropped > 4 * run.frames and run.timeline
    assert all(camera.closed == 1 for camera in cameras)


def test_a_live_camera_keeps_its_own_pace():
    camera = Camera(lambda _: time.sleep(0.002))
    run = measure_sustained(Detector(Slow(toy_graph())), camera, 0.3, rate_hz=1)
    assert run.rate_hz is None and run.dropped > 0 and run.age_p50_ms >= 50 and camera.closed == 1


def test_the_callers_memory_is_not_counted(tmp_path):
    ballast = np.ones(250_000_000, np.uint8)
    (startup,) = measure_startups([(write_toy(tmp_path / "toy.onnx"), "auto")], 1, toy_sample(0).frame)
    assert 20 < startup.peak_memory_mb < 200 < ballast.nbytes / 1e6
    assert 0 < startup.fastest_s <= startup.cold_start_s <= startup.slowest_s


def test_a_failure_in_the_child_is_passed_on(tmp_path):
    with pytest.raises(RgbdError, match="no model file"):
        measure_startups([(tmp_path / "gone.onnx", "auto")], 1, toy_sample(0).frame)
