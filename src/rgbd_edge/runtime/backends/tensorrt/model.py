"""Reading a model file, and whether TensorRT can take it."""

from pathlib import Path

import onnx
from google.protobuf.message import DecodeError

from rgbd_edge.core.errors import BackendError, ModelError
from rgbd_edge.core.spec import ModelSpec


def read_model(path: Path) -> tuple[bytes, ModelSpec]:
    """Read once, so that the bytes that are hashed, built and checked are the same."""
    onnx_bytes = path.read_bytes()
    try:
        metadata = onnx.load_model_from_string(onnx_bytes).metadata_props
    except DecodeError:
        onnx_bytes = b""
    if not onnx_bytes:
        raise ModelError(f"{path} is truncated or is not an ONNX file. Copy or export it again.")
    spec = ModelSpec.from_metadata({entry.key: entry.value for entry in metadata}, path)
    if spec.precision == "int8" and spec.target != "tensorrt":
        raise BackendError(
            f"{path} holds INT8 laid out for CPUs, which TensorRT cannot build. Export its checkpoint or "
            "FP32 file again with rgbd-export --target tensorrt."
        )
    return onnx_bytes, spec
