"""The shipped weights, on simulated frames that they never trained on."""

from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

import rgbd_edge
from rgbd_edge import Detector, open_source
from rgbd_edge.bench.accuracy import evaluate
from rgbd_edge.capture.simulated import FIRST_SEED
from rgbd_edge.capture.simulation import KINDS, render_scene
from rgbd_edge.core.detections import Truth


@pytest.fixture(scope="module")
def detector():
    with Detector(backend="onnxruntime") as starter:
        yield starter


@pytest.fixture(scope="module")
def rooms():
    return [render_scene(FIRST_SEED + number, (320, 240), "room") for number in range(30)]


def test_the_demo_shows_a_person_and_objects(detector):
    found = detector(next(iter(open_source("simulated"))))
    assert detector.labels == ("object", "person")
    assert found.labels.count("person") == 1 and found.labels.count("object") >= 3


@pytest.mark.parametrize(("lost", "least_ap50"), [(None, 0.7), ("color", 0.6), ("depth", 0.5)])
def test_it_finds_people_with_either_sensor(rooms, lost, least_ap50):
    with Detector(backend="onnxruntime", threshold=0.05) as eager:
        found = [eager(replace(room.frame, **{lost: None} if lost else {})) for room in rooms]
    people = [(room, room.kinds == KINDS.index("person")) for room in rooms]
    truths = [Truth(room.boxes[rows], 0 * room.kinds[rows], room.ignored[rows]) for room, rows in people]
    assert evaluate(found, truths, ("person",)).ap50 > least_ap50


def test_no_part_of_a_person_is_an_object(detector, rooms):
    objects = 0
    for room in rooms:
        on_person = np.isin(room.instances, np.flatnonzero(room.kinds == KINDS.index("person")) + 1)
        found = detector(room.frame)
        for x1, y1, x2, y2 in found.boxes[found.class_ids == 0].round().astype(int):
            assert on_person[y1:y2, x1:x2].mean() < 0.6
            objects += 1
    assert objects >= 5


def test_shipped_weights_stay_under_10_mb():
    files = Path(rgbd_edge.__file__).parent.rglob("*")
    assert sum(one.stat().st_size for one in files if one.suffix in (".onnx", ".safetensors", ".npz")) < 1e7
