"""Whatever path a command is told to write, and however that is spelled, its inputs stay as they are."""

import os
import shutil
from importlib import import_module
from pathlib import Path

import pytest
from board_scenes import POSES, picture
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from PIL import Image

from rgbd_edge import RgbdError

STORED = Path(__file__).parent / "release/0.1.0"
RUN = "run yolov2.onnx --source recording --calibration lens.json --config run.toml"
BENCH = "bench yolov2.onnx --source recording --data dataset --frames 1 --seconds 0 --baseline baseline.json"
TINY = "--size 96x64 --steps 1 --batch-size 2"
BESIDE_FRAMES = (".safetensors", ".onnx", ".html", ".jsonl")  # no reader of folders takes these
# Each line ends with an output's option, and has the suffix that this output usually takes.
WRITERS = [
    (f"{RUN} --jsonl", ".jsonl"),
    (f"{RUN} --save", ".png"),
    (f"{RUN} --save", ".mkv"),
    (f"{RUN} --save", ""),
    (f"{RUN} --record", ""),
    (f"{BENCH} --json", ".json"),
    (f"{BENCH} --html", ".html"),
    (f"{BENCH} --plot", ".png"),
    ("export yolov2.onnx --data dataset -o", ".onnx"),
    ("calibrate fit boards --chessboard 6x5 --square 30mm --overwrite -o", ""),
    ("calibrate edges recording --calibration lens.json -o", ".png"),
    ("train check dataset --sheet", ".png"),
    ("train label recording --model yolov2.onnx -o", ""),
    (f"train fit dataset --init yolov2.safetensors {TINY} -o", ".safetensors"),
    (f"train sweep dataset --init yolov2.safetensors --model yolov2 --levels 14 {TINY} -o", ""),
    ("train gates color.safetensors depth.safetensors --data dataset -o", ".safetensors"),
]


def plain(place, link):
    return place


def relative(place, link):
    return Path("links/..", os.path.relpath(place))


def from_home(place, link):
    return Path("~", os.path.relpath(place))


def symbolic_link(place, link):
    link.symlink_to(os.path.relpath(place, link.parent))
    return link


def hard_link(place, link):
    if not place.is_file():
        return place
    link.hardlink_to(place)
    return link


def linked_parent(place, link):
    link.symlink_to(place.parent)
    return link / place.name


@pytest.fixture
def work(tmp_path, monkeypatch):
    folder = shutil.copytree(STORED, tmp_path / "work")
    shutil.copy(folder / "recording/camera.json", folder / "lens.json")
    for sensor in ("color", "depth"):
        shutil.copy(folder / f"sweep/runs/{sensor}-only-seed-0.safetensors", folder / f"{sensor}.safetensors")
    (folder / "run.toml").write_text('source = "recording"\n')
    (folder / "links").mkdir()
    (folder / "boards").mkdir()
    for index, pose in enumerate(POSES):
        Image.fromarray(picture(pose)).save(folder / f"boards/{index}.png")
    monkeypatch.chdir(folder)
    monkeypatch.setenv("HOME", str(folder))
    return folder


def contents(inputs):
    return {path: path.is_file() and path.read_bytes() for one in inputs for path in (one, *one.rglob("*"))}


@pytest.mark.parametrize(("line", "suffix"), WRITERS)
@settings(max_examples=25, suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(data=st.data())
def test_the_inputs_do_not_change(work, line, suffix, data):
    name, *words = line.split()
    if words[0] in ("fit", "sweep", "gates") and name == "train":
        pytest.importorskip("torch")
    inputs = [work / word for word in words if (work / word).exists() and word != "sweep"]
    before = contents(inputs)
    new = [folder / f"new{suffix}" for folder in before if folder.is_dir() and suffix not in BESIDE_FRAMES]
    if words[-1] == "--sheet":  # no reader takes a picture at a dataset's top either
        new.remove(work / "dataset/new.png")
    place = data.draw(st.sampled_from([work, *inputs]) | st.sampled_from([*sorted(before), *new]))
    spell = data.draw(st.sampled_from([plain, relative, from_home, symbolic_link, hard_link, linked_parent]))
    link = work / f"links/{len(list(work.glob('links/*')))}{suffix}"
    output = spell(place, link)
    try:
        import_module(f"rgbd_edge.cli.{name}").app([*words, str(output)], standalone_mode=False)
    except RgbdError as error:
        # A line that failed for another reason would prove nothing.
        assert any(one in str(error) for one in (output.name, place.name, f"`{words[-1].strip('-')}`"))
    assert contents(inputs) == before
