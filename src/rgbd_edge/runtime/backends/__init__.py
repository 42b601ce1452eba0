"""What runs a model's graph. A new back end is one file and one row in `BACKENDS`."""

import logging
from dataclasses import dataclass
from pathlib import Path
from pkgutil import resolve_name

from rgbd_edge.core.backend import Backend
from rgbd_edge.core.errors import BackendError, require_number
from rgbd_edge.core.model_files import (
    STARTER_CHECKPOINT,
    STARTER_FP16,
    STARTER_INT8,
    is_checkpoint,
    model_path,
)
from rgbd_edge.runtime.backends import auto
from rgbd_edge.runtime.board import default_threads

AUTO = "auto"
MAX_THREADS = 256
_log = logging.getLogger(__name__)


@dataclass(frozen=True)
class _Row:
    opener: str  # in this package, called with the path and the threads; imported only when chosen
    reads_checkpoints: bool
    starter: Path


# `auto` takes TensorRT where it can. Otherwise it takes torch for a checkpoint, and the faster on the CPU.
BACKENDS = {
    "onnxruntime": _Row("onnx_runtime:OnnxRuntimeBackend", reads_checkpoints=False, starter=STARTER_INT8),
    "openvino": _Row("open_vino:OpenVinoBackend", reads_checkpoints=False, starter=STARTER_INT8),
    "torch": _Row("pytorch:load", reads_checkpoints=True, starter=STARTER_CHECKPOINT),
    "tensorrt": _Row("tensorrt.engines:load", reads_checkpoints=False, starter=STARTER_FP16),
    "onnxruntime-cuda": _Row("onnx_cuda:OnnxCudaBackend", reads_checkpoints=False, starter=STARTER_FP16),
    "torch-cuda": _Row("pytorch:load_on_gpu", reads_checkpoints=True, starter=STARTER_CHECKPOINT),
}


def resolve(model: str | Path, backend: str = AUTO, threads: int | None = None) -> tuple[Path, str]:
    """The file that `model` names, and the back end that will run it."""
    require_number("threads", threads, 1, MAX_THREADS, whole=True)
    if backend != AUTO and backend not in BACKENDS:
        raise BackendError(
            f"This rgbd-edge has no back end {backend!r}. Choose from: {', '.join([AUTO, *BACKENDS])}."
        )
    if backend == AUTO and auto.has_gpu() and auto.takes_tensorrt(model_path(model, STARTER_FP16)):
        backend = "tensorrt"
    path = model_path(model, STARTER_INT8 if backend == AUTO else BACKENDS[backend].starter)
    able = [name for name, row in BACKENDS.items() if row.reads_checkpoints == is_checkpoint(path)]
    if backend not in (AUTO, *able):
        export = ", or export it with rgbd-export" if is_checkpoint(path) else ""
        raise BackendError(f"The {backend} back end cannot run {path}. Use `backend` {able[0]}{export}.")
    if backend == AUTO:
        backend = able[0] if is_checkpoint(path) else auto.cpu_backend(path, threads or default_threads())
    return path, backend


def open_backend(path: str | Path, backend: str = AUTO, threads: int | None = None) -> Backend:
    """Load a model file, or "starter". `threads` defaults to the cores that this process may use."""
    file, name = resolve(path, backend, threads)
    opened = resolve_name(f"{__name__}.{BACKENDS[name].opener}")(file, threads)
    if backend == AUTO:
        _log.info("Running %s (%s) on %s.", file.name, opened.spec.precision, opened.name)
    return opened
