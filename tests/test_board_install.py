"""The install of docs/jetson.md, resolved as for a board, and run on an emulated Orin that has cores off.

The commands are read from that page. `make test-arm` runs the emulated tests.
"""

import json
import os
import re
import shlex
import subprocess
import sys
from itertools import islice
from pathlib import Path

import numpy as np
import onnx
import pytest
from fake_board import write_cores, write_jetson
from toy_model import ToyDataset, toy_graph, toy_sample

from rgbd_edge import Detector, open_source
from rgbd_edge.datasets.folder_writer import write_dataset
from rgbd_edge.datasets.simulated import SimulatedDataset

pytestmark = pytest.mark.install
CHECKOUT = Path(__file__).parents[1]
ARM_PYTHON = os.environ.get("ARM_PYTHON")  # an aarch64 Python 3.10


def documented(jetpack):
    """The arguments of its pip install, and the packages that it then removes."""
    install, uninstall = re.search(
        rf"^pip install (-c \S+jetpack{jetpack}.*)\npip uninstall -y (.*)$",
        (CHECKOUT / "docs/jetson.md").read_text(),
        re.MULTILINE,
    ).groups()
    return shlex.split(install), uninstall.split()


def install_for_arm(target, python, glibc, *arguments):
    tags = ["manylinux2014", *(f"manylinux_2_{minor}" for minor in range(17, glibc + 1))]
    line = [
        *(sys.executable, "-m", "pip", "install", "--quiet", "--ignore-installed", "--target", target),
        *(
            "--only-binary",
            ":all:",
            "--python-version",
            python,
            *(f"--platform={tag}_aarch64" for tag in tags),
        ),
    ]
    done = subprocess.run([*line, *arguments], cwd=CHECKOUT, capture_output=True, text=True, timeout=600)
    assert done.returncode == 0, done.stderr
    return done.stdout


@pytest.mark.parametrize(("jetpack", "python", "glibc", "cuda"), [(6, "3.10", 35, 12), (7, "3.12", 39, 13)])
def test_the_documented_install_resolves_to_wheels(jetpack, python, glibc, cuda, tmp_path):
    install, uninstall = documented(jetpack)
    report = install_for_arm(tmp_path, python, glibc, "--dry-run", "--report", "-", *install)
    resolved = {
        row["metadata"]["name"].lower().replace("_", "-"): row["metadata"]["version"]
        for row in json.loads(report)["install"]
    }
    left = resolved.keys() - set(uninstall)
    assert {"rgbd-edge", "onnx"} <= left
    assert not [name for name in left if re.match("torch|opencv|tensorrt|nvidia", name)]
    assert [name for name in left if name.startswith("onnxruntime")] == ["onnxruntime"]
    assert resolved["numpy"] == "1.26.4"  # JetPack 7's own, which pip then keeps
    assert resolved["cuda-bindings"].startswith(f"{cuda}.")


@pytest.fixture(scope="module")
def orin(tmp_path_factory):
    """Runs Python as on an AGX Orin in its default power mode, which leaves 8 of 12 cores on."""
    if not ARM_PYTHON:
        pytest.skip("ARM_PYTHON is not set")
    folder = tmp_path_factory.mktemp("orin")
    # The wheel of OpenCV 4.8 stands in for JetPack's own.
    install_for_arm(folder / "site", "3.10", 35, *documented(6)[0], "opencv-python-headless==4.8.*")
    root = write_cores(write_jetson(folder / "root"), 12, on=8)
    (root / "lib").symlink_to("/usr/aarch64-linux-gnu/lib")
    # Python takes this script for its own executable, so that its children are emulated too.
    python, real = folder / "python", Path(ARM_PYTHON).resolve()
    emulator = ["qemu-aarch64-static", "-cpu", "cortex-a76", "-L", root, "-0", python, real]
    python.write_text(f'#!/bin/sh\nexec {shlex.join(map(str, emulator))} "$@"\n')
    python.chmod(0o755)

    def run(*arguments, first=()):
        paths = os.pathsep.join(map(str, [*first, folder / "site"]))
        settings = {"PYTHONHOME": str(real.parents[1]), "PYTHONPATH": paths, "OPENBLAS_NUM_THREADS": "1"}
        line = [python, *map(str, arguments)]
        return subprocess.run(
            line, env=os.environ | settings, cwd=folder, capture_output=True, text=True, timeout=900
        )

    return run


def test_emulated_cores_that_are_off_abort_the_onnx_runtime_that_pip_would_pick(orin, tmp_path):
    install_for_arm(tmp_path, "3.10", 35, "--no-deps", "onnxruntime==1.23.2")
    done = orin("-c", "import onnxruntime", first=[tmp_path])
    assert done.returncode and "Assertion" in done.stderr


def test_emulated_doctor_misses_only_tensorrt(orin):
    done = orin("site/bin/rgbd-run", "--doctor")
    assert re.search(r"Cores +8 of 12 are on", done.stdout), done.stdout + done.stderr
    assert re.search(r"onnxruntime +usable", done.stdout) and "JetPack 6.2" in done.stdout
    assert set(re.findall(r"^! (\S+)", done.stdout, re.MULTILINE)) == {"tensorrt"}, done.stdout


def test_emulated_detections_are_those_of_this_machine(orin, tmp_path):
    write_dataset(tmp_path / "data", {"test": SimulatedDataset(range(8))})
    with Detector("starter", "onnxruntime") as detector, open_source(tmp_path / "data") as source:
        scores = [detector(frame).scores for frame in islice(source, 8)]
    count = next(number for number, found in enumerate(scores, 1) if found.max(initial=0) > 0.6)
    done = orin("site/bin/rgbd-run", "--source", tmp_path / "data", "--frames", count, "--jsonl", "-")
    assert done.returncode == 0, done.stderr
    best = json.loads(done.stdout.splitlines()[-1])["detections"][0]
    assert best["score"] == pytest.approx(scores[count - 1][0], abs=0.05)


def test_emulated_fp16_export_finds_its_objects(orin, tmp_path):
    """Of a model with one convolution, as the starter's hundreds of runs would take an hour."""
    model = onnx.load_from_string(toy_graph())
    model.opset_import[0].version, model.ir_version = 19, 9
    for node in model.graph.node:
        node.name = node.output[0]
        if node.op_type == "AveragePool":
            node.op_type = "Conv"
            node.input.append("mean")
    model.graph.initializer.append(
        onnx.numpy_helper.from_array(np.full((1, 1, 16, 16), 1 / 256, "f4"), "mean")
    )
    onnx.save(model, tmp_path / "fp32.onnx")
    write_dataset(tmp_path / "data", {"train": ToyDataset(range(16)), "val": ToyDataset(range(16))})
    options = "-o", tmp_path / "fp16.onnx", "--precision", "fp16", "--data", tmp_path / "data"
    done = orin("site/bin/rgbd-export", tmp_path / "fp32.onnx", *options)
    assert done.returncode == 0, done.stderr
    with Detector(tmp_path / "fp16.onnx", "onnxruntime") as detector:
        assert detector.spec.precision == "fp16"
        assert detector(toy_sample(5).frame).boxes.tolist() == toy_sample(5).truth.boxes.tolist()
