import sys
import threading
import time
from contextlib import contextmanager
from dataclasses import replace

import numpy as np
import pytest
from fake_live import Camera, Model, at_rate
from soak import soak
from toy_model import ToyDataset, toy_sample, write_toy

from rgbd_edge import Detector, Pipeline, RgbdError, Tracker, open_source
from rgbd_edge.capture.source import Source
from rgbd_edge.core.errors import CameraError, InputError
from rgbd_edge.datasets.folder_writer import write_dataset
from rgbd_edge.runtime.outputs.text import json_lines
from rgbd_edge.runtime.pipeline import CameraConfig, Recovery

QUICK = Recovery(0.001, 0.004)


def numbers(results):
    return [int(result.frame.name) for result in results]


def collect(pipeline):
    results = []
    pipeline.add_output(results.append)
    return pipeline.run(), results


@pytest.fixture
def release():
    """What hung calls wait for."""
    yield (event := threading.Event())
    event.set()


def test_files_give_every_frame_to_every_output():
    camera, slow, raw = Camera(live=False), [], []
    pipeline = Pipeline(camera, Model(), frames=30)
    pipeline.add_output(lambda result: (time.sleep(0.003), slow.append(result)))
    pipeline.add_frame_output(raw.append)
    stats, fast = collect(pipeline)
    assert numbers(slow) == numbers(fast) == [int(frame.name) for frame in raw] == list(range(30))
    assert (stats.dropped, stats.output_drops, camera.number, camera.closed) == (0, 0, 30, 1)
    assert not pipeline.lingering


def test_the_stages_overlap():
    together = threading.Barrier(3, timeout=10)
    camera = Camera(lambda number: number == 2 and together.wait(), 3, live=False)
    pipeline = Pipeline(camera, Model(lambda frame: frame.name == "1" and together.wait()))
    pipeline.add_output(lambda result: result.index == 0 and together.wait())
    assert pipeline.run().frames == 3


def test_a_live_source_gives_its_newest_frame():
    busy, over, raw = threading.Event(), threading.Event(), []
    camera = Camera(lambda number: number and busy.wait(), 20, on_close=over.set)
    pipeline = Pipeline(camera, Model(lambda frame: (busy.set(), over.wait())))
    pipeline.add_frame_output(raw.append)
    stats, results = collect(pipeline)
    assert numbers(results) == [0, 19]
    assert (results[1].dropped, stats.dropped, len(raw)) == (18, 18, 20)


def test_a_stuck_output_holds_up_no_live_source_and_its_losses_are_counted(release):
    got = []
    pipeline = Pipeline(Camera(at_rate(1000), on_close=release.set), Model(), frames=100)
    pipeline.add_output(lambda result: (release.wait(), got.append(result)))
    stats = pipeline.run()
    assert stats.frames == len(got) + stats.output_drops == 100 and stats.output_drops > 50


def test_a_stuck_display_holds_up_no_files(release):
    pipeline = Pipeline(Camera(count=50, live=False, on_close=release.set), Model())
    pipeline.add_output(lambda result: release.wait(), newest_only=True)
    assert numbers(collect(pipeline)[1]) == list(range(50))


@pytest.mark.parametrize("fault", ["unplug", "hang"])
def test_a_lost_camera_is_opened_again(fault, release):
    def before(number):
        time.sleep(0.005)
        if number == 5:
            camera.refusals = 3
            if fault == "unplug":
                raise CameraError("Lost.")
            release.wait()

    camera = Camera(before, 12)
    stats, results = collect(Pipeline(camera, Model(), recovery=replace(QUICK, hang_s=0.3)))
    (after,) = [result for result in results if result.gap_s]
    assert after is next(result for result in results if int(result.frame.name) > 5)
    assert numbers(results) == sorted(set(numbers(results)) - {5}) and numbers(results)[-1] == 11
    assert (stats.reopens, stats.gaps_s, camera.opened, camera.closed) == (1, after.gap_s, 2, 2)


def test_the_wait_doubles_and_the_loss_is_told_once(monkeypatch, caplog):
    def before(number):
        if number == 1:
            camera.refusals = 6
            raise CameraError("Lost.")

    camera, waits_s = Camera(before, 3), []
    pipeline = Pipeline(camera, Model())
    monkeypatch.setattr(pipeline._feeds[0].capture.stopped, "wait", waits_s.append)
    monkeypatch.setattr("rgbd_edge.runtime.pipeline.capture.logger.handlers", [caplog.handler])
    monkeypatch.setattr("rgbd_edge.runtime.pipeline.capture.logger.propagate", False)
    pipeline.run()
    assert waits_s == [0.25, 0.5, 1, 2, 4, 5, 5]
    assert caplog.text.count("no fake camera") == 1


