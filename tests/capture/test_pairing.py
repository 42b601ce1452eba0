from itertools import count, islice

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from rgbd_edge.capture.pairing import pair_stream


def paired(color_s, depth_s, depth_delay_s=0.0, max_skew_s=0.02):
    items = [("color", at, at) for at in color_s] + [("depth", at, at) for at in depth_s]
    items.sort(key=lambda item: item[1] + depth_delay_s * (item[0] == "depth"))
    lone = []
    return [pair[1:] for pair in pair_stream(items, max_skew_s, lambda: lone.append(1))], len(lone)


def test_a_lone_image_is_counted():
    assert paired([1.0, 1.033, 1.067], [1.004, 1.07]) == ([(1.0, 1.004), (1.067, 1.07)], 1)


def test_a_lasting_gap_gives_one_sensor_and_pairs_resume_with_late_depth():
    times = [n / 30 for n in range(90)]
    pairs, _ = paired(times, times[:10] + times[50:], depth_delay_s=0.1)
    assert pairs[10:50] == [(at, None) for at in times[10:50]]
    assert pairs[-30:] == [(at, at) for at in times[-30:]]


def test_a_drop_at_60_fps_does_not_shift_later_pairs():
    times = [n / 60 for n in range(20)]
    kept = times[1:5] + times[6:]
    assert paired(times, kept, depth_delay_s=-0.001) == ([(at, at) for at in kept], 2)


def test_a_pair_is_given_without_waiting_for_the_next_image():
    items = iter([("color", 0.0, "c"), ("depth", 0.002, "d"), "unread"])
    assert next(pair_stream(items, 0.02, list)) == (0.0, "c", "d")
    assert next(items) == "unread"


def test_a_silent_sensor_does_not_hold_up_the_other():
    numbers = count()
    list(islice(pair_stream((("depth", n / 30, n) for n in numbers), 0.02, list), 100))
    assert next(numbers) == 100


def test_a_clock_that_starts_again_goes_on_pairing():
    items = [(sensor, at, at) for at in (50.0, 50.1, 0.0, 0.1) for sensor in ("color", "depth")]
    assert [pair[0] for pair in pair_stream(items, 0.02, list)] == [50.0, 50.1, 0.0, 0.1]


@settings(max_examples=60, derandomize=True, deadline=None)
@given(st.sets(st.integers(0, 200)), st.sets(st.integers(0, 200)), st.sampled_from([-1, 0, 0.1, 1]))
def test_every_image_is_given_or_counted_once(color, depth, delay_s):
    pairs, lone = paired([n / 100 for n in color], [n / 100 for n in depth], delay_s)
    assert sum(at is not None for pair in pairs for at in pair) + lone == len(color) + len(depth)
    assert all(abs(first - second) < 0.0201 for first, second in pairs if None not in (first, second))


@pytest.mark.parametrize("rate_hz", [5, 6, 15, 30])
@pytest.mark.parametrize("start", [0, 0.45])
def test_sensors_that_run_freely_stay_paired_at_any_rate(rate_hz, start):
    jitter_s = np.random.default_rng(0).uniform(-0.001, 0.001, (2, 1200))
    color_s, depth_s = np.arange(1200) / rate_hz, (np.arange(1200) + start) / (0.999 * rate_hz)
    pairs, lone = paired(color_s + jitter_s[0], depth_s + jitter_s[1], max_skew_s=None)
    assert sum(None not in pair for pair in pairs) >= 0.97 * 1200 and lone < 60
    assert max(abs(pair[0] - pair[1]) for pair in pairs if None not in pair) < 0.6 / rate_hz


def test_a_slow_rate_does_not_pair_an_image_with_its_partners_neighbor():
    times = [n / 6 for n in range(12)]
    kept = times[:5] + times[6:]
    assert paired(times, kept, max_skew_s=None) == ([(at, at) for at in kept], 1)
    assert paired([0], [0.1], max_skew_s=None) == ([], 2)
