"""ONNX models that carry their `ModelSpec`."""

import re
from contextlib import suppress
from pathlib import Path
from typing import Any

import onnx
from google.protobuf.message import DecodeError
from onnx import numpy_helper

from rgbd_edge.core.errors import ModelError
from rgbd_edge.core.spec import ModelSpec

OPSET = 19  # the first with Q/DQ over FP16, and one that TensorRT 10.3 reads
IR_VERSION = 9  # that of this opset; newer files are refused by the ONNX Runtime builds on boards
_QUANTIZED = re.compile("[Qq]uantize|^QLinear|^QGemm|^QAttention|Integer|NBits|Bnb4")
_HALF, _FLOAT = onnx.TensorProto.FLOAT16, onnx.TensorProto.FLOAT


def read_onnx(path: Path) -> onnx.ModelProto:
    return parse_onnx(path.read_bytes(), path)


def parse_onnx(data: bytes, path: Path) -> onnx.ModelProto:
    if data:  # protobuf reads nothing as an empty model
        with suppress(DecodeError):
            # Weights kept in other files are not followed: a model is one file.
            return onnx.load_model_from_string(data)
    raise ModelError(f"{path} is truncated or is not an ONNX file. Copy or export it again.")


def spec_of(model: onnx.ModelProto, path: Path = Path("the graph")) -> ModelSpec:
    return ModelSpec.from_metadata({entry.key: entry.value for entry in model.metadata_props}, path)


def is_quantized(model: onnx.ModelProto) -> bool:
    """In any of ONNX's forms: Q/DQ pairs, integer operators, or dynamic or weight-only quantization."""
    return any(_QUANTIZED.search(node.op_type) for node in model.graph.node)


def replace_metadata(model: onnx.ModelProto, spec: ModelSpec) -> onnx.ModelProto:
    """Make `spec` the model's only metadata. Exporters leave source paths in all the rest."""
    graph = model.graph
    tensors = [*graph.input, *graph.output, *graph.value_info]
    parts: list[Any] = [model, graph, *graph.node, *tensors, *graph.initializer]
    for part in parts:
        part.ClearField("metadata_props")
        part.ClearField("doc_string")
    onnx.helper.set_model_props(model, spec.to_metadata())
    model.producer_name, model.producer_version, model.ir_version = "rgbd-edge", "", IR_VERSION
    return model


def cast_to_fp32(model: onnx.ModelProto) -> bool:
    """Make all that is FP16 FP32, in place. Returns whether there was any."""
    graph, attributes = model.graph, [one for node in model.graph.node for one in node.attribute]
    constants = [
        one for one in (*graph.initializer, *(one.t for one in attributes)) if one.data_type == _HALF
    ]
    casts = [one for one in attributes if one.name == "to" and one.i == _HALF]
    ports = [one.type.tensor_type for one in (*graph.input, *graph.output)]
    del graph.value_info[:]
    for tensor in constants:
        tensor.CopyFrom(numpy_helper.from_array(numpy_helper.to_array(tensor).astype("f4"), tensor.name))
    for cast in casts:
        cast.i = _FLOAT
    for port in ports:
        port.elem_type = _FLOAT if port.elem_type == _HALF else port.elem_type
    return bool(constants or casts)
