"""ONNX files as TensorRT engines, built and checked on the machine that runs them."""

from pathlib import Path

from rgbd_edge.core.backend import Backend


def load(path: Path, threads: int | None) -> Backend:
    """`threads` serves the check of a new engine, whose reference runs on the CPU."""
    from rgbd_edge.runtime.backends.tensorrt.engines import Engines

    return Engines(path, threads).open()
