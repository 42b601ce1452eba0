"""What users stored with release 0.1.0, and the names that its docs showed, still work.

That release wrote every file in 0.1.0/, from simulated scenes. detections.json holds its three best boxes for
each tiny model on the recording's first frame.
"""

import json
import shutil
from importlib import import_module
from pathlib import Path

import pytest

from rgbd_edge import Detector, open_source
from rgbd_edge.calibrate.rig_files import read_rig, write_rig
from rgbd_edge.datasets.formats import dataset_splits, open_dataset

STORED = Path(__file__).with_name("0.1.0")
FOUND = json.loads((STORED / "detections.json").read_text())
NAMES = {
    "": "Detections Detector Frame Intrinsics Mount Pipeline RgbdError Tracker locate open_source",
    ".bench.accuracy": "evaluate",
    ".calibrate.rig_files": "read_rig write_rig",
    ".capture.kinect.v1": "raw_to_meters",
    ".capture.recorder": "Recorder",
    ".capture.simulation": "KINDS render_scene",
    ".capture.simulation.scene": "photograph",
    ".capture.stereo.matching": "StereoDepth",
    ".datasets.folder_writer": "write_dataset",
    ".datasets.formats": "dataset_splits open_dataset",
    ".runtime.locate": "measure",
    ".runtime.mount": "Mount",
    ".runtime.outputs.ros2": "detections_topic",
    ".runtime.outputs.text": "json_lines",
    ".runtime.result": "Result",
    ".runtime.tracker": "Tracker",
}


@pytest.fixture
def stored(tmp_path):
    return shutil.copytree(STORED, tmp_path / "stored")


@pytest.mark.parametrize(("module", "names"), NAMES.items())
def test_documented_names_import(module, names):
    home = import_module(f"rgbd_edge{module}")
    assert [name for name in names.split() if not hasattr(home, name)] == []


@pytest.mark.parametrize("model", FOUND)
def test_models_give_the_same_detections(model):
    if model.endswith(".safetensors"):
        pytest.importorskip("torch")
    with Detector(STORED / model, threshold=0.0001, threads=1) as detector:
        with open_source(STORED / "recording") as source:
            found = detector(next(source))[:3]
        assert found.scores.tolist() == pytest.approx(FOUND[model]["scores"], abs=1e-5)
        assert found.boxes.tolist() == [pytest.approx(box, abs=0.01) for box in FOUND[model]["boxes"]]


def test_a_recording_keeps_its_times_and_lenses():
    with open_source(STORED / "recording") as source:
        frames = list(source)
    assert [frame.timestamp_s for frame in frames] == [12.5, 12.6]
    assert [frame.intrinsics.fx for frame in frames] == pytest.approx([93.8243, 89.1352], abs=1e-4)


def test_a_dataset_keeps_its_splits():
    sizes = {
        split: len(open_dataset(STORED / "dataset", split)) for split in dataset_splits(STORED / "dataset")
    }
    assert sizes == {"train": 2, "val": 1, "test": 1}


def test_a_calibration_is_read_whole(tmp_path):
    write_rig(read_rig(STORED / "camera.json"), tmp_path / "camera.json")
    again, before = (json.loads((folder / "camera.json").read_text()) for folder in (tmp_path, STORED))
    assert before.items() <= again.items()


def test_a_bench_report_serves_as_a_baseline(stored, command):
    line = "yolov2.onnx --source recording --data dataset --frames 10 --seconds 0 --threads 1 --json new.json"
    done = command(
        "rgbd-bench", *line.split(), "--baseline", "baseline.json", "--max-slowdown", "inf", cwd=stored
    )
    assert done.returncode == 0, done.stderr
    new, old = (json.loads((stored / name).read_text()) for name in ("new.json", "baseline.json"))
    assert [check["passed"] for check in new["checks"]] == [True]
    assert old.keys() <= new.keys()
    assert old["models"][0].keys() <= new["models"][0].keys()


def test_a_config_file_runs(stored, command):
    done = command("rgbd-run", "--config", "rgbd-run.toml", "--source", "recording", "--no-view", cwd=stored)
    assert done.returncode == 0, done.stderr
    assert [json.loads(line)["coordinate_frame"] for line in done.stdout.splitlines()] == ["base_link"] * 2


def test_a_sweep_goes_on(stored, command):
    pytest.importorskip("torch")
    line = "dataset -o sweep --model yolov2 --width 0.008 --levels 14 --size 96x64 --steps 2 --batch-size 2"
    runs = {path: path.read_bytes() for path in (stored / "sweep/runs").glob("*.safetensors")}
    done = command("rgbd-train", "sweep", *line.split(), "--seeds", 1, cwd=stored)
    assert done.returncode == 0, done.stderr
    assert "level-14" in done.stdout
    assert len(runs) == 3
    assert runs == {path: path.read_bytes() for path in runs}
