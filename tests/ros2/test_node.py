"""rgbd-run as a node among others."""

import queue
import signal
import time
from subprocess import PIPE

import numpy as np
import pytest
from diagnostic_msgs.msg import DiagnosticArray, DiagnosticStatus
from geometry_msgs.msg import PoseArray
from ros_driver import START_S

from rgbd_edge import Detections, Frame, InputError, Result
from rgbd_edge.capture.ros.node import shared_node
from rgbd_edge.runtime.outputs.ros2 import detections_topic

PATIENCE_S = 60
# rgbd-run, with the time that a busy machine needs to discover the driver.
PATIENT_RUN = f"""
from rgbd_edge.capture.ros import live
from rgbd_edge.cli.run import main
live.STALL_S = {PATIENCE_S}
main()
"""


@pytest.fixture
def listen():
    with shared_node() as node:

        def listen(kind, topic):
            heard = queue.SimpleQueue()
            node.create_subscription(kind, topic, lambda message: heard.put(message), 100)
            return heard

        listen.node = node
        yield listen


def test_a_launched_node_publishes_reconnects_and_stops_while_its_driver_is_away(start, new_driver, listen):
    heard = listen(PoseArray, "/robot/found")
    first = new_driver().add_camera("/robot/cam").add_camera("/other/cam").start()
    # The end of the line is what launch_ros adds.
    line = "--source ros2 --ros2-topic detections --threads 1 --ros-args -r detections:=found"
    line += " --ros-args -r __node:=eye -r __ns:=/robot"
    run = start("-c", PATIENT_RUN, *line.split(), stderr=PIPE)

    def said(text):
        return any(text in line for line in run.stderr)

    assert said("color from /robot/cam/color/image_raw")
    header = heard.get(timeout=PATIENCE_S).header
    assert header.frame_id == "color" and START_S <= header.stamp.sec < START_S + 1000
    assert listen.node.get_node_names_and_namespaces().count(("eye", "/robot")) == 1

    first.close()
    assert said("Trying again")
    second = new_driver().add_camera("/robot/cam")
    second.number = 30 * 1000
    second.start()
    while heard.get(timeout=PATIENCE_S).header.stamp.sec < START_S + 1000:
        pass

    second.close()
    assert said("Trying again")
    time.sleep(1)  # it now waits for the driver's topics
    run.send_signal(signal.SIGINT)
    log = run.stderr.read()
    assert run.wait(PATIENCE_S) == 0 and "Times reopened: 1" in log, log


def test_each_camera_has_its_topic_and_zones_go_on_while_one_is_silent(listen):
    front, rear = listen(PoseArray, "/found/front"), listen(PoseArray, "/found/camera_2")
    zones = listen(DiagnosticArray, "/found/zones")
    frame, states = Frame(depth=np.ones((2, 2))), {"a": "clear", "b": "occupied", "c": "unknown"}
    with detections_topic("found", {"front": "front", "2": "2"}) as publish:
        end_s = time.monotonic() + PATIENCE_S
        while (front.empty() or zones.empty()) and time.monotonic() < end_s:
            publish(Result(0, frame, Detections.empty(), source="2", zones=states, silent=True))
            publish(Result(1, frame, Detections.empty(), source="front", zones=states))
            time.sleep(0.05)
        assert listen.node.count_publishers("/found/camera_2") == 1
    assert front.get_nowait().poses == [] and rear.empty()
    assert [(one.name, one.message, one.level) for one in zones.get_nowait().status] == [
        ("a", "clear", DiagnosticStatus.OK),
        ("b", "occupied", DiagnosticStatus.ERROR),
        ("c", "unknown", DiagnosticStatus.STALE),
    ]


def test_a_bad_topic_name_is_refused_at_the_start():
    with pytest.raises(InputError, match="not a ROS topic name"), detections_topic("my-topic"):
        pytest.fail("opened")
