import subprocess
import sys
from pathlib import Path


def test_the_tests_marked_sdk_pass_in_a_process_of_their_own():
    line = [
        sys.executable,
        "-m",
        "pytest",
        "-q",
        "-m",
        "sdk",
        "-p",
        "no:cacheprovider",
        Path(__file__).parent,
    ]
    result = subprocess.run(line, capture_output=True, text=True, timeout=300)
    assert result.returncode == 0, result.stdout + result.stderr
