from types import SimpleNamespace

import pytest
from typer.main import get_command

from rgbd_edge.cli.config import cameras_of
from rgbd_edge.cli.run import app
from rgbd_edge.core.errors import InputError


@pytest.fixture
def parse(tmp_path):
    def parsed(text, *arguments):
        (tmp_path / "run.toml").write_text(text)
        return get_command(app).make_context("run", [*arguments, "--config", f"{tmp_path}/run.toml"]).params

    return parsed


def test_the_command_line_wins(parse):
    text = '\ufeffmodel = "a.onnx"\r\nview = true\ntrack = false\nthreshold = 0.7\n'
    text += "max-skew-ms = 5\nrecord_every = 2"
    from_file = {"model": "a.onnx", "view": True, "track": False, "threshold": 0.7, "max_skew_ms": 5}
    assert parse(text).items() >= (from_file | {"record_every": 2}).items()
    typed = from_file | {"model": "b.onnx", "view": False, "threshold": 0.4}
    assert parse(text, "b.onnx", "--no-view", "--threshold", "0.4").items() >= typed.items()


def test_the_token_may_come_from_the_environment(parse, monkeypatch):
    monkeypatch.setenv("RGBD_VIEW_TOKEN", "from the environment")
    assert parse('view-token = "from the file"')["view_token"] == "from the environment"


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("treshold = 0.5", "'treshold' is not an option. Try threshold"),
        ("source = realsense", "not TOML.*line 1"),
        ("[run]\nview = true", "section 'run'"),
        ("frames = 1.5", "frames"),
        ("", "sets nothing"),
        ("frames = 0", "frames"),
        ("jsonl = false", "jsonl must be"),
        ("[zones]\na = 1", r"\[zones.NAME\]"),
        ("[zones.a]\nview = true", "above the first section"),
        ("[cameras.a]\nmax-skew-ms = 'x'", "max_skew_ms"),
        ("source = 'a'\n[cameras.b]", "both"),
        ("mount = [0, 0, 1]", "mount must be"),
        ("view-address = 'a'\nview_address = 'b'", "twice"),
        ("a = " + "[" * 5000, "not TOML"),
    ],
    ids=lambda value: value[:20],
)
def test_a_mistake_is_named(parse, text, message):
    with pytest.raises(InputError, match=f"run.toml.*{message}"):
        parse(text)


@pytest.mark.parametrize(
    ("mounts", "expected"), [(["m"], ["m", "m"]), (["m", "n"], ["m", "n"]), (["rear=n"], [None, "n"])]
)
def test_mounts_go_to_sources_by_order_or_by_name(mounts, expected):
    cameras = cameras_of(SimpleNamespace(meta={}, default_map=None), ["realsense", "rear=ros2:/rear"], mounts)
    assert [(one.name, one.source) for one in cameras] == [(None, "realsense"), ("rear", "ros2:/rear")]
    assert [one.mount for one in cameras] == expected


@pytest.mark.parametrize("mounts", [["m"] * 3, ["side=m"]])
def test_a_mount_without_its_source_is_refused(mounts):
    with pytest.raises(InputError, match="`mount`"):
        cameras_of(SimpleNamespace(meta={}, default_map=None), ["a", "b"], mounts)
