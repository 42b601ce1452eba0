import os
import resource
import subprocess
import sys
import time

import numpy as np
import pytest

from rgbd_edge import Frame, Intrinsics, open_source
from rgbd_edge.capture.recorder import Recorder
from rgbd_edge.core.errors import InputError

RANDOM = np.random.default_rng(0)
COLOR = RANDOM.integers(0, 256, (30, 40, 3), np.uint8)
UNITS = RANDOM.integers(0, 65535, (30, 40)).astype(np.float32)


def frame(time_s=0.0, depth=UNITS / 1000, fx=50):
    return Frame(COLOR, depth, Intrinsics(fx, 50, 20, 15), time_s)


def replayed(folder, frames, every=1):
    with Recorder(folder, every) as recorder:
        for one in frames:
            recorder.add(one)
    return list(open_source(folder))


@pytest.mark.parametrize("unit_m", [0.001, 0.0001, 0.00025])
def test_a_device_unit_stays_16_bit(tmp_path, unit_m):
    (played,) = replayed(tmp_path, [frame(1700000000.123456, UNITS * np.float32(unit_m))])
    assert np.array_equal(played.color, COLOR)
    assert np.allclose(played.depth, UNITS * unit_m, rtol=2.5e-7, atol=0)
    assert (tmp_path / "depth/1700000000.123456.png").is_file()
    assert (played.timestamp_s, played.intrinsics) == (1700000000.123456, frame().intrinsics)


def test_far_and_computed_depth_is_exact(tmp_path):
    depths = [UNITS * 0, UNITS / 1000, UNITS / 1000 + 70, 900 / (UNITS + 1) + 1]
    played = replayed(tmp_path, [frame(n, depth) for n, depth in enumerate(depths)])
    assert np.array_equal([one.depth for one in played], depths)


def test_a_changing_camera_and_a_stuck_clock_lose_nothing(tmp_path):
    played = replayed(tmp_path, [frame(5, fx=fx) for fx in (50, 50, 60, 70, 70)])
    assert [one.intrinsics.fx for one in played] == [50, 50, 60, 70, 70]


def test_one_frame_in_n(tmp_path):
    assert [one.timestamp_s for one in replayed(tmp_path, map(frame, range(12)), 5)] == [0, 5, 10]


def test_only_an_unused_folder_is_taken(tmp_path):
    Recorder(tmp_path).close()
    with Recorder(tmp_path), pytest.raises(InputError, match="already exists"):
        Recorder(tmp_path)


def test_a_failed_write_keeps_the_frames_before_it(tmp_path):
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (4500, limits[1]))  # color fits, and float depth does not
    try:
        with pytest.raises(InputError, match="The 2 frames before"):
            replayed(tmp_path, [frame(0), frame(1), frame(2, UNITS / 777), frame(3)])
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert len(list(open_source(tmp_path))) == len(list((tmp_path / "color").iterdir())) == 2


def test_the_command_loads_no_model_and_survives_a_kill(tmp_path_factory, recording):
    tmp_path = tmp_path_factory.mktemp("apart")
    stems = [str(n) for n in range(1500)]
    line = [sys.executable, "-c", "from rgbd_edge.cli.run import main; main()", "--record", tmp_path / "out"]
    with (tmp_path / "log").open("w") as log:
        environment = {**os.environ, "PYTHONPROFILEIMPORTTIME": "1"}
        process = subprocess.Popen([*line, "--source", recording(stems, stems)], stderr=log, env=environment)
    while process.poll() is None and len(list(tmp_path.glob("out/color/0*"))) < 3:
        time.sleep(0.005)
    process.kill()
    process.wait()
    assert len(list(open_source(tmp_path / "out"))) >= 3
    imported = {line.rpartition("|")[2].strip() for line in (tmp_path / "log").read_text().splitlines()}
    assert imported & {"numpy", "onnxruntime"} == {"numpy"}


@pytest.mark.parametrize("times_s", [[None] * 12, [5, 5.1, 5.1, 0.2, 0.3], [1700000000.5, 3, 4]])
def test_times_are_kept_as_they_came_and_never_invented(tmp_path, times_s):
    played = replayed(tmp_path, [frame(time_s, fx=50 + row) for row, time_s in enumerate(times_s)])
    assert [(one.timestamp_s, one.intrinsics.fx - 50) for one in played] == [
        (time_s, row) for row, time_s in enumerate(times_s)
    ]


def test_partly_unknown_times_keep_the_order(tmp_path):
    played = replayed(tmp_path, [frame(at, fx=50 + row) for row, at in enumerate([None, 9, None, None, 1])])
    assert [(one.timestamp_s, one.intrinsics.fx) for one in played] == [(None, fx) for fx in range(50, 55)]


def test_every_mark_of_missing_depth_is_stored_as_zero(tmp_path):
    depth = UNITS / 1000
    depth[0, :3] = np.nan, np.inf, -1
    (played,) = replayed(tmp_path, [frame(0, depth)])
    assert not played.depth[0, :3].any() and np.array_equal(played.depth[1:], depth[1:])


def test_a_run_that_wrote_nothing_can_be_repeated(tmp_path):
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (1000, limits[1]))
    try:
        with pytest.raises(InputError, match="File too large"):
            replayed(tmp_path, [frame()])
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert len(replayed(tmp_path, [frame()])) == 1
