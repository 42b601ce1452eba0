"""Runs the commands of docs/tutorial.md, with simulated scenes for the camera and at a small size."""

import json
import re
import shlex
from pathlib import Path

from PIL import Image

PAGE = Path(__file__).parents[1] / "docs" / "tutorial.md"
SMALLER = {
    "--source realsense": "--source simulated:stills",
    r"--frames \d+ --record-every \d+": "--frames 24 --record-every 2",
    r"--frames \d{3,}": "--frames 3",
    r"--minutes \d+": "--steps 2 --batch-size 2",
}


def test_the_tutorial_runs(tmp_path, command):
    script = "".join(re.findall(r"```sh\n(.*?)```", PAGE.read_text(encoding="utf-8"), re.DOTALL))
    for pattern, smaller in SMALLER.items():
        script, count = re.subn(pattern, smaller, script)
        assert count, pattern
    for line in script.splitlines():
        done = command(*shlex.split(line), cwd=tmp_path)
        assert done.returncode == 0, f"{line}\n{done.stdout}{done.stderr}"
    with Image.open(tmp_path / "sheet.jpg") as sheet:
        assert sheet.format == "JPEG"
    frames = [json.loads(line) for line in (tmp_path / "found.jsonl").read_text().splitlines()]
    assert len(frames) == 3
    assert any(found["position"] for frame in frames for found in frame["detections"])
    assert "mine.onnx" in (tmp_path / "bench.html").read_text("utf-8")


def test_the_python_script_runs(tmp_path, command):
    (script,) = re.findall(r"```python\n(.*?)```", PAGE.read_text(encoding="utf-8"), re.DOTALL)
    assert len(script.splitlines()) < 20
    smaller = script.replace("simulated:200", "simulated:16").replace("steps=100", "steps=2, batch_size=2")
    done = command("python", "-c", smaller, cwd=tmp_path)
    assert done.returncode == 0, done.stderr
    ap, passed = re.search(r"AP (\S+) passed (\w+)", done.stdout).groups()
    assert float(ap) > 0.2
    assert passed == "True"
