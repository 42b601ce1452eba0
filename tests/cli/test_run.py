import json
import os
import re
import resource
import signal
import subprocess
import sys
import time
from pathlib import Path

import pytest
from toy_model import ToyDataset, write_toy

from rgbd_edge.datasets.folder_writer import write_dataset


@pytest.fixture
def folder(tmp_path):
    write_toy(tmp_path / "toy.onnx")
    write_dataset(tmp_path / "data", {"test": ToyDataset((5, 6))})
    return tmp_path


def test_a_folder_becomes_json_lines_without_heavy_imports(command, folder):
    line = ["toy.onnx", "--source", "data", "--jsonl", "-", "--save", "out.jpg"]
    done = command("rgbd-run", *line, cwd=folder, env={**os.environ, "PYTHONPROFILEIMPORTTIME": "1"})
    first, second = map(json.loads, done.stdout.splitlines())
    assert (done.returncode, first["frame"], second["frame"]) == (0, 0, 1)
    assert second["detections"][0]["position"] == [0.16, -0.16, 1]
    assert (folder / "out.jpg").is_file()
    imported = {line.rpartition("|")[2].strip() for line in done.stderr.splitlines()}
    assert imported & {"onnxruntime", "onnx", "torch"} == {"onnxruntime"}


def test_detections_are_printed_by_default(command, folder):
    done = command("rgbd-run", "toy.onnx", "--source", "data", "--frames", 1, cwd=folder)
    assert done.stdout.count("object  0.90") == 1
    assert "z 1.000 m" in done.stdout


@pytest.mark.parametrize("fault", ["model", "source", "image"])
def test_a_mistake_leaves_earlier_results_alone(fault, command, folder):
    for name in ("out.jsonl", "out.jpg"):
        (folder / name).write_text("earlier")
    broken = {"model": folder / "toy.onnx", "image": max((folder / "data" / "color").iterdir())}.get(fault)
    if broken:
        broken.write_bytes(broken.read_bytes()[:100])
    before = sorted(folder.iterdir())
    source = "data" if broken else "nowhere"
    done = command(
        "rgbd-run", "toy.onnx", "--source", source, "--jsonl", "out.jsonl", "--save", "out.jpg", cwd=folder
    )
    assert done.returncode == 1 and "Traceback" not in done.stderr
    assert (broken.name if broken else source) in done.stderr.splitlines()[-1]
    assert (folder / "out.jpg").read_text() == "earlier"
    log = (folder / "out.jsonl").read_text()
    assert json.loads(log.removeprefix("earlier"))["frame"] == 0 if fault == "image" else log == "earlier"
    assert sorted(folder.iterdir()) == before


@pytest.mark.parametrize("stop", [signal.SIGINT, signal.SIGTERM, signal.SIGHUP, signal.SIGKILL])
def test_stopping_keeps_the_results(stop, folder):
    line = [Path(sys.executable).with_name("rgbd-run"), "toy.onnx", "--jsonl", "out.jsonl", "--save", "drawn"]
    with subprocess.Popen(line, cwd=folder, stderr=subprocess.PIPE, text=True) as process:
        while process.poll() is None and not list(folder.glob("drawn/000001*")):
            time.sleep(0.02)
        process.send_signal(stop)
        assert "Traceback" not in process.communicate(timeout=60)[1]
    numbers = [json.loads(line)["frame"] for line in (folder / "out.jsonl").read_text().splitlines()]
    assert (process.returncode, numbers[:2]) == (-stop if stop == signal.SIGKILL else 0, [0, 1])


def test_a_full_disk_leaves_whole_lines(folder):
    line = [Path(sys.executable).with_name("rgbd-run"), "toy.onnx", "--jsonl", "out.jsonl", "--frames", "99"]
    done = subprocess.run(
        line,
        cwd=folder,
        capture_output=True,
        text=True,
        env={**os.environ, "PYTHONDONTWRITEBYTECODE": "1"},
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (4999, 4999)),
    )
    assert done.returncode == 1 and "Cannot write out.jsonl" in done.stderr
    log = (folder / "out.jsonl").read_text()
    numbers = [json.loads(line)["frame"] for line in log.splitlines()]
    assert log.endswith("\n") and numbers == list(range(len(numbers)))


@pytest.mark.parametrize(("name", "option"), [("rgbd-run", "--jsonl"), ("rgbd-bench", "--json")])
def test_an_option_taken_for_a_switch_spares_the_model(name, option, command, folder):
    model = (folder / "toy.onnx").read_bytes()
    done = command(name, "--frames", 1, option, "toy.onnx", cwd=folder)
    assert done.returncode == 1 and f"{option} would write over" in done.stderr
    assert (folder / "toy.onnx").read_bytes() == model


def test_missing_positions_are_explained(command, folder):
    (folder / "data" / "camera.json").write_text('{"depth_units_per_meter": 1000}')
    done = command("rgbd-run", "toy.onnx", "--source", "data", cwd=folder)
    assert "no position" in done.stdout and done.stderr.count("--calibration") == 1


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("--config run.toml", "names no source"),
        ("--config run.toml --source data --jsonl run.toml", "--jsonl.*--config"),
        ("--source data --jsonl tcp://host:9000", "network address"),
        ("--source data --zone a=0,0,1,1", "--mount"),
    ],
)
def test_a_run_that_would_go_wrong_does_not_start(line, message, command, folder):
    (folder / "run.toml").write_text("threshold = 0.5")
    before = sorted(folder.iterdir())
    done = command("rgbd-run", "toy.onnx", "--frames", 1, *line.split(), cwd=folder)
    assert done.returncode == 1 and re.search(message, done.stderr) and not done.stdout
    assert sorted(folder.iterdir()) == before and (folder / "run.toml").read_text() == "threshold = 0.5"


def test_a_config_gives_cameras_and_zones(command, folder):
    (folder / "run.toml").write_text("""
        model = "toy.onnx"
        classes = ["object"]
        zone = ["aside=1.5,0.6,2.5,0.9"]
        [cameras.front]
        source = "data"
        mount = "0 0 0.5 0 0 0"
        [cameras.rear]
        source = "data"
        mount = "0 0 0.5 0 0 180"
        depth-units-per-meter = 500
        [zones.behind]
        polygon = [[-1.5, -1], [-2.5, 0], [-1.5, 1]]
        classes = ["object"]
    """)
    done = command("rgbd-run", "--config", "run.toml", "--jsonl", "-", "--save", "v.avi", cwd=folder)
    lines = list(map(json.loads, done.stdout.splitlines()))
    assert [line["source"] for line in lines] == ["front", "rear"] * 2, done.stderr
    assert [line["detections"][0]["position"][0] for line in lines[:2]] == [1, -2]
    assert [line["zones"]["behind"] for line in lines] == ["unknown", *["occupied"] * 3]
    assert lines[-1]["zones"]["aside"] == "clear"
    assert sorted(path.name for path in folder.glob("v.*")) == ["v.front.avi", "v.rear.avi"]
