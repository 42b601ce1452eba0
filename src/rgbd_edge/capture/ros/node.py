"""A ROS 2 node that leaves the rest of the program's ROS state, signals and arguments alone."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from rgbd_edge.core.errors import BackendError
from rgbd_edge.core.system import import_sdk


def ros_module(name: str) -> Any:
    package = name.partition(".")[0].replace("_", "-")
    return import_sdk(
        name,
        "ROS 2",
        f"Install ros-$ROS_DISTRO-{package}, source ROS's setup.bash, and use ROS's Python version.",
    )


def message_class(name: str) -> Any:
    """For a name such as "sensor_msgs/msg/Image"."""
    package, _, kind = name.split("/")
    return getattr(ros_module(f"{package}.msg"), kind)


@contextmanager
def own_node(name: str) -> Iterator[Any]:
    rclpy = ros_module("rclpy")
    context = rclpy.Context()
    try:
        try:
            context.init(args=[])  # rclpy.init would parse sys.argv, and it is what installs signal handlers
            node = rclpy.create_node(name, context=context, start_parameter_services=False)
        except RuntimeError as error:
            raise BackendError(
                f"ROS 2 did not start ({error}). Check that ros2 topic list works in this shell."
            ) from error
        try:
            yield node
        finally:
            node.destroy_node()
    finally:
        context.try_shutdown()
