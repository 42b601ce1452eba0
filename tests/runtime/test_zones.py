"""A level camera, 0.5 m up, looks at a wall 3 m ahead. The toy model finds a red square 1 m ahead."""

import threading
import time
from dataclasses import replace

import numpy as np
import pytest
from toy_model import SPEC, toy_sample, write_toy

from rgbd_edge import Detector, Pipeline, RgbdError
from rgbd_edge.capture.source import Source
from rgbd_edge.core.errors import CameraError
from rgbd_edge.runtime.pipeline import CameraConfig
from rgbd_edge.runtime.zones import Zone

MOUNT = "0 0 0.5 0 0 0"
THERE = toy_sample(5).frame  # the square spans y from 0 to 0.32 m
EMPTY = replace(THERE, color=0 * THERE.color, depth=np.full((128, 128), 3, np.float32))
NO_DEPTH = replace(EMPTY, depth=None)
UNLOCATED = replace(THERE, depth=np.where(THERE.depth < 2, 0, THERE.depth))
AHEAD = "a=0.5,-0.5,2,0.5"


class Listed(Source):
    def __init__(self, frames, live=False):
        self.frames, self.live = frames, live
        super().__init__("listed")

    def _frames(self):
        for index, frame in enumerate(self.frames):
            yield replace(frame, timestamp_s=index / 10)


@pytest.fixture(scope="module")
def detector(tmp_path_factory):
    path = write_toy(tmp_path_factory.mktemp("zones") / "toy.onnx", spec=SPEC.replace(labels=("cup", "can")))
    with Detector(path, mount=MOUNT) as opened:
        yield opened


def states(detector, frames, zone=AHEAD):
    """The first letter of the zone's state at each frame."""
    return "".join(result.zones["a"][0] for result in Pipeline(Listed(frames), detector, zones=[zone]))


def test_a_zone_is_occupied_at_once_and_clears_after_its_hold(detector):
    frames = [EMPTY, THERE, EMPTY, THERE, *[EMPTY] * 4]
    assert states(detector, frames, Zone.parse(AHEAD, hold_s=0.25)) == "cooooocc"
    assert states(detector, frames, Zone.parse(AHEAD, hold_s=0)) == "cococccc"


@pytest.mark.parametrize(
    ("zone", "state"),
    [
        ("a=0.8,0.27,1.2,0.6", "o"),  # its edge alone
        ("a=0.5,0.15,1.5,0.17", "o"),  # a strip through it
        ("a=0.8,-0.5,1.2,-0.1", "c"),
        (Zone("a", [(0.6, -0.3), (1.6, -0.3), (1.6, 0.6), (1.4, 0.6), (1.4, -0.1), (0.6, -0.1)]), "c"),
        (Zone.parse(AHEAD, classes="can"), "c"),
        (Zone.parse(AHEAD, classes=["cup"]), "o"),
        ("a=-2,-1,-1,1", "u"),  # behind the camera
        ("a=3.5,-1,5,1", "u"),  # behind the wall
    ],
)
def test_any_part_of_a_chosen_class_counts(detector, zone, state):
    assert states(detector, [THERE], zone) == state


def test_a_zone_beside_a_distorting_lens_is_out_of_its_view(detector):
    frame = replace(EMPTY, intrinsics=EMPTY.intrinsics.distorted([-0.2, 0, 0, 0]))
    assert states(detector, [frame], "a=0.9,2,1.1,2.4") + states(detector, [frame]) == "uc"


@pytest.mark.parametrize(
    ("zone", "state"),
    [
        ("a=0,-0.3,2,0.3", "c"),  # a person in a near corner would show
        ("a=-1,-0.3,2,0.3", "u"),  # partly behind the camera
        ("a=1,-0.5,2,2", "u"),  # partly beside its view
        ("a=1,-0.5,4,0.5", "u"),  # partly behind the wall
        (Zone("a", [(1, -0.5), (2, -0.5), (2, 0.5), (1.01, 0.5), (1, 3)]), "u"),  # a thin arm
    ],
)
def test_a_zone_is_clear_only_if_all_of_it_is_seen(detector, zone, state):
    assert states(detector, [EMPTY], zone) == state


def test_an_undetected_thing_that_hides_a_part_is_not_clear_but_a_pole_is(detector):
    shelf, pole = EMPTY.depth.copy(), EMPTY.depth.copy()
    shelf[:, :64] = pole[:, 60:66] = 0.4
    assert states(detector, [replace(EMPTY, depth=depth) for depth in (shelf, pole)]) == "uc"