def test_a_camera_that_was_never_there_is_an_error():
    camera = Camera()
    camera.refusals = 1
    with pytest.raises(CameraError, match="no fake camera"):
        Pipeline(camera, Model()).run()


@pytest.mark.parametrize("stage", ["source", "model", "output"])
def test_a_failure_reaches_the_caller_and_closes_everything(stage):
    def fail(where, number):
        if (where, number) == (stage, 3):
            raise InputError(where)

    @contextmanager
    def output():
        try:
            yield lambda result: (fail("output", result.index), got.append(result))
        finally:
            got.append("closed")

    got, camera = [], Camera(lambda number: fail("source", number), live=False)
    pipeline = Pipeline(camera, Model(lambda frame: fail("model", int(frame.name))))
    pipeline.add_output(output())
    with pytest.raises(InputError, match=stage):
        pipeline.run()
    assert (numbers(got[:-1]), got[-1], camera.closed) == ([0, 1, 2], "closed", 1)


def test_stop_ends_a_loop_that_waits_for_a_silent_camera(release):
    camera = Camera(lambda number: number and release.wait(), on_close=release.set)
    with Pipeline(camera, Model()) as pipeline:
        assert [pipeline.stop() for _ in pipeline] == [None]
    with pytest.raises(RgbdError, match="already"):
        pipeline.run()


def test_pacing_keeps_to_the_capture_times():
    results = collect(Pipeline(Camera(count=7, live=False), Model(), pace=True))[1]
    assert results[-1].arrived_s - results[0].arrived_s > 4 / 30


class Listed(Source):
    def __init__(self, frames):
        self.frames = frames
        super().__init__("listed")

    def _frames(self):
        yield from self.frames


def test_detection_goes_on_with_one_sensor(tmp_path):
    frame = toy_sample(5).frame
    dark, speck = np.zeros((2, 128, 128), np.float32)
    speck[1, 1] = 1
    frames = [replace(frame, depth=depth) for depth in (None, dark, speck)]
    frames += [replace(frame, color=None), replace(frame, color=None, depth=dark)]
    with Detector(write_toy(tmp_path / "toy.onnx"), threshold=0.2) as detector:
        results = collect(Pipeline(Listed(frames), detector, Tracker()))[1]
    sensors = [("color",), ("color",), ("color", "depth"), ("depth",), ()]
    assert [result.sensors for result in results] == sensors
    assert [bool(len(result.found)) for result in results] == [True] * 4 + [False]
    assert (results[-1].found.sizes_m.shape, results[-1].found.depth_shares.shape) == ((0, 2), (0,))


@pytest.mark.parametrize(
    ("change", "scores"),
    [
        ({"blank_depth": True}, [0.6]),
        ({"blank_color": True}, []),
        ({"threshold": 0.95}, []),
        ({}, [0.9]),
    ],
)
def test_controls_reach_the_detector(change, scores, tmp_path):
    frame = toy_sample(5).frame
    with Detector(write_toy(tmp_path / "toy.onnx")) as detector:
        pipeline = Pipeline(Listed([frame]), detector)
        vars(pipeline.controls).update(change)
        (result,) = pipeline
    assert result.frame is frame and result.found.scores.tolist() == pytest.approx(scores, abs=1e-3)


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
def test_a_long_run_with_faults_stays_flat():
    stats, warm, last = soak(3000, fault_every=150)
    assert stats.reopens >= 20 and stats.output_drops > 2900
    assert last["mb"] - warm["mb"] < 5
    assert last["threads"] <= warm["threads"] and last["handles"] <= warm["handles"]


def test_frames_without_times_are_paced_too():
    frames = [replace(toy_sample(5).frame, timestamp_s=None)] * 7
    results = collect(Pipeline(Listed(frames), Model(), pace=True))[1]
    assert results[-1].arrived_s - results[0].arrived_s > 4 / 30


def test_depth_is_registered_at_the_models_size_unless_it_is_recorded(monkeypatch, tmp_path):
    asked = []
    monkeypatch.setattr(
        "rgbd_edge.runtime.pipeline.feeds.open_source",
        lambda _, **options: asked.append(options) or Listed([]),
    )
    Pipeline("simulated", Model()).run()
    Pipeline("simulated", Model(), record=tmp_path / "raw").run()
    assert asked == [{"depth_detail_px": (32, 24)}, {}]


