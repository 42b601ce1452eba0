"""The real ONNX Runtime and PyTorch, with the CPU standing in for their GPU."""

from contextlib import contextmanager

import onnxruntime as ort
import pytest

from rgbd_edge.runtime.backends import onnx_cuda, pytorch


@contextmanager
def fake_onnx_cuda():
    """As on a GPU, a "cuda" value is a copy, and binding a host input would copy it only once."""
    session, from_numpy = ort.InferenceSession, ort.OrtValue.ortvalue_from_numpy

    def open_session(model, options, providers, **others):
        if providers == ["CPUExecutionProvider"]:
            return session(model, options, providers, **others)
        assert providers == [(onnx_cuda.PROVIDER, {"use_tf32": "0"})]
        assert options.get_session_config_entry("session.disable_cpu_ep_fallback") == "1"
        plain = ort.SessionOptions()
        plain.log_severity_level, plain.intra_op_num_threads = options.log_severity_level, 1
        opened = session(model, plain, ["CPUExecutionProvider"], **others)
        binding = opened.io_binding()
        binding.bind_input = binding.bind_cpu_input = lambda *_: pytest.fail("a host input was bound")
        opened.io_binding = lambda: binding
        return opened

    def on_gpu(array, device_type, device_id):
        assert (device_type, device_id) == ("cuda", 0)
        return from_numpy(array.copy())

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(ort, "get_available_providers", lambda: [onnx_cuda.PROVIDER])
        patch.setattr(ort, "preload_dlls", lambda: None, raising=False)
        patch.setattr(ort, "InferenceSession", open_session)
        patch.setattr(ort.OrtValue, "ortvalue_from_numpy", on_gpu)
        yield


@contextmanager
def fake_torch_cuda():
    torch = pytest.importorskip("torch")
    import rgbd_edge.models.checkpoint  # noqa: F401  (its libraries look for a GPU as they load)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(torch.cuda, "is_available", lambda: True)
        patch.setattr(pytorch, "DEVICE", "cpu")
        yield
