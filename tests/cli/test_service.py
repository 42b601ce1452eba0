import json
import os
import pty
import signal
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path

import pytest
from toy_model import ToyDataset, write_toy

from rgbd_edge.datasets.folder_writer import write_dataset

HANGING = """
import sys, threading, time
from pathlib import Path
from fake_live import Camera
from rgbd_edge import sources
from rgbd_edge.runtime.detector import Detector

def hang():
    Path("hung").touch()
    threading.Event().wait()

def before(number):
    time.sleep(0.01)
    if number == 9:
        hang() if where == "read" else where == "close" and Path("hung").touch()

where, detect = sys.argv.pop(1), Detector.__call__
camera = Camera(before, on_close=hang if where != "model" else lambda: None)
sources.open_source = lambda *_, **__: camera()
sources.source_paths = lambda *_, **__: []
if where == "model":
    Detector.__call__ = lambda self, frame, _: hang() if int(frame.name) > 8 else detect(self, frame)
from rgbd_edge.cli.run import main
main()
"""


@pytest.mark.parametrize(
    ("where", "stop", "status"),
    [("read", signal.SIGHUP, 1), ("close", signal.SIGINT, 1), ("model", signal.SIGTERM, 0)],
)
def test_a_stop_closes_the_files_whatever_hangs(where, stop, status, tmp_path):
    write_toy(tmp_path / "toy.onnx")
    line = [where, "toy.onnx", "--jsonl", "out.jsonl", "--save", "out.jpg", "--record", "raw"]
    env = {**os.environ, "PYTHONPATH": os.pathsep.join(sys.path)}
    with subprocess.Popen(
        [sys.executable, "-c", HANGING, *line], cwd=tmp_path, env=env, stderr=subprocess.PIPE, text=True
    ) as process:
        while process.poll() is None and not (tmp_path / "hung").exists():
            time.sleep(0.02)
        process.send_signal(stop)
        messages = process.communicate(timeout=60)[1]
    # The process ends itself within 2 s of the signal, so a summary shows that it closed in time.
    assert process.returncode == status and "Frames: " in messages and "Traceback" not in messages
    assert ("did not stop" in messages) == bool(status)
    assert [json.loads(line) for line in (tmp_path / "out.jsonl").read_text().splitlines()]
    assert (tmp_path / "out.jpg").is_file() and len(list(tmp_path.glob("raw/depth/*"))) >= 9


def test_a_replay_is_the_same_twice_and_only_a_terminal_gets_a_status_line(command, tmp_path):
    write_toy(tmp_path / "toy.onnx")
    write_dataset(tmp_path / "data", {"test": ToyDataset([5] * 5)})
    line = ["toy.onnx", "--source", "data", "--jsonl", "-", "--mount", "0 0 1 0 0 0"]
    plain = command("rgbd-run", *line, cwd=tmp_path)
    last = json.loads(plain.stdout.splitlines()[-1])
    assert last["coordinate_frame"] == "base_link" and last["detections"][0]["track_id"] == 1
    assert last["detections"][0]["position"] == [1, 0.16, 1.16]
    screen, terminal = pty.openpty()
    shown = subprocess.run(
        [Path(sys.executable).with_name("rgbd-run"), *line],
        cwd=tmp_path,
        env={**os.environ, "TERM": "xterm"},
        stdout=subprocess.PIPE,
        stderr=terminal,
        text=True,
    )
    os.close(terminal)
    text = b""
    with os.fdopen(screen, "rb", buffering=0) as stream, suppress(OSError):
        while chunk := stream.read(4096):
            text += chunk
    assert shown.stdout == plain.stdout
    assert b"0 dropped" in text and b"Frames: 5." in text
    assert "0 dropped" not in plain.stderr and "Frames: 5." in plain.stderr
