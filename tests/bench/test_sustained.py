import time

import pytest
from fake_live import Camera
from toy_model import toy_graph

from rgbd_edge import Detector
from rgbd_edge.bench.sustained import measure_sustained
from rgbd_edge.runtime.backends.onnx_runtime import OnnxRuntimeBackend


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
