"""The one ROS 2 node that all sources and outputs of a process share.

It has its own context, so it leaves the rest of the program's ROS state and signals alone. Only the standard
library is loaded here, since rgbd-run reads its ROS arguments before anything else.
"""

import atexit
import os
import threading
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Any

from rgbd_edge.core.errors import BackendError, InputError, brief
from rgbd_edge.core.system import ROOT, import_sdk, read_system_file

NODE_NAME = "rgbd_edge"
LARGE_MESSAGE_PROFILE = Path(__file__).with_name("large_messages.xml")
# Fast DDS 3 renamed it.
_IS_FAST_DDS_2 = os.environ.get("ROS_DISTRO") in ("humble", "iron", "jazzy")
PROFILE_VARIABLE = f"{'FASTRTPS' if _IS_FAST_DDS_2 else 'FASTDDS'}_DEFAULT_PROFILES_FILE"
_LEAST_SOCKET_BYTES = 4 * 2**20  # a smaller socket loses more images than shared memory does
_ROS_ARGS, _END = "--ros-args", "--"

_arguments: list[str] = []
_lock = threading.Lock()
_users: list[Any] = []  # the node, once for each user
_cleanup = ExitStack()
atexit.register(_cleanup.close)  # a thread that still waits in rclpy would abort Python's exit


def take_ros_arguments(command_line: Sequence[str]) -> list[str]:
    """Keep ROS's part of a command line, such as a namespace or remappings, for the node. Return the rest.

    Args:
        command_line: As `sys.argv`. Each part for ROS runs from "--ros-args" to "--" or to the end.
    """
    rest: list[str] = []
    _arguments.clear()
    for_ros = False
    for word in command_line:
        for_ros = for_ros or word == _ROS_ARGS
        (_arguments if for_ros else rest).append(word)
        for_ros = for_ros and word != _END
    return rest


def ros_module(name: str) -> Any:
    package = name.partition(".")[0].replace("_", "-")
    remedy = f"Install ros-$ROS_DISTRO-{package}, source ROS's setup.bash, and use ROS's Python version."
    return import_sdk(name, "ROS 2", remedy)


def message_class(name: str) -> Any:
    """For a name such as "sensor_msgs/msg/Image"."""
    package, _, kind = name.split("/")
    return getattr(ros_module(f"{package}.msg"), kind)


def resolve_topic(node: Any, name: str, remapped: bool = True) -> str:
    """The full name, in the node's namespace unless it starts with a slash."""
    try:
        ros_module("rclpy.validate_topic_name").validate_topic_name(name)
        return node.resolve_topic_name(name, only_expand=not remapped)
    except (ros_module("rclpy.exceptions").InvalidTopicNameException, RuntimeError) as error:
        raise InputError(
            f"{name!r} is not a ROS topic name. Use letters, digits, _ and /, as in /front/detections."
        ) from error


@contextmanager
def shared_node() -> Iterator[Any]:
    """The node lives while it has a user. A thread of its own runs its callbacks."""
    with _lock:
        _users.append(node := _users[0] if _users else _cleanup.enter_context(_running_node()))
    try:
        yield node
    finally:
        with _lock:
            _users.pop()
            if not _users:
                _cleanup.close()


def wants_large_socket(root: Path = ROOT) -> bool:
    """Whether to receive through a large socket. By default, Fast DDS loses most images on a busy machine.

    Any DDS setting of the user's wins, above all one that keeps the traffic off the network.
    """
    limit_bytes = int(read_system_file(root / "proc/sys/net/core/rmem_max") or 0)
    configured = (
        any(name.startswith(("FASTDDS_", "FASTRTPS_", "ROS_DISCOVERY_SERVER")) for name in os.environ)
        or any(Path().glob("DEFAULT_FAST*_PROFILES.xml"))
        or os.environ.get("ROS_LOCALHOST_ONLY", "0") != "0"
        or os.environ.get("ROS_AUTOMATIC_DISCOVERY_RANGE", "SUBNET") != "SUBNET"
    )
    return limit_bytes >= _LEAST_SOCKET_BYTES and not configured


@contextmanager
def _large_socket() -> Iterator[None]:
    """Fast DDS takes a profile from the environment alone, and reads it once in a process."""
    with ExitStack() as stack:
        if wants_large_socket():
            os.environ[PROFILE_VARIABLE] = str(Path(__file__).with_name("large_socket.xml"))
            stack.callback(os.environ.pop, PROFILE_VARIABLE)
        yield


@contextmanager
def _running_node() -> Iterator[Any]:
    rclpy = ros_module("rclpy")
    context, stopped = rclpy.Context(), threading.Event()
    with ExitStack() as stack:
        stack.callback(context.try_shutdown)
        try:
            with _large_socket():
                context.init(args=_arguments)  # rclpy.init would install signal handlers
                node = rclpy.create_node(NODE_NAME, context=context)
        except RuntimeError as error:
            if "Args" in type(error).__name__:  # rclpy does not export these classes
                raise InputError(f"ROS 2 refuses its arguments ({brief(error)}). Correct them.") from error
            raise BackendError(
                f"ROS 2 did not start ({brief(error)}). Check that ros2 topic list works in this shell."
            ) from error
        stack.callback(node.destroy_node)
        executor = ros_module("rclpy.executors").SingleThreadedExecutor(context=context)
        stack.callback(executor.shutdown)
        executor.add_node(node)

        def spin() -> None:
            while not stopped.is_set():
                with suppress(ros_module("rclpy.exceptions").InvalidHandle):  # another thread unsubscribed
                    executor.spin_once(timeout_sec=0.1)

        spinner = threading.Thread(target=spin, name="rgbd-ros", daemon=True)
        spinner.start()
        try:
            yield node
        finally:
            stopped.set()
            spinner.join()