@pytest.mark.parametrize(
    "outputs",
    [
        {"jsonl": "data/test.json"},
        {"jsonl": "link/color/../camera.json"},
        {"save": "data/color"},
        {"save": "link/color/cell5.png"},
        {"record": "data/more"},
        {"jsonl": "a.png", "save": "a.png"},
        {"view": True, "view_address": "127.0.0.1:0", "clips": "link"},
        {},
    ],
    ids=str,
)
def test_no_output_touches_an_input(outputs, tmp_path, monkeypatch):
    def files():
        return {path: path.is_file() and path.read_bytes() for path in tmp_path.rglob("*")}

    monkeypatch.chdir(tmp_path)
    write_dataset(tmp_path / "data", {"test": ToyDataset()})
    (tmp_path / "link").symlink_to("data")
    before, pipeline = files(), Pipeline("data" if outputs else open_source("data"), Model(), **outputs)
    if not outputs:
        pipeline.add_output(json_lines("data/new.json"))
    with pytest.raises(InputError, match="its own"):
        pipeline.run()
    assert files() == before


def test_recordings_take_turns_with_their_own_names_and_ids(tmp_path):
    cameras = [
        Camera(live=False),
        Camera(lambda number: time.sleep(0.002), live=False),
        Camera(count=2, live=False),
    ]
    sources = [*cameras[:2], CameraConfig(cameras[2], "short")]
    stats, results = collect(Pipeline(sources, Model(), Tracker(), frames=12, record=tmp_path))
    pair = ["camera", "camera-2"]
    assert [result.source for result in results] == [*pair, "short"] * 2 + pair * 3
    assert {(result.source, *result.found.track_ids) for result in results} == {
        ("camera", 1), ("camera-2", 2), ("short", 3)
    }  # fmt: skip
    assert [one.frames for one in stats.sources.values()] == [5, 5, 2]
    assert len(list(tmp_path.glob("short/color/*"))) == 2


def test_live_cameras_get_a_fair_share_whatever_their_rate():
    def wait_for_all(frame):
        seen = [camera.number for camera in cameras]
        while any(camera.number < number + 2 for camera, number in zip(cameras, seen, strict=True)):
            time.sleep(0.001)

    cameras = [Camera(at_rate(rate_hz)) for rate_hz in (2000, 500, 300, 300)]
    stats = Pipeline(cameras, Model(wait_for_all), frames=40).run()
    assert [one.frames for one in stats.sources.values()] == [10] * 4


def test_a_camera_that_is_absent_at_first_joins_later():
    late = Camera(at_rate(500))
    late.refusals = 3
    with Pipeline([Camera(at_rate(500)), CameraConfig(late, "late")], Model(), recovery=QUICK) as pipeline:
        assert any(result.source == "late" for result in pipeline)
    cameras = [Camera(), Camera()]
    for camera in cameras:
        camera.refusals = 1
    with pytest.raises(CameraError, match="no fake camera"):
        Pipeline(cameras, Model()).run()


def test_a_source_that_fails_for_good_leaves_the_others_running_and_is_reported():
    def fail(number):
        raise InputError("Damaged.")

    results = []
    pipeline = Pipeline([Camera(fail, live=False), Camera(count=9, live=False)], Model())
    pipeline.add_output(results.append)
    with pytest.raises(InputError, match="Damaged"):
        pipeline.run()
    assert numbers(results) == list(range(9))


def test_two_cameras_cannot_share_a_name():
    with pytest.raises(InputError, match="called a"):
        Pipeline([CameraConfig("simulated", "a")] * 2, Model())


def test_a_stop_while_the_camera_is_away_is_no_failure(release):
    def unplug(number):
        raise CameraError("Lost.")

    def open_camera():
        if camera.opened:
            pipeline.stop()
            release.wait()
        return camera()

    camera, pipeline = Camera(unplug), Pipeline(open_camera, Model(), recovery=QUICK)
    assert pipeline.run().frames == 0


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: Pipeline("simulated", "starter"), "`detector` must"),
        (lambda: Pipeline("simulated", Model(), Tracker), "`tracker` must"),
        (lambda: Pipeline("simulated", Model(), jsonl=True), "`jsonl` takes a path"),
        (lambda: Pipeline("simulated", Model(), jsonl="localhost:9000"), "network address"),
        (lambda: Pipeline("simulated", Model(), save="-"), "`save` takes a path"),
        (lambda: Pipeline("simulated", Model(), zones={"a": [(0, 0), (1, 0), (1, 1)]}), "Each of `zones`"),
        (lambda: Pipeline("simulated", Model(), zones="a=1,0,2,1"), "a `mount`"),
        (lambda: Pipeline("simulated", Model()).add_output("a.jsonl"), "is a function"),
        (lambda: Pipeline(CameraConfig("simulated", mount=np.eye(4)), Model()), r"Mount\(matrix\)"),
        (lambda: CameraConfig("simulated", 1), "`name` must"),
        (lambda: Detector(None), "`model` must"),
        (lambda: Tracker("1"), "`max_gap_s` must"),
    ],
)
def test_a_wrong_argument_is_named(call, message):
    with pytest.raises(InputError, match=message):
        call()
