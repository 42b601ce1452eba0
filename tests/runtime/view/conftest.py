import json
import logging
import time
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import ExitStack, closing
from http.client import HTTPConnection
from urllib.parse import urlsplit

import numpy as np
import pytest
from toy_model import SPEC, ToyDataset, write_toy

from rgbd_edge import Detector, Frame, Intrinsics, Pipeline, Tracker
from rgbd_edge.core.detections import Detections
from rgbd_edge.datasets.folder_writer import write_dataset
from rgbd_edge.runtime.pipeline import CameraConfig
from rgbd_edge.runtime.result import Controls, Result, Stats
from rgbd_edge.runtime.view import viewer
from rgbd_edge.runtime.view.clips import Clips


class View:
    """A running view on loopback, with the pipeline's side in the test's hands."""

    def __init__(self, clips):
        self.clips, self.controls = clips, Controls(0.4)
        self.stats = Stats(frames=9, dropped=3, fps=29.5, stages_ms={"network": 12.0})
        self.frames, self.stopping = [], False

    def show(self, label="cup", name=None, position=(0.6, 0, 0.8), out=None, size_px=(64, 48), **more):
        index, (width, height) = len(self.frames), size_px
        images = {
            "color": np.full((height, width, 3), (200, 10, index % 256), np.uint8),
            "depth": np.tile(np.linspace(0, 2, width, dtype=np.float32), (height, 1)),
        }
        images.pop(out, None)
        frame = Frame(
            **images,
            intrinsics=Intrinsics(width, width, width / 2, height / 2),
            timestamp_s=index / 30,
            name=name,
        )
        rows = np.float32([[16, 12, 48, 36]]), np.float32([0.9]), np.array([0]), np.float32([position])
        self.frames.append(frame)
        self.sink(
            Result(index, frame, Detections(*rows, (label,), track_ids=np.array([7]), **more), (*images,))
        )

    def ask(self, path, body=None, **headers):
        headers = {"Content-Type": "application/json"} | {k.replace("_", "-"): v for k, v in headers.items()}
        with closing(HTTPConnection(*self.address, timeout=10)) as connection:
            connection.request("GET" if body is None else "POST", path, body, headers)
            response = connection.getresponse()
            response.text = response.read().decode()
            return response

    def until(self, holds):
        for _ in range(2000):
            if holds(state := self.state()):
                return state
            time.sleep(0.01)
        pytest.fail(f"the view stayed {state['status']}")

    def order(self, action):
        return self.ask("/playback", json.dumps({"action": action})).status

    def state(self, query=""):
        return json.loads(self.ask(f"/state{query}").text)


@pytest.fixture
def open_view(tmp_path, caplog):
    caplog.set_level(logging.INFO, "rgbd_edge.runtime.view")
    with ExitStack() as stack:

        def start(token=None, address="127.0.0.1:0"):
            view, own = View(tmp_path / "clips"), stack.enter_context(ExitStack())
            recent = Clips(view.clips, stopping=lambda: view.stopping)
            view.sink = own.enter_context(viewer(address, view.controls, lambda: view.stats, recent, token))
            view.url, view.close = caplog.messages[-1].split()[-1], own.close
            view.address = ("127.0.0.1", urlsplit(view.url).port)
            return view

        yield start
    assert not [record for record in caplog.get_records("call") if record.exc_info]


@pytest.fixture
def view(open_view):
    return open_view()


@pytest.fixture
def play(tmp_path, caplog):
    """Start a real pipeline with its view, on a recording of the toy model's frames."""
    caplog.set_level(logging.INFO, "rgbd_edge.runtime.view")
    with ExitStack() as stack:
        pool = stack.enter_context(ThreadPoolExecutor(1))

        def start(cells=(5, 6), cameras=1, inputs="both", **options):
            write_dataset(tmp_path / "data", {"test": ToyDataset(cells)})
            model = write_toy(tmp_path / "toy.onnx", spec=SPEC.replace(inputs=inputs))
            detector = stack.enter_context(Detector(model, mount="0 0 0.5 0 0 0"))
            sources = [CameraConfig(tmp_path / "data", f"eye{number}") for number in range(cameras)]
            view = View(None)
            view.pipeline = Pipeline(
                sources, detector, Tracker(), view=True, view_address="127.0.0.1:0", **options
            )
            view.run = pool.submit(view.pipeline.run)
            stack.callback(lambda: (view.pipeline.stop(), view.run.result()))
            while not (urls := [text.split()[-1] for text in caplog.messages if "Live view" in text]):
                assert not wait([view.run], 0.01).done, view.run.result()
            view.url, view.address = urls[0], ("127.0.0.1", urlsplit(urls[0]).port)
            return view

        yield start
