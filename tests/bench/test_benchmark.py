"""The bench through its Python function: what it scores, what it says, and what it writes over."""

import errno
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from toy_model import SPEC, ToyDataset, write_toy

from rgbd_edge import Detector, open_source
from rgbd_edge.bench import measure
from rgbd_edge.bench.benchmark import benchmark
from rgbd_edge.bench.references import varied_frames
from rgbd_edge.bench.report import files
from rgbd_edge.bench.report.schema import read_report
from rgbd_edge.bench.report.summary import summarize
from rgbd_edge.bench.speed import Timing
from rgbd_edge.bench.startup import Startup
from rgbd_edge.core.detections import Truth
from rgbd_edge.core.errors import InputError
from rgbd_edge.datasets.folder_writer import write_dataset
from rgbd_edge.runtime.outputs.text import json_line
from rgbd_edge.runtime.result import Result


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    """A model, and a dataset that also labels a cup in each frame. No process is started for cold starts."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(measure, "measure_startups", lambda files, *_: [Startup(1, 1, 1, 1)] * len(files))
    dataset = ToyDataset()
    dataset.labels = ("cup", "object")
    for index, sample in enumerate(dataset):
        boxes = np.vstack([sample.truth.boxes, [0, 0, 20, 20]]).astype(np.float32)
        dataset[index] = replace(sample, truth=Truth(boxes, np.array([1, 0]), np.zeros(2, bool)))
    write_dataset(tmp_path / "data", {"test": dataset})
    write_toy(tmp_path / "toy.onnx")
    return tmp_path


def bench(models="toy.onnx", **options):
    return benchmark(models, **{"source": "data", "data": "data", "frames": 3, "seconds": 0} | options)


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


@pytest.mark.parametrize("protocol", ["coco", "voc", "eer"])
def test_only_shared_classes_are_scored_and_the_report_says_so(protocol):
    report = bench(protocol=protocol)
    assert (report.classes, report.skipped_classes) == (["object"], ["cup"])
    assert set(report.models[0].result.figures.values()) == {1}
    assert "4 frames of the test split of data" in str(report) and "1 of the dataset's 2 classes" in str(
        report
    )
    assert "finds 4 of 4 objects (recall 100%), and 0 of its 4 boxes are false" in str(report)


def test_classes_choose_what_is_scored(folder):
    write_toy(folder / "both.onnx", spec=SPEC.replace(labels=("object", "cup", "fork")))
    assert bench("both.onnx").models[0].accuracy.per_class == {"cup": 0, "object": 1}
    assert bench("both.onnx", classes="object").models[0].accuracy.per_class == {"object": 1}
    assert bench(["both.onnx", "toy.onnx"]).classes == ["object"]  # so that the two compare
    for classes, cause in ("fork", "dataset does not label"), (["spoon"], "model does not know"):
        with pytest.raises(InputError, match=cause):
            bench("both.onnx", classes=classes)


def test_a_model_that_lost_a_class_does_not_pass_its_baseline(folder):
    bench(write_toy(folder / "both.onnx", spec=SPEC.replace(labels=("object", "cup"))), json="old.json")
    (check,) = bench(baseline="old.json", max_slowdown_percent=float("inf")).checks
    assert not check.passed and "other classes were scored" in check.finding


def test_the_summary_names_the_faster_the_more_accurate_and_what_depth_adds(folder):
    write_toy(folder / "off.onnx", shift_px=3)
    write_toy(folder / "color.onnx", spec=SPEC.replace(inputs="color"))
    report = bench(["toy.onnx", "off.onnx", "color.onnx"], json="out.json")
    assert read_report(folder / "out.json") == report
    for model, times_ms in zip(report.models, ([6] * 20, [2] * 20, [1] * 8 + [2.2] * 12), strict=True):
        model.latency.detect_ms[:], model.latency.stages["detect"] = (
            times_ms,
            Timing(*[np.median(times_ms)] * 6),
        )
    speed, accuracy, sensors, _ = summarize(report)
    assert speed.startswith("off.onnx takes 2.00 ms") and "3.00 times as fast as toy.onnx (6.00 ms)." in speed
    assert "1.10 times as fast as color.onnx (2.20 ms), but noise could explain that" in speed
    assert "off.onnx is 100.0 points behind toy.onnx, more than chance explains" in accuracy
    assert "Depth adds nothing measurable to toy.onnx" in sensors and "color.onnx reads only color" in sensors


def test_a_color_model_loses_nothing_without_depth(folder):
    (model,) = bench(write_toy(folder / "color.onnx", spec=SPEC.replace(inputs="color"))).models
    assert model.accuracy.ap_without_color < 0.5 and model.accuracy.ap_without_depth == 1


def test_a_model_that_finds_nothing_at_its_threshold_is_named(folder):
    write_toy(folder / "faint.onnx", gain=0.3)
    assert "faint.onnx finds nothing: its best score is 0.27" in str(bench("faint.onnx"))
    assert "finds nothing in the timed frames" in str(bench("faint.onnx", data=None))
    assert "finds 4 of 4" in str(bench("faint.onnx", threshold=0.2))


def test_stills_without_times_are_timed_and_progress_is_told():
    told = []
    report = bench(seconds=0.1, reference=write_toy(Path("original.onnx")), on_progress=told.append)
    assert report.passed and report.models[0].sustained.frames
    assert {"timing", "sustained run", "scoring"} <= {one.task for one in told}


def test_default_parity_frames_show_different_scenes(monkeypatch):
    seen = []
    monkeypatch.setattr(
        measure, "varied_frames", lambda *given: seen.append(varied_frames(*given)) or seen[0]
    )
    benchmark("toy.onnx", reference=write_toy(Path("original.onnx")), frames=3, seconds=0)
    first, *others = (frame.color.astype(int) for frame in seen[0].values())
    assert len(others) == 2 and all(np.abs(first - other).mean() > 15 for other in others)


@pytest.mark.parametrize("length", [1, 5, 32, 63, 64, 1000])
def test_parity_frames_are_spread_over_a_recording(length):
    kept = varied_frames(iter(range(length)), 32)
    assert len(kept) == min(length, 32) and list(kept) == list(kept.values())
    assert np.diff([*kept, length]).max() <= max(1, length / 16)


@pytest.mark.parametrize("lines", [3, 7])
def test_saved_lines_of_nameless_frames_are_compared_as_far_as_they_go(folder, lines):
    with Detector("toy.onnx", threshold=0.005) as detector, open_source() as source:
        results = (
            Result(number, frame, detector(frame))
            for number, frame in zip(range(lines), source, strict=False)
        )
        (folder / "run.jsonl").write_text("\n".join(map(json_line, results)))
    report = benchmark("toy.onnx", reference="run.jsonl", frames=3, seconds=0)
    assert report.passed and report.models[0].parity.worst_frames[0].name.startswith("frame")


@pytest.mark.parametrize(
    "outputs",
    [
        {"json": "old.json"},
        {"json": "link.json"},
        {"json": "data/test.json"},
        {"json": "data/new.json"},
        {"html": "data/../data/test.json"},
        {"plot": "data/color/new.png"},
        {"html": "toy.onnx"},
        {"json": "other.onnx"},
        {"json": "camera.json"},
        {"plot": "photo.png"},
        {"html": "old.json"},
        {"json": "same", "html": "./same"},
        {"json": "data"},
        {"json": "toy.onnx/report.json"},
    ],
    ids=str,
)
def test_no_output_replaces_an_input_or_a_file_of_another_kind(folder, outputs, monkeypatch):
    bench(json="old.json")
    (folder / "link.json").symlink_to("old.json")
    (folder / "camera.json").write_text('{"fx": 1}')
    (folder / "photo.png").write_bytes(b"\x89PNG")
    write_toy(folder / "other.onnx")
    before = contents(folder)
    monkeypatch.setattr(measure.Bench, "measure", lambda *_: pytest.fail("it was refused too late"))
    with pytest.raises(InputError):
        bench(baseline="old.json", **outputs)
    assert contents(folder) == before


def test_earlier_reports_are_replaced(folder):
    outputs = {"json": "out/a.json", "html": "out/a.html", "plot": "out/a.svg"}
    bench(**outputs)
    bench(**outputs, frames=4)
    assert read_report(folder / "out/a.json").models[0].latency.frames == 4
    assert sorted(path.name for path in Path("out").iterdir()) == ["a.html", "a.json", "a.svg"]


def test_a_file_that_cannot_be_written_costs_neither_the_others_nor_the_findings(folder, monkeypatch):
    def write(path, data, write=files.write_atomic):
        if path.suffix == ".json":
            raise OSError(errno.ENOSPC, "No space left on device")
        write(path, data)

    monkeypatch.setattr(files, "write_atomic", write)
    with pytest.raises(InputError, match=r"(?s)Cannot write a\.json: No space.*AP is 1\.000"):
        bench(json="a.json", html="a.html")
    assert (folder / "a.html").exists()


@pytest.mark.parametrize(
    ("options", "named"),
    [
        ({"frames": 0}, "frames"),
        ({"protocol": "f1"}, "protocol"),
        ({"data": None, "min_ap": 0}, "min_ap"),
        ({"threads": 0}, "threads"),
    ],
)
def test_a_wrong_argument_is_named(options, named):
    with pytest.raises(InputError, match=f"`{named}`"):
        bench(**options)


TOY_MODULE = """
import torch

class Toy(torch.nn.Module):
    def forward(self, color, depth):
        pixels = color[..., 0] * (0.6 / 255) + depth.sign() * 0.3
        corners = torch.cartesian_prod(*[torch.arange(0.0, 64, 16)] * 2).flip(1)
        scores = torch.nn.functional.avg_pool2d(pixels[:, None], 16).reshape(1, 16, 1)
        return torch.cat([corners, corners + 16], 1)[None], scores
"""


def test_a_users_own_module_is_a_reference_and_an_input(folder):
    pytest.importorskip("torch")
    (folder / "mine.py").write_text(TOY_MODULE)
    report = bench(["toy.onnx", write_toy(folder / "off.onnx", shift_px=2)], reference="mine.py:Toy")
    assert [(one.parity.passed, one.parity.reference_ap) for one in report.models] == [(True, 1), (False, 1)]
    with pytest.raises(InputError, match="is read as `reference`"):
        bench(reference="mine.py:Toy", json="mine.py")
