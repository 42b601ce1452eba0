"""Tests on the real rclpy. `make test-ros2` runs them, in a network of their own."""

import os
import subprocess
import sys
import threading
from importlib.util import find_spec
from pathlib import Path

import psutil
import pytest

collect_ignore_glob = [] if find_spec("rclpy") else ["test_*.py"]
STAND_INS = Path(__file__).with_name("stand_ins")


@pytest.fixture(autouse=True)
def own_network(monkeypatch, tmp_path):
    if any(link.isup for name, link in psutil.net_if_stats().items() if name != "lo"):
        # With rclpy of a ROS installation on the path, a plain pytest must not publish to the user's robots.
        pytest.skip("needs a network of its own: make test-ros2")
    monkeypatch.setenv("ROS_LOG_DIR", str(tmp_path))
    monkeypatch.setenv("PYTHONPATH", str(STAND_INS), prepend=os.pathsep)
    monkeypatch.syspath_prepend(STAND_INS)
    # A busy machine is slow to discover, which must not read as a missing driver.
    monkeypatch.setattr("rgbd_edge.capture.ros.live.STALL_S", 30)
    monkeypatch.setattr("rgbd_edge.capture.streams.STALL_S", 30)


@pytest.fixture
def new_driver():
    from ros_driver import Driver

    drivers = []
    yield lambda: drivers.append(Driver()) or drivers[-1]
    for one in drivers:
        one.close()


@pytest.fixture
def driver(new_driver):
    return new_driver()


@pytest.fixture
def start():
    """Start a Python program, which is killed at the end, or after two minutes so that no test hangs."""
    children = []
    watchdog = threading.Timer(120, lambda: [child.kill() for child in children])
    watchdog.start()

    def start(*arguments, env=None, **options):
        line = [sys.executable, *map(str, arguments)]
        children.append(subprocess.Popen(line, env=os.environ | (env or {}), text=True, **options))
        return children[-1]

    yield start
    watchdog.cancel()
    for child in children:
        child.kill()
        if child.stderr and not child.stderr.closed:
            print(child.stderr.read(), end="")
        child.wait()
