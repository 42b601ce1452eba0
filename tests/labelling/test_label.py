import json
import os
import shutil
import subprocess
import sys
from dataclasses import replace

import numpy as np
import pytest
from toy_model import SPEC, toy_sample, write_toy

from rgbd_edge.capture.recorder import Recorder
from rgbd_edge.core.errors import InputError
from rgbd_edge.datasets.check import check_dataset
from rgbd_edge.datasets.formats import open_dataset
from rgbd_edge.labelling.label import label_recording


@pytest.fixture
def walk(tmp_path):
    with Recorder(tmp_path / "walk") as recorder:
        for cell in range(16):
            recorder.add(replace(toy_sample(cell).frame, timestamp_s=cell / 10))
    return recorder.folder


@pytest.fixture
def label(tmp_path):
    def run(source, output=None, spec=SPEC, **options):
        model = write_toy(tmp_path / "toy.onnx", spec=spec)
        shares = {"val_share": 0.1, "test_share": 0.25}
        return label_recording(source, output, model=model, threshold=0.8, **shares | options)

    return run


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


@pytest.mark.parametrize("in_place", [False, True])
def test_each_frame_gets_its_own_boxes_and_the_last_are_test(walk, label, tmp_path, in_place):
    label(walk, None if in_place else tmp_path / "mine")
    for split, cells in {"train": range(9), "val": [10], "test": range(12, 16)}.items():
        dataset = open_dataset(walk if in_place else tmp_path / "mine", split)
        for found, expected in zip(dataset, map(toy_sample, cells), strict=True):
            assert np.array_equal(found.truth.boxes, expected.truth.boxes)
            assert np.array_equal(found.frame.color, expected.frame.color)
            assert np.array_equal(found.frame.depth, expected.frame.depth)
            assert found.frame.intrinsics == expected.frame.intrinsics


def test_a_tum_folder_is_copied_and_left_as_it_was(walk, label, tmp_path):
    (walk / "color").rename(walk / "rgb")
    for sensor in "rgb", "depth":
        lines = [f"{path.stem} {sensor}/{path.name}\n" for path in (walk / sensor).iterdir()]
        (walk / f"{sensor}.txt").write_text("".join(lines))
    before = contents(walk)
    with pytest.raises(InputError, match="Give a new folder"):
        label(walk)
    counts = label(walk, tmp_path / "mine", every=2)
    assert [count.frames for count in counts.values()] == [4, 1, 2]
    assert contents(walk) == before
    findings = check_dataset(tmp_path / "mine")
    assert findings.errors + findings.warnings == []


def test_labels_are_never_overwritten(walk, label):
    label(walk)
    before = contents(walk)
    with pytest.raises(InputError, match="has labels already"):
        label(walk)
    with pytest.raises(InputError, match="already exists"):
        label(walk, walk)
    assert contents(walk) == before


@pytest.mark.parametrize("in_place", [False, True])
def test_an_interrupted_run_leaves_nothing(walk, label, tmp_path, in_place):
    def interrupt(progress):
        if progress.done + 1 == progress.total:
            raise KeyboardInterrupt

    before = contents(walk)
    with pytest.raises(KeyboardInterrupt):
        label(walk, None if in_place else tmp_path / "mine", on_progress=interrupt)
    assert contents(walk) == before
    assert {path.name for path in tmp_path.iterdir()} == {"walk", "toy.onnx"}


def test_frames_without_depth_are_left_out(walk, label):
    for path in sorted((walk / "depth").iterdir())[:4]:
        path.unlink()
    assert label(walk)["test"].frames == 3
    assert check_dataset(walk).errors == []


def test_what_cannot_be_labelled_is_refused(walk, label, tmp_path):
    with pytest.raises(InputError, match="has no end"):
        label("simulated", tmp_path / "mine")
    with pytest.raises(InputError, match="cannot apply `calibration`"):
        label(walk, calibration=walk / "camera.json")
    shutil.rmtree(walk / "color")
    with pytest.raises(InputError, match="reads color, which the recording lacks"):
        label(walk, spec=SPEC.replace(inputs="color"))


def test_the_commands_need_no_torch_and_credit_the_model(walk, tmp_path, command):
    (tmp_path / "torch.py").write_text("raise SystemExit('torch was imported')")
    env = os.environ | {"PYTHONPATH": os.pathsep.join([str(tmp_path), *sys.path])}
    model = write_toy(tmp_path / "toy.onnx")
    for arguments in ("label", walk, "--model", model, "--classes", " object,"), ("check", walk):
        done = command("rgbd-train", *arguments, env=env)
        assert done.returncode == 0, done.stderr
    coco = json.loads((walk / "test.json").read_text())
    assert coco["info"]["description"] == "Model-labelled by toy.onnx"
    # CVAT's importer fails without `segmentation` and `iscrowd`, and some of Label Studio's without `score`.
    assert {"segmentation", "iscrowd", "score"} <= coco["annotations"][0].keys()


@pytest.mark.parametrize("shares", [(0.5, 0.5), (-0.1, 0.2), (0.1, 25), (float("nan"), 0.1)])
def test_impossible_shares_are_refused(label, shares):
    with pytest.raises(InputError, match="less than 1"):
        label("walk", val_share=shares[0], test_share=shares[1])


def test_too_few_frames_are_refused(walk, label):
    with pytest.raises(InputError, match="2 frames are too few"):
        label(walk, every=8)


@pytest.mark.parametrize("output", ["walk/mine", "walk/color/mine", "link/mine"])
def test_the_copy_never_joins_its_source(walk, label, tmp_path, output):
    (tmp_path / "link").symlink_to(walk)
    with pytest.raises(InputError, match=r"`output`.*`source`"):
        label(walk, tmp_path / output)


@pytest.mark.parametrize("in_place", [False, True])
def test_names_that_are_not_utf8_and_hold_no_time(walk, label, tmp_path, in_place):
    for sensor in "color", "depth":
        for number, path in enumerate(sorted((walk / sensor).iterdir())):
            path.rename(path.with_name(os.fsdecode(b"caf\xe9%d.png" % number)))
    label(walk, None if in_place else tmp_path / "mine")
    last = open_dataset(walk if in_place else tmp_path / "mine", "test")[3].frame
    assert (last.name, last.timestamp_s) == ("café15" if in_place else "000015", None)


def test_sigterm_leaves_nothing(walk, tmp_path):
    model = write_toy(tmp_path / "toy.onnx")
    script = (
        "import signal; from rgbd_edge.cli import progress, train; "
        "progress.ProgressLine.__call__ = lambda _, now: now.done == 12 and signal.raise_signal(15); "
        "train.main()"
    )
    line = [sys.executable, "-c", script, "label", walk, "-o", tmp_path / "mine", "--model", model]
    done = subprocess.run(line, capture_output=True, text=True)
    assert done.returncode > 0 and "16 frames" in done.stderr and "Traceback" not in done.stderr
    assert {path.name for path in tmp_path.iterdir()} == {"walk", "toy.onnx"}