def test_a_rim_without_depth_hides_nothing(detector):
    depth = np.pad(EMPTY.depth[:, 10:-10], ((0, 0), (10, 10)))
    assert states(detector, [replace(EMPTY, depth=depth)], "a=2,-1.5,2.8,1.5") == "c"


def test_cameras_share_a_zone_that_neither_sees_whole(detector, caplog):
    def last_state(*mounts):
        cameras = [CameraConfig(Listed([EMPTY] * 3), mount=mount) for mount in mounts]
        return list(Pipeline(cameras, detector, zones=["a=1,-1.5,2,1.5"]))[2].zones["a"]

    left, right = "0 0.8 0.5 0 0 0", "0 -0.8 0.5 0 0 0"
    assert last_state(left, right) == "clear" and "never be clear" not in caplog.text
    assert last_state(left) == "unknown" and caplog.text.count("The zone a can never be clear") == 1


def test_missing_depth_is_not_clear(detector):
    low, aside = EMPTY.depth.copy(), EMPTY.depth.copy()
    low[64:], aside[:20] = np.nan, 0
    frames = [NO_DEPTH, *(replace(EMPTY, depth=depth) for depth in (0 * low, low, aside))]
    assert states(detector, [*frames, replace(EMPTY, intrinsics=None)]) == "uuucu"


def test_the_hold_does_not_run_out_in_the_dark(detector):
    frames = [THERE, *[NO_DEPTH] * 4, *[EMPTY] * 3]
    assert states(detector, frames, Zone.parse(AHEAD, hold_s=0.25)) == "ooouuuuc"


@pytest.mark.parametrize(("zone", "state"), [("a=2,-0.5,2.8,0.5", "u"), ("a=2,-1,2.8,-0.3", "c")])
def test_an_object_without_a_position_makes_the_zones_in_its_direction_unknown(detector, zone, state):
    assert states(detector, [UNLOCATED], zone) == state


def stream(then):
    yield EMPTY
    then()


def test_a_silent_camera_is_told_to_the_outputs(detector):
    over, seen = threading.Event(), []
    with Pipeline(Listed(stream(over.wait), live=True), detector, zones=[AHEAD]) as pipeline:
        for result in pipeline:
            seen.append((result.zones["a"], result.silent))
            if result.silent:
                assert pipeline.stats().zones == {"a": "unknown"} and pipeline.stats().frames == 1
                over.set()
    assert seen[-1] == ("unknown", True) and not seen[0][1]


def test_a_lost_camera_makes_only_its_own_zones_unknown(detector):
    def steady():
        while True:
            time.sleep(0.005)
            yield EMPTY

    def unplugged():
        yield from (frame for frame in steady() if not unplug.is_set() or lose())

    def lose():
        raise CameraError("Unplugged.")

    unplug = threading.Event()
    rear = CameraConfig(lambda: Listed(unplugged(), live=True), "rear", "0 0 0.5 0 0 180")
    zones = [AHEAD, "b=-2,-0.5,-0.5,0.5"]
    with Pipeline([Listed(steady(), live=True), rear], detector, zones=zones, frames=5000) as pipeline:
        results = iter(pipeline)
        assert any(result.zones == {"a": "clear", "b": "clear"} for result in results)
        unplug.set()
        assert any(result.zones == {"a": "clear", "b": "unknown"} for result in results)


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: ["0,0,1,1"], "NAME=X1"),
        (lambda: ["a=0,5,0,5,1,1"], "decimal points"),
        (lambda: ["a=0,0,1500,400"], "in meters"),
        (lambda: ["a=0,0,nan,1"], "in meters"),
        (lambda: ["a=0,0,0,1"], "no area"),
        (lambda: [Zone("a", [(0, 0), (2, 1), (1, 0), (0, 1)])], "cross"),
        (lambda: [Zone("a", [(0, 0), (1,)])], "corners"),
        (lambda: [AHEAD, AHEAD], "called a"),
        (lambda: [Zone.parse(AHEAD, "person")], "Choose from: cup, can"),
    ],
)
def test_a_mistake_is_named(detector, make, message):
    with pytest.raises(RgbdError, match=message):
        Pipeline("simulated", detector, zones=make())
