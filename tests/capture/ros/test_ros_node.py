"""What needs no rclpy. The rest is in tests/ros2."""

import os
import sys

import pytest
from fake_board import write_files

from rgbd_edge import open_source
from rgbd_edge.capture.ros import node
from rgbd_edge.core.errors import BackendError


def test_no_ros(monkeypatch):
    monkeypatch.setitem(sys.modules, "rclpy", None)
    with pytest.raises(BackendError, match=r"setup\.bash"):
        open_source("ros2")


def test_ros_arguments_run_to_two_dashes_or_to_the_end(monkeypatch):
    monkeypatch.setattr(node, "_arguments", [])
    line = "a.onnx --ros-args -r a:=b -- --view --ros-args -r __ns:=/c"
    assert node.take_ros_arguments(line.split()) == ["a.onnx", "--view"]
    assert " ".join(node._arguments) == "--ros-args -r a:=b -- --ros-args -r __ns:=/c"


@pytest.mark.parametrize(
    ("limit_bytes", "settings", "wanted"),
    [
        (4194304, {"ROS_LOCALHOST_ONLY": "0", "ROS_AUTOMATIC_DISCOVERY_RANGE": "SUBNET"}, True),
        (212992, {}, False),
        (4194304, {"ROS_LOCALHOST_ONLY": "1"}, False),
        (4194304, {"ROS_AUTOMATIC_DISCOVERY_RANGE": "LOCALHOST"}, False),
        (4194304, {"FASTRTPS_DEFAULT_PROFILES_FILE": "mine.xml"}, False),
    ],
)
def test_the_large_socket_never_overrides_the_user(tmp_path, monkeypatch, limit_bytes, settings, wanted):
    write_files(tmp_path, {"proc/sys/net/core/rmem_max": str(limit_bytes)})
    with monkeypatch.context() as patch:
        patch.setattr(os, "environ", settings)
        assert node.wants_large_socket(tmp_path) == wanted
