"""ONNX files on OpenVINO's CPU device."""

import platform
import sys
from functools import cache
from importlib import import_module
from pathlib import Path
from typing import Any

from rgbd_edge.core.backend import Tensors, blank_inputs, require_outputs
from rgbd_edge.core.errors import ModelError, brief
from rgbd_edge.core.spec import METADATA_KEY, ModelSpec
from rgbd_edge.core.system import import_sdk
from rgbd_edge.runtime.board import default_threads

_CONVERTER = "openvino.tools.ovc"
_SETTINGS = {
    "PERFORMANCE_HINT": "LATENCY",
    # By default, floats run in BF16 on some x86 CPUs and in FP16 on Arm, depth in meters included.
    "INFERENCE_PRECISION_HINT": "f32",
    "DYNAMIC_QUANTIZATION_GROUP_SIZE": "0",
    "ENABLE_CPU_PINNING": "NO",  # the robot's other programs share these cores
}


class OpenVinoBackend:
    """Shares its buffers with OpenVINO, so that a frame allocates and copies nothing."""

    name = "openvino"
    inputs: Tensors

    def __init__(self, path: Path, threads: int | None = None) -> None:
        openvino = import_openvino()
        core = openvino.Core()
        try:
            graph = core.read_model(path.read_bytes())
        except RuntimeError as error:
            raise ModelError(
                f"{path} is truncated, or is not an ONNX file that OpenVINO {openvino.__version__} reads. "
                "Copy or export it again, or use `backend` onnxruntime."
            ) from error
        key = ["framework", METADATA_KEY]
        described = {METADATA_KEY: graph.get_rt_info(key).astype(str)} if graph.has_rt_info(key) else None
        self.spec = ModelSpec.from_metadata(described, path)
        self.inputs = blank_inputs(self.spec)
        _fuse_activations(graph)
        try:
            settings = _SETTINGS | {"INFERENCE_NUM_THREADS": threads or default_threads()}
            # Integer kernels overflow on TensorRT's 8-bit weights without VNNI, and Arm's refuse our graphs.
            if self.spec.target != "cpu" or platform.machine() != "x86_64":
                settings["LP_TRANSFORMS_MODE"] = "NO"
            compiled = core.compile_model(graph, "CPU", settings)
            self._request = compiled.create_infer_request()
            for port in compiled.inputs:
                self._share(port, self.inputs[port.any_name])
            self._outputs = {port.any_name: array for port, array in self._request.infer().items()}
            for port in compiled.outputs:
                self._share(port, self._outputs[port.any_name])
        except (RuntimeError, KeyError) as error:
            raise ModelError(
                f"OpenVINO cannot run {path} ({brief(str(error)[-300:])}). "
                "Export it again, or use `backend` onnxruntime."
            ) from error
        require_outputs(self._outputs, path)

    def run(self) -> Tensors:
        self._request.infer(share_outputs=True)
        return self._outputs

    def close(self) -> None:
        self._request = None

    def _share(self, port: Any, array: Any) -> None:
        self._request.set_tensor(port, import_openvino().Tensor(array, shared_memory=True))


@cache
def import_openvino() -> Any:
    """Without its model converter, which reports home as soon as it is imported."""
    if "openvino" in sys.modules:
        return import_module("openvino")
    sys.modules[_CONVERTER] = None  # type: ignore[assignment]
    try:
        openvino = import_sdk("openvino", "The openvino back end", "Run: pip install openvino")
    finally:
        del sys.modules[_CONVERTER]
    # The rest of the user's program may still want it.
    openvino.convert_model = lambda *given, **named: import_module(_CONVERTER).convert_model(*given, **named)
    return openvino


def _fuse_activations(graph: Any) -> None:
    """ONNX Runtime needs 8 bits between a convolution and its activation. Here they keep the two apart."""
    for activation in graph.get_ops():
        if activation.get_type_name() in ("PRelu", "Sigmoid", "Swish", "HSwish"):
            dequantized = activation.input_value(0)
            source = dequantized.get_node()
            while source.get_type_name() in ("Multiply", "Subtract", "Convert") and _scales(source):
                source = source.input_value(0).get_node()
            if source.get_type_name() == "FakeQuantize":
                for reader in dequantized.get_target_inputs():  # SiLU has two
                    reader.replace_source_output(source.input_value(0))


def _scales(node: Any) -> bool:
    """Whether it is a part of a DequantizeLinear: all but its first input are single numbers."""
    return all(port.get_partial_shape().rank.get_length() == 0 for port in node.inputs()[1:])
