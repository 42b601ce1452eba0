"""ONNX files on ONNX Runtime's CPU provider."""

from collections.abc import Callable
from pathlib import Path

import numpy as np
import onnxruntime as ort
from onnxruntime.capi import onnxruntime_pybind11_state as native

from rgbd_edge.core.backend import Tensors, blank_inputs, require_outputs
from rgbd_edge.core.errors import ModelError
from rgbd_edge.core.spec import ModelSpec
from rgbd_edge.runtime.backends.threads import default_threads

# ONNX Runtime's errors share no base class.
ERRORS = (
    native.EPFail,
    native.Fail,
    native.InvalidArgument,
    native.InvalidGraph,
    native.NotImplemented,
    native.RuntimeException,
    RuntimeError,
)
_FATAL_ONLY = 4  # errors reach the caller as exceptions, so the log would repeat them
_PROVIDER = "CPUExecutionProvider"
_REMEDY = "Export it again with rgbd-export."


class OnnxRuntimeBackend:
    """Binds its buffers once, so that a frame allocates and copies nothing."""

    name = "onnxruntime"
    inputs: Tensors

    def __init__(self, model: Path | bytes, threads: int | None = None) -> None:
        path = model if isinstance(model, Path) else Path("the exported graph")
        self._session = self._open(model, path, _session_options(threads or default_threads()))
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

    def _open(self, model: Path | bytes, path: Path, options: ort.SessionOptions) -> ort.InferenceSession:
        session = open_session(model, path, options, _PROVIDER)
        spec = ModelSpec.from_metadata(session.get_modelmeta().custom_metadata_map, path)
        if (spec.precision, spec.target) != ("int8", "tensorrt"):
            return session
        from rgbd_edge.core.onnx_file import cast_to_fp32, parse_onnx

        # Version 1.23 truncates where it quantizes FP16, and a CPU computes in FP32 anyway.
        if not cast_to_fp32(
            graph := parse_onnx(model.read_bytes() if isinstance(model, Path) else model, path)
        ):
            return session
        # Without VNNI, integer kernels overflow on this target's 8-bit weights.
        options.add_session_config_entry("session.disable_quant_qdq", "1")
        return open_session(graph.SerializeToString(), path, options, _PROVIDER)

    def _bind_inputs(self) -> None:
        _bind_in_place(self._binding.bind_input, self.inputs)

    def _first_run(self, path: Path) -> dict[str, np.ndarray]:
        """Check the contract on a blank frame, which also gives the outputs' shapes."""
        names = [output.name for output in self._session.get_outputs()]
        try:
            outputs = dict(zip(names, self._session.run(names, self.inputs), strict=True))
        except (*ERRORS, ValueError) as error:
            cause = " ".join(str(error).split())
            raise ModelError(
                f"{path} does not take the inputs that it describes ({cause}). {_REMEDY}"
            ) from error
        require_outputs(outputs, path)
        return {name: output.copy() for name, output in outputs.items()}


def load(path: Path, threads: int | None) -> OnnxRuntimeBackend:
    return OnnxRuntimeBackend(path, threads)


def _bind_in_place(bind: Callable[..., None], tensors: Tensors) -> None:
    for name, tensor in tensors.items():
        bind(name, "cpu", 0, tensor.dtype.type, tensor.shape, tensor.ctypes.data)


def _session_options(threads: int) -> ort.SessionOptions:
    options = ort.SessionOptions()
    options.intra_op_num_threads = threads
    options.log_severity_level = _FATAL_ONLY
    # Workers spin between layers but sleep between frames, which leaves the cores to the rest of the robot.
    options.add_session_config_entry("session.force_spinning_stop", "1")
    # A long spin doubles the latency once other programs want the cores. Older versions ignore this key.
    options.add_session_config_entry("session.intra_op.spin_duration_us", "50")
    return options


def open_session(
    model: Path | bytes, path: Path, options: ort.SessionOptions, provider: str | tuple[str, dict[str, str]]
) -> ort.InferenceSession:
    try:
        # This rewrite quantizes what an export left in float, and with FP16 scales it ruins the biases.
        unwanted = ["WeightBiasQuantization"]
        return ort.InferenceSession(
            model, options, [provider], enable_fallback=False, disabled_optimizers=unwanted
        )
    except (native.InvalidProtobuf, native.NoModel) as error:
        raise ModelError(f"{path} is truncated or is not an ONNX file. Copy or export it again.") from error
    except ERRORS as error:
        if isinstance(model, Path) and not model.stat().st_size:
            raise ModelError(f"{path} is empty. Copy or export it again.") from error
        cause = " ".join(str(error).rpartition("failed:")[2].split())[-300:]
        raise ModelError(
            f"ONNX Runtime {ort.__version__} cannot load {path} ({cause}). "
            "Upgrade onnxruntime, or export the model again with rgbd-export."
        ) from error
