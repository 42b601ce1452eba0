import pickle
from dataclasses import replace
from pathlib import Path

import lightnet as ln
import pytest
import torch
from typer.testing import CliRunner

from rgbd_edge.cli.export import app
from rgbd_edge.core.errors import InputError, ModelError
from rgbd_edge.export.importers.base import ImportOptions
from rgbd_edge.export.importers.lightnet import _level, import_lightnet

SETTINGS = ImportOptions(labels=("cup", "box"), depth_range_m=(0.5, 4.5))


@pytest.fixture
def parity(monkeypatch):
    monkeypatch.syspath_prepend(Path(__file__).parents[2] / "benchmarks")
    import lightnet_parity

    return lightnet_parity


def hollow(level, **channels):
    """Lightnet's own state, with one number behind each tensor so that it is quick to make and to save."""
    with torch.device("meta"):
        state = ln.models.YoloFusion(2, fuse_layer=level, **channels).state_dict()
    state.update({key: torch.ones(()).expand(value.shape) for key, value in state.items()})
    return state


@pytest.mark.parametrize(("level", "order"), [(18, "rgb"), (27, "bgr")])
def test_gives_lightnets_outputs_and_boxes(parity, tmp_path, level, order):
    original, frame, path = parity.random_lightnet(level), parity.random_frame(), tmp_path / "weights.pt"
    original.save(str(path))
    network = import_lightnet(path, replace(parity.SETTINGS, channel_order=order, size_px=(64, 64)))
    path.unlink()
    seen = frame | {"color": frame["color"][..., ::-1]} if order == "bgr" else frame
    found = parity.differences(original, seen, parity.in_pytorch(network, frame))
    assert all(found[key] <= limit for key, limit in parity.LIMITS.items()), found


@pytest.mark.parametrize("level", range(28))
def test_reads_the_level_and_asks_only_where_the_names_leave_it_open(level):
    state, path = hollow(level), Path("weights.pt")
    assert _level(state, None, path) == _level(dict(state), level, path) == level
    with pytest.raises(InputError, match=f"level {level}, not"):
        _level(state, level + 1, path)
    if level in (3, 4, 7, 8, 11, 12):
        with pytest.raises(InputError, match="`fuse_at`"):
            _level(dict(state), None, path)
    else:
        assert _level(dict(state), None, path) == level


def test_takes_gray_and_other_anchors(tmp_path):
    torch.save(hollow(0, input_channels=1), tmp_path / "gray.pt")
    settings = replace(SETTINGS, labels=tuple("ab"), anchors=[(1, 2)] * 5)
    options = import_lightnet(tmp_path / "gray.pt", settings).options
    assert options.gray
    assert options.anchors == ((1, 2),) * 5


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("", "`labels` .* and `depth_range_m`"),
        ("--labels a,b", "Add `depth_range_m`"),
        ("--labels a,a --depth-range 0 4", "repeated"),
        ("--labels a,b --depth-range 500 4000", "takes meters"),
        ("--labels a --depth-range 0 4", "5 anchors and 1 labels.* 5 and 2"),
        ("--labels a,b --depth-range 0 4 --anchors 1,2,3,4", "2 anchors and 2 labels"),
        ("--labels a,b --depth-range 0 4 --anchors 1,2,3", "widths and heights"),
        ("--labels a,b --depth-range 0 4 --fuse-at 3", "level 14, not 3"),
    ],
)
def test_the_command_asks_for_what_the_file_does_not_record(tmp_path, arguments, message):
    torch.save(hollow(14), tmp_path / "weights.pt")
    command = [str(tmp_path / "weights.pt"), "-o", str(tmp_path / "out.onnx"), *arguments.split()]
    with pytest.raises(InputError, match=message):
        CliRunner().invoke(app, command, catch_exceptions=False)
    assert not (tmp_path / "out.onnx").exists()


def test_the_options_are_refused_for_other_models(tmp_path):
    with pytest.raises(InputError, match="describes itself"):
        CliRunner().invoke(app, ["-o", str(tmp_path / "out.onnx"), "--labels", "a"], catch_exceptions=False)


@pytest.mark.parametrize(
    ("state", "message"),
    [
        (lambda: [1, 2], "does not hold"),
        (lambda: torch.nn.Linear(1, 1).state_dict(), "does not hold"),
        (lambda: hollow(14, fusion_channels=3), r"3 \+ 3 input channels"),
        (lambda: hollow(1) | {"layers.0.fuse.weight": torch.ones(16, 64, 1, 1)}, "differs .* at fuse"),
    ],
)
def test_refuses_other_networks(tmp_path, state, message):
    torch.save(state(), tmp_path / "other.pt")
    with pytest.raises(ModelError, match=message):
        import_lightnet(tmp_path / "other.pt", SETTINGS)


def test_never_runs_pickled_code(tmp_path):
    class Touches:
        def __reduce__(self):
            return Path.touch, (tmp_path / "ran",)

    for content in pickle.dumps(Touches()), b"", b"PK\x03\x04 cut short":
        (tmp_path / "weights.pt").write_bytes(content)
        with pytest.raises(ModelError, match="damaged, or holds pickled code"):
            import_lightnet(tmp_path / "weights.pt", SETTINGS)
    assert not (tmp_path / "ran").exists()
