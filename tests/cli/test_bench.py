import json

import pytest
from toy_model import SPEC, ToyDataset, write_toy

from rgbd_edge.datasets.folder_writer import write_dataset

OPTIONS = ["--source", "data", "--data", "data", "--frames", 6, "--seconds", 0, "--json", "out.json"]


@pytest.fixture
def folder(tmp_path):
    write_toy(tmp_path / "[bold]toy.onnx")
    write_toy(tmp_path / "original.onnx")
    write_dataset(tmp_path / "data", {"test": ToyDataset()})
    return tmp_path


def test_every_figure_is_reported(command, folder):
    done = command("rgbd-bench", "[bold]toy.onnx", "--reference", "original.onnx", *OPTIONS, cwd=folder)
    assert done.returncode == 0, done.stderr
    assert done.stderr.count("units per meter") == 1
    (model,) = json.loads((folder / "out.json").read_text())["models"]
    stages = ["capture", "resize", "network", "select", "locate", "track", "output", "detect", "total"]
    assert (list(model["latency"]["stages"]), model["latency"]["frames"]) == (stages, 6)
    assert model["accuracy"]["ap"] == {"value": 1, "low": 1, "high": 1}
    assert model["accuracy"]["ap_without_color"] < 0.5 < model["accuracy"]["ap_without_depth"]
    assert (model["parity"]["passed"], model["parity"]["matched_boxes"]) == (True, 4)
    assert all(word in done.stdout for word in ["[bold]toy.onnx", "p99", "AP50", "passed", *stages])


def test_failed_parity_still_reports_and_exits_non_zero(command, folder):
    write_toy(folder / "off.onnx", shift_px=0.5)
    models = ["[bold]toy.onnx", "off.onnx"]
    done = command("rgbd-bench", *models, "--reference", "original.onnx", *OPTIONS, cwd=folder)
    report = json.loads((folder / "out.json").read_text())
    assert [model["parity"]["passed"] for model in report["models"]] == [True, False]
    assert done.returncode == 1 and "FAILED" in done.stdout
    assert "off.onnx differs" in done.stderr and "Worst frames" in done.stderr


def test_a_model_is_not_its_own_reference(command, folder):
    done = command("rgbd-bench", "original.onnx", "--reference", "data/../original.onnx", cwd=folder)
    assert done.returncode == 1 and "could not fail" in done.stderr


def test_every_model_meets_the_same_damage(command, folder):
    models = ["[bold]toy.onnx", "original.onnx"]
    done = command("rgbd-bench", *models, "--degradation", "--protocol", "eer", *OPTIONS, cwd=folder)
    assert done.returncode == 0, done.stderr
    first, second = json.loads((folder / "out.json").read_text())["models"]
    grid = first["degradation"]
    assert grid == second["degradation"] and all(name in done.stdout for name in [*grid, "EER"])
    assert grid["clean"] == first["result"] and first["result"]["figures"] == {"eer": 1, "f_score": 1}
    assert grid["100% no color"]["figures"]["f_score"] < 0.5 < grid["100% no depth"]["figures"]["f_score"]


def test_the_lines_of_a_run_are_scored_and_never_overwritten(command, folder):
    command("rgbd-run", "original.onnx", "--source", "data", "--jsonl", "run.jsonl", cwd=folder)
    saved = ["rgbd-bench", "--data", "data", "--detections", "run.jsonl", "--json"]
    assert "write over" in command(*saved, "run.jsonl", cwd=folder).stderr
    done = command(*saved, "out.json", cwd=folder)
    assert done.returncode == 0 and "AP50" in done.stdout, done.stderr
    assert json.loads((folder / "out.json").read_text())["result"]["figures"] == {"ap": 1, "ap50": 1}


def test_other_classes_are_refused_and_nothing_is_written(command, folder):
    write_toy(folder / "cups.onnx", spec=SPEC.replace(labels=("cup",)))
    done = command("rgbd-bench", "cups.onnx", *OPTIONS, cwd=folder)
    assert done.returncode == 1 and "matched by name" in done.stderr
    assert not list(folder.glob("*.json"))


def test_a_baseline_sets_the_status_and_is_never_overwritten(command, folder):
    command("rgbd-bench", "original.onnx", *OPTIONS, cwd=folder)
    (folder / "out.json").rename(folder / "old.json")
    write_toy(folder / "off.onnx", shift_px=2)
    held = ["--baseline", "old.json", "--max-slowdown", "inf", *OPTIONS]
    done = command("rgbd-bench", "off.onnx", *held, "--html", "out.html", cwd=folder)
    assert done.returncode == 1 and "AP went from 1.000" in done.stderr
    assert "AP went from 1.000" in (folder / "out.html").read_text("utf-8")
    assert [check["passed"] for check in json.loads((folder / "out.json").read_text())["checks"]] == [False]
    assert command("rgbd-bench", "original.onnx", *held, "--min-ap", 0.9, cwd=folder).returncode == 0
    assert "write over" in command("rgbd-bench", *held[:-1], "old.json", cwd=folder).stderr


def test_saved_detections_are_a_reference_for_each_back_end(command, folder):
    saving = ["--source", "data", "--threshold", 0.005, "--jsonl", "run.jsonl"]
    command("rgbd-run", "original.onnx", *saving, cwd=folder)
    write_toy(folder / "off.onnx", shift_px=2)
    models = ["original.onnx", "off.onnx", "--backend", "onnxruntime, openvino"]
    done = command("rgbd-bench", *models, "--reference", "run.jsonl", *OPTIONS, cwd=folder)
    found = json.loads((folder / "out.json").read_text())["models"]
    assert [(one["backend"], one["parity"]["passed"]) for one in found] == [
        (backend, passed) for passed in (True, False) for backend in ("onnxruntime", "openvino")
    ]
    assert done.returncode == 1 and "boxes differ by 2 px" in done.stderr


def test_a_report_never_replaces_the_labels(command, folder):
    labels = (folder / "data/test.json").read_bytes()
    done = command("rgbd-bench", "original.onnx", *OPTIONS[:-1], "data/test.json", cwd=folder)
    assert "lies in data" in done.stderr and (folder / "data/test.json").read_bytes() == labels
