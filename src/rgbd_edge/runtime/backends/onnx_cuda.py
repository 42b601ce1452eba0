"""ONNX files on ONNX Runtime's CUDA provider, and never on its CPU provider."""

import sys
from contextlib import redirect_stdout
from pathlib import Path

import onnx
import onnxruntime as ort
from google.protobuf.message import DecodeError

from rgbd_edge.core.backend import Tensors
from rgbd_edge.core.errors import BackendError, ModelError, brief
from rgbd_edge.core.onnx_session import ERRORS, open_session
from rgbd_edge.runtime.backends.onnx_runtime import OnnxRuntimeBackend

PROVIDER = "CUDAExecutionProvider"
_PROVIDER_OPTIONS = {"use_tf32": "0"}  # TF32 is on by default, and keeps only 10 bits of an FP32 model's 23
_MODES_NEW_IN_19 = (b"wrap", b"half_pixel_symmetric")  # the checker does not look at values


class OnnxCudaBackend(OnnxRuntimeBackend):
    """Inputs are bound once on the GPU, and outputs once on the host."""

    name = "onnxruntime-cuda"
    _on_gpu: dict[str, ort.OrtValue]

    def run(self) -> Tensors:
        try:
            for name, value in self._on_gpu.items():
                value.update_inplace(self.inputs[name])
            return super().run()
        except ERRORS as error:
            raise BackendError(f"The GPU failed on a frame ({brief(error)}). Restart the program.") from error

    def close(self) -> None:
        super().close()
        self._on_gpu = {}

    def _open(self, model: Path | bytes, path: Path, threads: int) -> ort.InferenceSession:
        if PROVIDER not in ort.get_available_providers():
            raise BackendError(
                "This ONNX Runtime has no CUDA provider. Run: pip uninstall onnxruntime onnxruntime-gpu, "
                "then pip install onnxruntime-gpu (on JetPack 6, NVIDIA's build). Or use `backend` tensorrt."
            )
        if hasattr(ort, "preload_dlls"):  # from 1.21; finds the CUDA and cuDNN that pip installed
            with redirect_stdout(sys.stderr):
                ort.preload_dlls()
        # Otherwise a provider that fails to load, or lacks a layer, hands its work to the CPU.
        on_gpu_only = {"session.disable_cpu_ep_fallback": "1"}
        try:
            return open_session(
                at_opset_18(model),
                path,
                threads=threads,
                provider=(PROVIDER, _PROVIDER_OPTIONS),
                settings=on_gpu_only,
            )
        except ModelError as error:
            cause = str(error.__cause__)
            if "CPU EP" not in cause and "CUDA" not in cause:
                raise
            raise BackendError(
                f"ONNX Runtime {ort.__version__} cannot run all of {path} on the GPU "
                f"({brief(cause[-300:])}). Check the driver, and that CUDA and cuDNN are the versions that "
                "onnxruntime-gpu was built for. If they are, it lacks one of the layers: upgrade it, or use "
                "`backend` tensorrt."
            ) from error

    def _bind_inputs(self) -> None:
        # A host array would be copied once, as it is bound, and every frame would get the first one's result.
        self._on_gpu = {
            name: ort.OrtValue.ortvalue_from_numpy(tensor, "cuda", 0) for name, tensor in self.inputs.items()
        }
        for name, value in self._on_gpu.items():
            self._binding.bind_ortvalue_input(name, value)


def at_opset_18(source: Path | bytes) -> Path | bytes:
    """The same graph declared as opset 18, if it uses nothing new in 19. Otherwise `source`.

    The CUDA provider had no Resize or Pad for opset 19 until 2026, and boards keep older builds.
    """
    try:
        model = onnx.load_model_from_string(source.read_bytes() if isinstance(source, Path) else source)
    except (DecodeError, OSError):
        return source  # for ONNX Runtime to report
    opset = next((one for one in model.opset_import if not one.domain and one.version == 19), None)
    if opset is None or any(one.s in _MODES_NEW_IN_19 for node in model.graph.node for one in node.attribute):
        return source
    opset.version = 18
    for node in model.graph.node:
        for attribute in [one for one in node.attribute if one.name == "saturate"]:  # only for 8-bit floats
            node.attribute.remove(attribute)
    try:
        onnx.checker.check_model(model, full_check=True)
    except (onnx.checker.ValidationError, onnx.shape_inference.InferenceError):
        return source
    return model.SerializeToString()
