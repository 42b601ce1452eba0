"""How many threads a network gets."""

from rgbd_edge.core.system import usable_cores

_MAX_THREADS = 4  # a small network's layers are too short to share among more, and a robot has other work


def default_threads() -> int:
    """ONNX Runtime alone would count all of the machine's cores."""
    return min(usable_cores(), _MAX_THREADS)
