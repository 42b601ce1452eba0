import json
import os
from dataclasses import replace

import numpy as np
import pytest

from rgbd_edge import Detections, Frame, RgbdError
from rgbd_edge.runtime.outputs.text import json_line, json_lines, print_detections
from rgbd_edge.runtime.result import Result

FRAME = Frame(depth=np.ones((4, 4), np.float32), name="a\x1b[2J", timestamp_s=1.5)
FOUND = Detections(
    np.array([[1, 2, 3.25, 4]] * 2, np.float32),
    np.array([0.93, 0.5], np.float32),
    np.array([0, 0]),
    np.array([[-0.08, 0, 0.62], [np.nan] * 3], np.float32),
    ('a "cup"',),
)


def test_a_line_is_strict_json_with_null_for_unknown():
    found = replace(
        FOUND,
        sizes_m=np.array([[0.1, 0.2], [np.nan] * 2], np.float32),
        depth_shares=np.array([0.75, 0], np.float32),
        track_ids=np.array([3, 0]),
        velocities_m_s=np.array([[1, 0, 0], [np.nan] * 3], np.float32),
        coordinate_frame="base_link",
    )
    first = {"label": 'a "cup"', "score": 0.93, "box": [1, 2, 3.25, 4], "position": [-0.08, 0, 0.62]}
    first |= {"track_id": 3, "size": [0.1, 0.2], "depth_share": 0.75, "velocity": [1, 0, 0]}
    second = (
        first | {"score": 0.5, "depth_share": 0} | dict.fromkeys(["position", "track_id", "size", "velocity"])
    )
    expected = {"frame": 7, "name": FRAME.name, "timestamp": 1.5, "detections": [first, second]}
    expected |= {"coordinate_frame": "base_link", "sensors": ["depth"], "dropped": 2, "gap": 1.25}
    expected |= {"source": None, "zones": {}}
    assert json.loads(json_line(Result(7, FRAME, found, ("depth",), dropped=2, gap_s=1.25))) == expected
    assert json.loads(json_line(Result(7, FRAME, found[:0])))["detections"] == []


def test_printed_names_cannot_steer_the_terminal(capsys):
    print_detections(Result(0, FRAME, FOUND))
    out = capsys.readouterr().out
    assert "\x1b" not in out
    assert "z 0.620 m" in out and "no position" in out


@pytest.mark.parametrize("kind", ["pipe", "link"])
def test_pipes_and_links_are_written_through(kind, tmp_path):
    path = tmp_path / "out"
    if kind == "pipe":
        os.mkfifo(path)
        reader = os.open(path, os.O_RDONLY | os.O_NONBLOCK)
    else:
        path.symlink_to(tmp_path / "real")
    with json_lines(str(path)) as write:
        write(Result(3, FRAME, FOUND))
    with os.fdopen(reader) if kind == "pipe" else (tmp_path / "real").open() as stream:
        assert json.load(stream)["frame"] == 3


def test_an_unknown_time_is_null():
    assert json.loads(json_line(Result(0, replace(FRAME, timestamp_s=None), FOUND)))["timestamp"] is None


@pytest.mark.parametrize("name", ["out.jsonl", "out.json"])
def test_lines_survive_a_restart_even_after_a_torn_one(tmp_path, name):
    for index in range(2):
        with json_lines(tmp_path / name) as write:
            write(Result(index, FRAME, FOUND))
        with (tmp_path / name).open("a") as file:
            file.write('{"fra')
    lines = (tmp_path / name).read_text().splitlines()
    assert [json.loads(line)["frame"] for line in lines[::2]] == [0, 1]


def test_a_second_run_is_refused_by_any_name_of_the_file(tmp_path):
    (tmp_path / "link").symlink_to(path := tmp_path / "out.jsonl")
    with json_lines(path) as write:
        with pytest.raises(RgbdError, match="Another run"), json_lines(tmp_path / "link"):
            pytest.fail("opened")
        write(Result(0, FRAME, FOUND))
    assert json.loads(path.read_text())["frame"] == 0


def test_a_file_that_holds_something_else_is_left_alone(tmp_path):
    (path := tmp_path / "train.json").write_text('{"images": []}')
    with pytest.raises(RgbdError, match="other than results"), json_lines(path):
        pytest.fail("opened")
    assert path.read_text() == '{"images": []}'


def test_a_run_without_results_leaves_no_file(tmp_path):
    with json_lines(tmp_path / "out.jsonl"):
        pass
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("target", ["tcp://host:9000", "udp:/host", "http://host/log.jsonl"])
def test_an_address_is_not_taken_for_a_folder(target):
    with pytest.raises(RgbdError, match="/stream"):
        json_lines(target)
