from itertools import pairwise

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from rgbd_edge.core.errors import InputError
from rgbd_edge.labelling.time_split import TimeSplit


def test_the_last_quarter_is_test_and_a_second_parts_the_splits():
    rows = TimeSplit().rows((np.arange(1000) / 8).tolist())
    assert rows == {"train": range(643), "val": range(650, 743), "test": range(750, 1000)}


def test_frames_far_apart_need_no_gap():
    assert TimeSplit(0, 0.5).rows([0, 5, 10, 15]) == {"train": range(2), "test": range(2, 4)}


@given(st.integers(20, 3000), st.floats(0.1, 0.4), st.floats(0.1, 0.4))
def test_no_split_is_empty_or_touches_the_next(frames, val_share, test_share):
    rows = list(TimeSplit(val_share, test_share).rows((np.arange(frames) / 30).tolist()).values())
    assert all(rows)
    assert all(before.stop < after.start for before, after in pairwise(rows))
    assert sum(map(len, rows)) >= 0.85 * frames


@pytest.mark.parametrize("shares", [(0.5, 0.5), (-0.1, 0.2), (0.1, 25), (float("nan"), 0.1)])
def test_impossible_shares_are_refused(shares):
    with pytest.raises(InputError, match="less than 1"):
        TimeSplit(*shares)


@pytest.mark.parametrize("frames", [0, 2])
def test_too_few_frames_are_refused(frames):
    with pytest.raises(InputError, match=f"{frames} frames are too few"):
        TimeSplit().rows(range(frames))
