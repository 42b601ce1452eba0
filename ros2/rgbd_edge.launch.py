"""Runs rgbd-run as a ROS 2 node: ros2 launch ros2/rgbd_edge.launch.py namespace:=robot1"""

import shlex

from launch import LaunchDescription
from launch.actions import DeclareLaunchArgument, OpaqueFunction
from launch_ros.actions import Node

ARGUMENTS = {
    "namespace": ("", "Where the camera's topics are looked for, and the detections are published."),
    "model": ("starter", "An .onnx or .safetensors file."),
    "source": ("ros2", "The camera, as rgbd-run takes it."),
    "topic": ("detections", "The topic of the detections."),
    "options": ("", "More options for rgbd-run, as typed in a shell."),
    "executable": ("rgbd-run", "Its full path, if its environment is not on PATH."),
}


def detector(context):
    given = context.launch_configurations
    arguments = [given["model"], "--source", given["source"], "--ros2-topic", given["topic"]]
    node = Node(
        executable=given["executable"],
        name="rgbd_edge",
        namespace=given["namespace"] or None,
        arguments=[*arguments, *shlex.split(given["options"])],
        output="screen",
        respawn=True,  # the driver may come up later than this node
        respawn_delay=2.0,
    )
    return [node]


def generate_launch_description():
    declared = [
        DeclareLaunchArgument(name, default_value=default, description=text)
        for name, (default, text) in ARGUMENTS.items()
    ]
    return LaunchDescription([*declared, OpaqueFunction(function=detector)])
