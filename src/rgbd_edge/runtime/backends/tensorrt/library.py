"""Finding a TensorRT, whether it can take a model, and hearing what it has to say."""

import logging
import re
from collections import deque
from functools import cache
from importlib import import_module
from pathlib import Path
from types import ModuleType
from typing import Any

from rgbd_edge.core.errors import BackendError, brief
from rgbd_edge.core.model_files import is_checkpoint
from rgbd_edge.core.onnx_file import parse_onnx, spec_of
from rgbd_edge.core.spec import ModelSpec

MODULES = ("tensorrt", "tensorrt_rtx")  # in order of preference
OLDEST_VERSION = (10, 3)
# TensorRT's messages quote its own C++: the failed assertion, and the lines that it passed through.
_SOURCE_CODE = re.compile(r"Assertion failed: .*?(: |&& )| In \w+ at \S+:\d+")
# TensorRT-RTX says this of each INT8 layer's activations and weights. It is harmless, and has no remedy.
_ROUTINE = re.compile(r"Converting conv \w+ scales to fp32")
_log = logging.getLogger(__name__)


def import_tensorrt() -> ModuleType:
    """TensorRT 10.3 or later, or else TensorRT-RTX."""
    for name in MODULES:
        try:
            trt = import_module(name)
        except (ImportError, OSError) as error:
            if isinstance(error, ModuleNotFoundError) and error.name == name:
                continue
            raise BackendError(
                f"{name} is installed but does not load ({error}). Install it again; on a Jetson, with: "
                "sudo apt install nvidia-jetpack"
            ) from error
        if not is_rtx(trt) and tuple(map(int, trt.__version__.split(".")[:2])) < OLDEST_VERSION:
            raise BackendError(
                f"TensorRT {trt.__version__} is too old: rgbd-edge needs 10.3 or later. On a Jetson Orin, "
                "flash JetPack 6.1 or later. Otherwise upgrade TensorRT, or use `backend` onnxruntime."
            )
        return trt
    raise BackendError(
        "This Python has no TensorRT. On a Jetson, use JetPack's copy by making the environment with "
        "`python3 -m venv --system-site-packages`. On a PC, run: pip install tensorrt"
    )


def is_rtx(trt: ModuleType) -> bool:
    return trt.__name__ == "tensorrt_rtx"


def has_weak_typing(trt: ModuleType) -> bool:
    return not is_rtx(trt) and trt.__version__.startswith("10.")


def version_of(trt: ModuleType) -> str:
    """As in "TensorRT 10.3.0". The two products number their versions apart."""
    return f"{'TensorRT-RTX' if is_rtx(trt) else 'TensorRT'} {trt.__version__}"


@cache
def logger_of(trt: ModuleType) -> Any:
    """The process's one logger: TensorRT keeps the first that it is given. `errors` holds the latest."""

    class Logger(trt.ILogger):  # type: ignore[name-defined]
        def __init__(self) -> None:
            trt.ILogger.__init__(self)
            self.errors: deque[str] = deque(maxlen=3)
            self._told: deque[str] = deque(maxlen=100)

        def log(self, severity: Any, message: str) -> None:
            # Errors reach the user inside exceptions, so the log need not repeat them.
            if severity in (trt.ILogger.Severity.INTERNAL_ERROR, trt.ILogger.Severity.ERROR):
                self.errors.append(message)
            level = logging.DEBUG
            is_news = message not in self._told and not _ROUTINE.search(message)
            if severity == trt.ILogger.Severity.WARNING and is_news:
                level = logging.WARNING
                self._told.append(message)
            _log.log(level, "TensorRT: %s", message)

    return Logger()


def last_errors(trt: ModuleType) -> str:
    """TensorRT's own reason for the call that just failed, which itself returns only None or False."""
    return one_line(" ".join(dict.fromkeys(logger_of(trt).errors)))


def one_line(text: str) -> str:
    return brief(_SOURCE_CODE.sub("", " ".join(text.split())).strip('". ') or "it gave no reason")


def is_out_of_memory(reason: object) -> bool:
    return bool(
        re.search(r"out.?of.?memory|insufficient memory|not be allocated", str(reason), re.IGNORECASE)
    )


def read_model(path: Path) -> tuple[bytes, ModelSpec]:
    """Read once, so that the bytes that are hashed, built and checked are the same."""
    if is_checkpoint(path):
        raise BackendError(
            f"{path} is a checkpoint. Export it for the tensorrt target, or use `backend` torch-cuda."
        )
    onnx_bytes = path.read_bytes()
    spec = spec_of(parse_onnx(onnx_bytes, path), path)
    if spec.precision == "int8" and spec.target != "tensorrt":
        raise BackendError(
            f"{path} holds INT8 laid out for CPUs, which TensorRT cannot build. Export its checkpoint or "
            "FP32 file again for the tensorrt target."
        )
    return onnx_bytes, spec
