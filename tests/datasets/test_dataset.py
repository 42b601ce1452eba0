from dataclasses import replace
from itertools import pairwise

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from toy_model import ToyDataset

from rgbd_edge.core.damage import without_sensor
from rgbd_edge.core.errors import InputError
from rgbd_edge.datasets.dataset import collecting, report, require_sensors
from rgbd_edge.datasets.splitting import blocks, with_gaps


def test_a_report_raises_except_while_collecting():
    with collecting() as problems:
        report(InputError("one"))
        report(InputError("two"))
    with pytest.raises(InputError, match="three"):
        report(InputError("three"))
    assert list(map(str, problems)) == ["one", "two"]


@pytest.mark.parametrize("remove", [without_sensor, lambda frame, sensor: replace(frame, **{sensor: None})])
@pytest.mark.parametrize(("sensor", "other"), [("color", "depth"), ("depth", "color")])
def test_an_absent_or_blank_sensor_is_refused_by_name(remove, sensor, other):
    frames = [replace(one, frame=remove(one.frame, sensor)) for one in ToyDataset()]
    for inputs in "both", sensor:
        with pytest.raises(InputError, match=f"val split has no {sensor}.*train with `inputs` {other}"):
            require_sensors(frames, "val", inputs)
    require_sensors(frames, "val", other)
    require_sensors([*frames, *ToyDataset([0])], "val", "both")


def rows_of(times_s, *shares):
    return with_gaps(blocks(len(times_s), *shares), times_s)


def test_the_last_quarter_is_test_and_a_second_parts_the_splits():
    rows = rows_of((np.arange(1000) / 8).tolist(), 0.1, 0.25)
    assert rows == {"train": range(643), "val": range(650, 743), "test": range(750, 1000)}


def test_frames_far_apart_need_no_gap():
    assert rows_of([0, 5, 10, 15], 0, 0.5) == {"train": range(2), "test": range(2, 4)}


@given(st.integers(20, 3000), st.floats(0.1, 0.4), st.floats(0.1, 0.4))
def test_no_split_is_empty_or_touches_the_next(frames, val_share, test_share):
    rows = list(rows_of([None] * frames, val_share, test_share).values())
    assert all(rows)
    assert all(before.stop < after.start for before, after in pairwise(rows))
    assert sum(map(len, rows)) >= 0.85 * frames
