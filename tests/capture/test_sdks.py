import os
import subprocess
import sys
from pathlib import Path

import pytest


def test_the_tests_marked_sdk_pass_in_a_process_of_their_own():
    line = [
        sys.executable,
        "-m",
        "pytest",
        "-qrs",
        "-m",
        "sdk",
        "-p",
        "no:cacheprovider",
        Path(__file__).parent,
    ]
    result = subprocess.run(line, capture_output=True, text=True, timeout=300)
    assert result.returncode == 0, result.stdout + result.stderr
    # CI installs every SDK, so a skip there hides a driver. Only the real recordings may be absent.
    skips = [line for line in result.stdout.splitlines() if line.startswith("SKIPPED")]
    if skips := [line for line in skips if "no real data" not in line]:
        (pytest.fail if os.environ.get("CI") else pytest.skip)("\n".join(skips))
