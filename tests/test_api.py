"""The public names: each one imports without torch, and is in the API reference."""

import re
from pathlib import Path

import rgbd_edge

PAGE = Path(__file__).parents[1] / "docs" / "api.md"


def test_the_reference_lists_every_public_name():
    listed = re.findall(r"^::: .*\.(\w+)$", PAGE.read_text("utf-8"), re.MULTILINE)
    assert sorted(listed) == rgbd_edge.__all__


def test_no_public_name_loads_torch(command):
    done = command("python", "-c", "from rgbd_edge import *; import sys; print('torch' in sys.modules)")
    assert done.stdout == "False\n", done.stderr


def test_every_command_gives_the_version(command):
    for name in ("run", "train", "export", "bench", "calibrate"):
        assert command(f"rgbd-{name}", "--version").stdout == f"rgbd-edge {rgbd_edge.__version__}\n"
