"""The product as a board gets it: from a wheel, without torch and without a network."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

CHECKOUT = Path(__file__).parents[1]
# strace sees the sockets of native libraries, threads and child processes, which Python's audit hooks do not.
TRACE = ["strace", "--follow-forks", "--seccomp-bpf", "--quiet=all", "--signal=none", "--trace=socket"]


def run(*line, **options):
    done = subprocess.run(list(map(str, line)), capture_output=True, text=True, timeout=600, **options)
    assert done.returncode == 0, done.stderr
    return done.stdout


def network_sockets(folder, *line):
    """The command's output, and each socket that it opened which could leave the machine."""
    assert shutil.which("strace"), "Install strace."
    # A user's shell has none of the switches that importing rgbd_edge has set in this process.
    plain = {name: value for name, value in os.environ.items() if "TELEMETRY" not in name}
    plain |= {"HOME": str(folder), "RGBD_CPU_BACKEND": "", "CI": ""}
    output = run(*TRACE, "--output", folder / "trace", *line, cwd=folder, env=plain)
    return output, [call for call in (folder / "trace").read_text().splitlines() if "AF_INET" in call]


@pytest.mark.install
def test_the_trace_sees_a_native_socket(tmp_path):
    code = "import ctypes, socket; ctypes.CDLL(None).socket(socket.AF_INET, socket.SOCK_DGRAM, 0)"
    assert len(network_sockets(tmp_path, sys.executable, "-c", code)[1]) == 1


@pytest.mark.install
@pytest.mark.parametrize(
    "line",
    [
        "rgbd-run --frames 2",  # with the trial of both CPU back ends
        "rgbd-export starter -o starter.onnx",
        "rgbd-bench --frames 2 --seconds 0 --backend onnxruntime,openvino --html report.html",
    ],
)
def test_no_command_opens_a_network_socket(tmp_path, line):
    name, *arguments = line.split()
    assert network_sockets(tmp_path, Path(sys.executable).with_name(name), *arguments)[1] == []


@pytest.mark.install
def test_a_wheel_runs_outside_the_checkout(tmp_path):
    run(sys.executable, "-m", "build", "--wheel", "--outdir", tmp_path, CHECKOUT)
    (wheel,) = tmp_path.glob("*.whl")
    assert wheel.stat().st_size < 10e6
    run(sys.executable, "-m", "venv", tmp_path / "env")
    python = tmp_path / "env/bin/python"
    run(python, "-m", "pip", "install", "--no-compile", wheel)
    assert "torch" not in run(python, "-m", "pip", "freeze", cwd=tmp_path)
    lines, sockets = network_sockets(tmp_path, tmp_path / "env/bin/rgbd-run", "--frames", 5, "--jsonl", "-")
    frames = [json.loads(line) for line in lines.splitlines()]
    assert [frame["frame"] for frame in frames] == [0, 1, 2, 3, 4]
    assert all(frame["detections"] for frame in frames)
    assert sockets == []
