from itertools import islice

import numpy as np
import pytest

from rgbd_edge import Frame, Intrinsics, open_source
from rgbd_edge.capture import simulated
from rgbd_edge.capture.simulation.clip import turned
from rgbd_edge.capture.simulation.geometry import turn
from rgbd_edge.core.errors import InputError
from rgbd_edge.datasets.formats import open_dataset


def change(first, second):
    return np.abs(first.color.astype(int) - second.color).mean()


def test_clips_move_smoothly_and_a_gap_parts_them():
    frames = islice(open_source("simulated"), simulated.CLIP_FRAMES + 1)
    first, second, last, following = (
        f for i, f in enumerate(frames) if not 1 < i < simulated.CLIP_FRAMES - 1
    )
    assert 0 < change(first, second) < change(last, following) / 3
    assert following.timestamp_s - last.timestamp_s == pytest.approx(simulated.CLIP_GAP_S + 1 / 30)


def test_stills_are_unrelated_and_have_no_time():
    first, second = islice(open_source("simulated:stills"), 2)
    assert change(first, second) > 20
    assert first.timestamp_s is None and second.timestamp_s is None


def test_an_unknown_kind_names_the_two_there_are():
    with pytest.raises(InputError, match="simulated:stills"):
        open_source("simulated:still")


def test_a_turned_camera_sees_a_wall_at_its_true_depth():
    wall = Frame(np.zeros((99, 99, 3), np.uint8), np.full((99, 99), 2.0), Intrinsics(40, 40, 49, 49))
    seen = turned(wall, turn(1, 0.3), Intrinsics(40, 40, 10, 10), (21, 21))
    slopes = (np.arange(21) - 10) / 40
    assert seen.depth[10] == pytest.approx(2 / (np.cos(0.3) - slopes * np.sin(0.3)), rel=1e-5)


def test_stills_open_as_a_dataset_that_labels_people_too():
    stills, tables = open_dataset("simulated:stills:7", "train"), open_dataset("simulated:7", "train")
    assert (len(stills), stills.labels, tables.labels) == (7, ("object", "person"), ("object",))
    assert {int(class_id) for index in range(5) for class_id in stills[index].truth.class_ids} == {0, 1}
    with pytest.raises(InputError, match="number of scenes"):
        open_dataset("simulated:stills7", "train")
