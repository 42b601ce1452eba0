"""The install of docs/jetson.md, resolved as for a board. The commands are read from that page."""

import json
import re
import shlex
import subprocess
import sys
from pathlib import Path

import pytest

CHECKOUT = Path(__file__).parents[1]


@pytest.mark.install
@pytest.mark.parametrize(("jetpack", "python", "glibc", "cuda"), [(6, "3.10", 35, 12), (7, "3.12", 39, 13)])
def test_the_documented_install_resolves_to_wheels(jetpack, python, glibc, cuda, tmp_path):
    install, uninstall = re.search(
        rf"^pip install (-c \S+jetpack{jetpack}.*)\npip uninstall -y (.*)$",
        (CHECKOUT / "docs/jetson.md").read_text(),
        re.MULTILINE,
    ).groups()
    tags = ["manylinux2014", *(f"manylinux_2_{minor}" for minor in range(17, glibc + 1))]
    line = [
        *(sys.executable, "-m", "pip", "install", "--dry-run", "--quiet", "--ignore-installed"),
        *("--report", "-", "--target", tmp_path, "--only-binary", ":all:", "--python-version", python),
        *(f"--platform={tag}_aarch64" for tag in tags),
        *shlex.split(install),
    ]
    done = subprocess.run(line, cwd=CHECKOUT, capture_output=True, text=True, timeout=600)
    assert done.returncode == 0, done.stderr
    resolved = {
        row["metadata"]["name"].lower().replace("_", "-"): row["metadata"]["version"]
        for row in json.loads(done.stdout)["install"]
    }
    left = resolved.keys() - set(uninstall.split())
    assert {"rgbd-edge", "onnx"} <= left
    assert not [name for name in left if re.match("torch|opencv|tensorrt|nvidia", name)]
    assert [name for name in left if name.startswith("onnxruntime")] == ["onnxruntime"]
    assert resolved["numpy"] == "1.26.4"  # JetPack 7's own, which pip then keeps
    assert resolved["cuda-bindings"].startswith(f"{cuda}.")
