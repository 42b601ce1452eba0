"""No training costs a file, and a run that fails keeps what it can."""

import errno
import os
from pathlib import Path

import pytest

from rgbd_edge.core.errors import InputError
from rgbd_edge.datasets.folder_writer import write_dataset
from rgbd_edge.datasets.simulated import SimulatedDataset
from rgbd_edge.train.fit import fit
from rgbd_edge.train.gates import fit_gates
from rgbd_edge.train.sweep import sweep

SHORT = {"size_px": (64, 64), "init": "random", "steps": 2, "batch_size": 2}


def contents(folder):
    return {path: path.is_file() and path.read_bytes() for path in folder.rglob("*")}


@pytest.fixture(scope="module")
def made(tmp_path_factory):
    folder = tmp_path_factory.mktemp("made")
    scenes = SimulatedDataset(range(3), (128, 96))
    write_dataset(folder / "data", {"train": scenes, "val": scenes})
    fit(folder / "data", folder / "done.safetensors", **SHORT)
    (folder / "link.safetensors").symlink_to("done.safetensors")
    os.link(folder / "done.safetensors", folder / "hard.safetensors")
    (folder / "open.safetensors.resume").write_text("hours of work")
    (folder / "staged.depth-only.safetensors").write_text("hours of work")
    (folder / "theirs").mkdir()
    (folder / "theirs/sweep.json").write_text("{}")
    return folder


@pytest.fixture
def unchanged(made, monkeypatch):
    monkeypatch.chdir(made)
    monkeypatch.setenv("HOME", str(made))
    before = contents(made)
    yield
    assert contents(made) == before


@pytest.mark.parametrize("output", ["done", "./data/../done", "~/done", "link", "hard"])
@pytest.mark.parametrize(
    ("more", "message"),
    [
        ({}, "finished model is never replaced"),
        ({"resume": True}, "finished model is never replaced"),
        ({"model": "combo-hod"}, "finished model is never replaced"),
        ({"init": "done.safetensors"}, "read as `init`"),
    ],
)
def test_a_finished_model_survives(unchanged, output, more, message):
    with pytest.raises(InputError, match=message):
        fit("data", f"{output}.safetensors", **SHORT | more)


@pytest.mark.parametrize(
    ("output", "more", "message"),
    [
        ("open", {}, "unfinished run"),
        ("open", {"model": "combo-hod"}, "unfinished run"),
        ("staged", {"model": "yolov2", "darknet": "any"}, "first stage of an earlier run"),
        ("new", {"resume": True}, "no new.safetensors.resume"),
        ("done.safetensors/below", {}, "not a folder that you may write in"),
    ],
)
def test_other_outputs_that_are_refused_before_any_work(unchanged, output, more, message):
    with pytest.raises(InputError, match=message):
        fit("data", f"{output}.safetensors", **SHORT | more)


@pytest.mark.parametrize(
    ("output", "message"), [("link", "read as `color_model`"), ("staged.depth-only", "never replaced")]
)
def test_gates_replace_neither_an_expert_nor_another_model(unchanged, output, message):
    with pytest.raises(InputError, match=message):
        fit_gates("done.safetensors", "starter", "data", f"{output}.safetensors")


@pytest.mark.parametrize(
    ("output", "message"),
    [
        ("data", "`dataset`"),
        ("data/color/x", "`dataset`"),
        ("theirs", "would replace"),
        ("link.safetensors", "a file"),
    ],
)
def test_a_sweep_keeps_out_of_the_dataset_and_of_other_results(unchanged, output, message):
    with pytest.raises(InputError, match=message):
        sweep("data", output, **SHORT)


def test_a_model_that_appears_during_the_run_is_kept_too(made, tmp_path):
    output = tmp_path / "a.safetensors"
    result = fit(made / "data", output, on_progress=lambda _: output.write_text("theirs"), **SHORT)
    assert output.read_text() == "theirs"
    assert result.path.read_bytes() == (made / "done.safetensors").read_bytes()


@pytest.mark.parametrize("failing", [".safetensors", ".resume"])
def test_after_a_full_disk_the_run_goes_on(made, tmp_path, monkeypatch, failing):
    def write_half(path, data):
        if path.suffix != failing or not state.exists():
            return write_bytes(path, data)
        write_bytes(path, data[: len(data) // 2])
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    output, state, write_bytes = (
        tmp_path / "a.safetensors",
        tmp_path / "a.safetensors.resume",
        Path.write_bytes,
    )
    with monkeypatch.context() as patch, pytest.raises(OSError, match=r"No space left.*a\.safetensors"):
        patch.setattr(Path, "write_bytes", write_half)
        fit(made / "data", output, **SHORT)
    assert {path.name for path in tmp_path.iterdir()} == {state.name, "a.logs"}
    fit(made / "data", output, resume=True, **SHORT)
    assert output.read_bytes() == (made / "done.safetensors").read_bytes()
