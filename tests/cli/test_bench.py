import json

import pytest
from toy_model import SPEC, ToyDataset, write_toy

from rgbd_edge.datasets.folder_writer import write_dataset

OPTIONS = ["--source", "data", "--data", "data", "--frames", 6, "--json", "out.json"]


@pytest.fixture
def folder(tmp_path):
    write_toy(tmp_path / "[bold]toy.onnx")
    write_dataset(tmp_path / "data", {"test": ToyDataset()})
    return tmp_path


def test_every_figure_is_reported(command, folder):
    done = command("rgbd-bench", "[bold]toy.onnx", "--reference", "[bold]toy.onnx", *OPTIONS, cwd=folder)
    assert done.returncode == 0, done.stderr
    assert done.stderr.count("units per meter") == 1
    (model,) = json.loads((folder / "out.json").read_text())["models"]
    stages = ["capture", "resize", "network", "select", "locate", "detect", "total"]
    assert (list(model["latency"]["stages"]), model["latency"]["frames"]) == (stages, 6)
    assert model["accuracy"]["ap"] == {"value": 1, "low": 1, "high": 1}
    assert model["accuracy"]["ap_without_color"] < 0.5 < model["accuracy"]["ap_without_depth"]
    assert (model["parity"]["passed"], model["parity"]["matched_boxes"]) == (True, 8)
    assert all(word in done.stdout for word in ["[bold]toy.onnx", "p99", "AP50", "passed", *stages])


def test_failed_parity_still_reports_and_exits_non_zero(command, folder):
    write_toy(folder / "off.onnx", shift_px=0.5)
    models = ["[bold]toy.onnx", "off.onnx"]
    done = command("rgbd-bench", *models, "--reference", models[0], *OPTIONS, cwd=folder)
    report = json.loads((folder / "out.json").read_text())
    assert [model["parity"]["passed"] for model in report["models"]] == [True, False]
    assert done.returncode == 1 and "FAILED" in done.stdout
    assert "off.onnx differs" in done.stderr and "Worst frames" in done.stderr


def test_other_classes_are_refused_and_nothing_is_written(command, folder):
    write_toy(folder / "cups.onnx", spec=SPEC.replace(labels=("cup",)))
    done = command("rgbd-bench", "cups.onnx", *OPTIONS, cwd=folder)
    assert done.returncode == 1 and "matched by name" in done.stderr
    assert not list(folder.glob("*.json"))
