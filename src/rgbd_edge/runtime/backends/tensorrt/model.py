"""Reading a model file, and whether TensorRT can take it."""

from pathlib import Path

from rgbd_edge.core.errors import BackendError
from rgbd_edge.core.onnx_file import parse_onnx, spec_of
from rgbd_edge.core.spec import ModelSpec


def read_model(path: Path) -> tuple[bytes, ModelSpec]:
    """Read once, so that the bytes that are hashed, built and checked are the same."""
    onnx_bytes = path.read_bytes()
    spec = spec_of(parse_onnx(onnx_bytes, path), path)
    if spec.precision == "int8" and spec.target != "tensorrt":
        raise BackendError(
            f"{path} holds INT8 laid out for CPUs, which TensorRT cannot build. Export its checkpoint or "
            "FP32 file again with rgbd-export --target tensorrt."
        )
    return onnx_bytes, spec
