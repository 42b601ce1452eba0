import pytest
from typer.main import get_command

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
        ("mount = [0, 0, 1]", "mount must be"),
        ("view-address = 'a'\nview_address = 'b'", "twice"),
        ("a = " + "[" * 5000, "not TOML"),
    ],
    ids=lambda value: value[:20],
)
def test_a_mistake_is_named(parse, text, message):
    with pytest.raises(InputError, match=f"run.toml.*{message}"):
        parse(text)
