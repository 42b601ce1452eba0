import time
from itertools import repeat

import numpy as np
import pytest
from toy_model import toy_sample

from rgbd_edge.bench.latency import WARM_UP_FRAMES, measure_latency
from rgbd_edge.core.detections import Detections
from rgbd_edge.core.frame import Frame
from rgbd_edge.core.progress import lap

NOTHING = Detections(np.empty((0, 4)), np.empty(0), np.empty(0, int), np.empty((0, 3)))


def test_slow_capture_is_counted_and_named_and_warm_up_is_not():
    now_s, order = [0.0], []

    def frames():
        for index in range(1000):
            now_s[0] += 0.060
            yield Frame(toy_sample(0).frame.color, timestamp_s=index)

    def model(name, cost_s):
        def detect(frame, after_stage):
            order.append(name)
            now_s[0] += cost_s if frame.timestamp_s >= WARM_UP_FRAMES else 9
            after_stage("network")
            return NOTHING

        return detect

    fast, slow = measure_latency([model("a", 0.005), model("b", 0.1)], frames(), 20, lambda: now_s[0])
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

    (latency,) = measure_latency([lambda frame, after_stage: NOTHING], frames(), 3)
    assert list(latency.stages)[:2] == ["capture", "sgbm"] and latency.stages["sgbm"].p50_ms >= 2
    parts_ms = [one.mean_ms for stage, one in latency.stages.items() if stage not in ("detect", "total")]
    assert min(parts_ms) >= 0 and sum(parts_ms) == pytest.approx(latency.stages["total"].mean_ms)


def test_a_slow_spell_widens_the_interval_and_scattered_slow_frames_do_not():
    def spread_ms(costs_ms):
        now_s, costs = [0.0], iter([0] * WARM_UP_FRAMES + costs_ms)

        def detect(frame, after_stage):
            now_s[0] += next(costs) / 1000
            return NOTHING

        (latency,) = measure_latency([detect], repeat(toy_sample(0).frame), 100, lambda: now_s[0])
        return latency.stages["detect"].p50_high_ms - latency.stages["detect"].p50_low_ms

    assert spread_ms([5, 5, 5, 9, 9] * 20) == pytest.approx(0, abs=1e-6)
    assert spread_ms([5] * 60 + [9] * 40) == pytest.approx(4)
