import pytest

from rgbd_edge.bench.latency import WARM_UP_FRAMES, measure_latency


def test_slow_capture_is_counted_and_named_and_warm_up_is_not():
    now_s, order = [0.0], []

    def frames():
        for index in range(1000):
            now_s[0] += 0.060
            yield index

    def model(name, cost_s):
        def detect(frame, after_stage):
            order.append(name)
            now_s[0] += cost_s if frame >= WARM_UP_FRAMES else 9
            after_stage("network")

        return detect

    fast, slow = measure_latency([model("a", 0.005), model("b", 0.1)], frames(), 20, lambda: now_s[0])
    assert (fast.frames, fast.slowest_stage, slow.slowest_stage) == (20, "capture", "network")
    assert (fast.fps, fast.detect_fps) == pytest.approx((1000 / 65, 200))
    assert slow.stages["network"].p99_ms == pytest.approx(100)
    assert order[:4] == ["a", "b", "b", "a"]
