"""ONNX files on ONNX Runtime's CPU provider."""

from collections.abc import Callable
from pathlib import Path

import numpy as np
import onnxruntime as ort

from rgbd_edge.core.backend import Tensors, blank_inputs, require_outputs
from rgbd_edge.core.errors import ModelError, brief
from rgbd_edge.core.onnx_session import ERRORS, open_session
from rgbd_edge.core.spec import ModelSpec
from rgbd_edge.runtime.board import default_threads


class OnnxRuntimeBackend:
    """Binds its buffers once, so that a frame allocates and copies nothing."""

    name = "onnxruntime"
    inputs: Tensors

    def __init__(self, model: Path | bytes, threads: int | None = None) -> None:
        path = model if isinstance(model, Path) else Path("the exported graph")
        self._session = self._open(model, path, threads or default_threads())
        self.spec = ModelSpec.from_metadata(self._session.get_modelmeta().custom_metadata_map, path)
        self.inputs = blank_inputs(self.spec)
        self._outputs = self._first_run(path)
        self._binding = self._session.io_binding()
        self._bind_inputs()
        _bind_in_place(self._binding.bind_output, self._outputs)

    def run(self) -> Tensors:
        self._session.run_with_iobinding(self._binding)
        return self._outputs

    def close(self) -> None:
        self._binding = self._session = None

    def _open(self, model: Path | bytes, path: Path, threads: int) -> ort.InferenceSession:
        session = open_session(model, path, threads=threads)
        spec = ModelSpec.from_metadata(session.get_modelmeta().custom_metadata_map, path)
        if (spec.precision, spec.target) != ("int8", "tensorrt"):
            return session
        from rgbd_edge.core.onnx_file import cast_to_fp32, parse_onnx

        # Version 1.23 truncates where it quantizes FP16, and a CPU computes in FP32 anyway.
        graph = parse_onnx(model.read_bytes() if isinstance(model, Path) else model, path)
        if not cast_to_fp32(graph):
            return session
        # Without VNNI, integer kernels overflow on this target's 8-bit weights.
        in_float = {"session.disable_quant_qdq": "1"}
        return open_session(graph.SerializeToString(), path, threads=threads, settings=in_float)

    def _bind_inputs(self) -> None:
        _bind_in_place(self._binding.bind_input, self.inputs)

    def _first_run(self, path: Path) -> dict[str, np.ndarray]:
        """Check the contract on a blank frame, which also gives the outputs' shapes."""
        names = [output.name for output in self._session.get_outputs()]
        try:
            outputs = dict(zip(names, self._session.run(names, self.inputs), strict=True))
        except (*ERRORS, ValueError) as error:
            raise ModelError(
                f"{path} does not take the inputs that it describes ({brief(error)}). "
                "Export it again with rgbd-export."
            ) from error
        require_outputs(outputs, path)
        return {name: output.copy() for name, output in outputs.items()}


def _bind_in_place(bind: Callable[..., None], tensors: Tensors) -> None:
    for name, tensor in tensors.items():
        bind(name, "cpu", 0, tensor.dtype.type, tensor.shape, tensor.ctypes.data)
