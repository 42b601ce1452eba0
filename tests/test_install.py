"""The product as a board gets it: from a wheel, without torch and without a network."""

import json
import subprocess
import sys
from pathlib import Path

import pytest

CHECKOUT = Path(__file__).parents[1]
# Python raises an audit event for every socket, whichever library opens it.
RUN_WITHOUT_SOCKETS = """
import sys
def refuse(event, arguments):
    assert not event.startswith("socket."), event
sys.addaudithook(refuse)
from rgbd_edge.cli.run import main
main()
"""


def run(*line, **options):
    done = subprocess.run(list(map(str, line)), capture_output=True, text=True, timeout=600, **options)
    assert done.returncode == 0, done.stderr
    return done.stdout


@pytest.mark.install
def test_a_wheel_runs_outside_the_checkout(tmp_path):
    run(sys.executable, "-m", "build", "--wheel", "--outdir", tmp_path, CHECKOUT)
    (wheel,) = tmp_path.glob("*.whl")
    assert wheel.stat().st_size < 8e6
    run(sys.executable, "-m", "venv", tmp_path / "env")
    python = tmp_path / "env/bin/python"
    run(python, "-m", "pip", "install", "--no-compile", wheel)
    assert "torch" not in run(python, "-m", "pip", "freeze", cwd=tmp_path)
    assert "object" in run(tmp_path / "env/bin/rgbd-run", "--frames", 5, cwd=tmp_path)
    lines = run(python, "-c", RUN_WITHOUT_SOCKETS, "--frames", 5, "--jsonl", "-", cwd=tmp_path).splitlines()
    assert [json.loads(line)["frame"] for line in lines] == [0, 1, 2, 3, 4]
