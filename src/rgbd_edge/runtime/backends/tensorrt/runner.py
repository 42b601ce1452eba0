"""Running a TensorRT plan: buffers made once, a stream of its own, and a CUDA graph replayed per frame."""

import logging
import math
import mmap
import re
import threading
import weakref
from collections.abc import Mapping
from contextlib import ExitStack, suppress
from pathlib import Path
from types import ModuleType
from typing import Any

import numpy as np

from rgbd_edge.core.backend import Tensors, blank_inputs, require_outputs
from rgbd_edge.core.errors import BackendError
from rgbd_edge.core.spec import ModelSpec
from rgbd_edge.runtime.backends.tensorrt.builder import Timings
from rgbd_edge.runtime.backends.tensorrt.device import Device, Stream
from rgbd_edge.runtime.backends.tensorrt.library import (
    is_out_of_memory,
    is_rtx,
    last_errors,
    logger_of,
    version_of,
)

_DTYPES = {"FLOAT": "float32", "HALF": "float16", "INT32": "int32", "INT64": "int64", "UINT8": "uint8"}
_REBUILD = "Delete it from the engine cache to have it built again."
Layout = Mapping[str, tuple[tuple[int, ...], np.dtype]]
_ALIGNMENT_BYTES = 256  # what TensorRT asks of a tensor's address
_UNFIT = re.compile(r"Serialization|plan file|not compatible|incompatible")
_log = logging.getLogger(__name__)


class UnfitPlanError(BackendError):
    """TensorRT works here, but not with this plan. Only then can a new build help."""


class PlanRunner:
    """A plan whose inputs are like `blanks`. Any thread may run or close it.

    Attributes:
        replays_graph: Whether a frame is one CUDA graph launch, or is enqueued step by step.
    """

    inputs: Tensors

    def __init__(
        self, trt: ModuleType, plan: bytes, blanks: Tensors, device: Device, kernels: Timings | None = None
    ) -> None:
        self._trt, self._device = trt, device
        self._lock = threading.Lock()
        self._held = _Held()
        # Also for a runner that is dropped, or still open at exit, when CUDA is about to unload.
        self._release = weakref.finalize(self, self._held.release, device)
        try:
            with device.current():
                self._held.load(trt, plan, kernels or Timings())
                self._bind(trt, blanks)
                self._warm_up()
                if kernels and self._held.kernels is not None:
                    kernels.data = bytes(self._held.kernels.serialize() or b"")
        except BaseException:
            self._release()
            raise

    def run(self) -> Tensors:
        with self._lock:
            if not self._release.alive:
                raise BackendError("This engine is closed. Open the model again.")
            try:
                with self._device.current():
                    (self._replay or self._enqueue)()
                    self._stream.synchronize()
            except BackendError as error:
                raise BackendError(f"The GPU failed on a frame ({error}). Restart the program.") from error
            return self._out.tensors

    def close(self) -> None:
        with self._lock:
            self._release()

    def _bind(self, trt: ModuleType, blanks: Tensors) -> None:
        inputs, outputs = self._held.layouts(trt)
        if inputs != {name: (blank.shape, blank.dtype) for name, blank in blanks.items()}:
            raise BackendError(f"The engine does not take the inputs that its model describes. {_REBUILD}")
        self._stream = self._held.stream = self._device.open_stream()
        self._in, self._out = Block(self._stream, inputs), Block(self._stream, outputs)
        for name, address in (self._in.addresses | self._out.addresses).items():
            if not self._held.context.set_tensor_address(name, address):
                raise BackendError(f"TensorRT refused the buffer for {name}. {_REBUILD}")
        self.inputs = self._in.tensors

    def _warm_up(self) -> None:
        self._enqueue()  # TensorRT finishes its setup on the first run, which a capture cannot hold
        self._stream.synchronize()
        try:
            self._replay = self._stream.capture(self._enqueue)
        except BackendError as error:
            self._replay = None
            _log.warning("The engine runs without a CUDA graph, which is slower (%s).", error)
        self.replays_graph = self._replay is not None

    def _enqueue(self) -> None:
        self._stream.upload(self._in.host, self._in.address)
        if not self._held.context.execute_async_v3(self._stream.handle):
            raise BackendError(f"TensorRT could not enqueue the engine: {last_errors(self._trt)}")
        self._stream.download(self._out.host, self._out.address)


class EngineRunner(PlanRunner):
    """A detector's plan, as a back end."""

    name = "tensorrt"

    def __init__(
        self, trt: ModuleType, plan: bytes, spec: ModelSpec, device: Device, kernels: Timings | None = None
    ) -> None:
        self.spec = spec
        super().__init__(trt, plan, blank_inputs(spec), device, kernels)

    def _bind(self, trt: ModuleType, blanks: Tensors) -> None:
        super()._bind(trt, blanks)
        require_outputs(self._out.tensors, Path("The engine's model"))


class _Held:
    """All that lives on the GPU. No local may name these: a traceback would keep them past `release`."""

    runtime: Any = None
    engine: Any = None
    config: Any = None
    kernels: Any = None
    context: Any = None
    stream: Stream | None = None

    def load(self, trt: ModuleType, plan: bytes, kernels: Timings) -> None:
        logger_of(trt).errors.clear()
        with suppress(TypeError):  # how the bindings report a runtime that could not be made
            self.runtime = trt.Runtime(logger_of(trt))
        if self.runtime is not None:
            self.engine = self.runtime.deserialize_cuda_engine(plan)
        if self.engine is not None and is_rtx(trt):
            # It compiles its kernels at each start, unless it is handed those of the last.
            self.config = self.engine.create_runtime_config()
            self.kernels = self.config.create_runtime_cache()
            if kernels.data:
                self.kernels.deserialize(kernels.data)  # it refuses those of another machine itself
            self.config.set_runtime_cache(self.kernels)
            self.context = self.engine.create_execution_context(self.config)
        elif self.engine is not None:
            self.context = self.engine.create_execution_context()
        if self.context is not None:
            return
        reason = last_errors(trt)
        fault = f"{version_of(trt)} could not load the engine ({reason})."
        if is_out_of_memory(reason):
            raise BackendError(f"{fault} Close other programs to free memory, and try again.")
        if self.engine is None and _UNFIT.search(reason):
            raise UnfitPlanError(f"{fault} It is damaged, or is for another GPU or TensorRT. {_REBUILD}")
        raise BackendError(f"{fault} Check that it suits this GPU and driver, with the doctor of rgbd-run.")

    def layouts(self, trt: ModuleType) -> tuple[Layout, Layout]:
        """Of the engine's inputs, and of its outputs."""
        names = [self.engine.get_tensor_name(index) for index in range(self.engine.num_io_tensors)]
        fed = [name for name in names if self.engine.get_tensor_mode(name) == trt.TensorIOMode.INPUT]
        layout = {name: (tuple(self.engine.get_tensor_shape(name)), self._dtype(trt, name)) for name in names}
        if any(-1 in shape for shape, _ in layout.values()):
            raise BackendError("The engine's shapes are not fixed. Export its model again with rgbd-export.")
        return {name: layout[name] for name in fed}, {name: layout[name] for name in names if name not in fed}

    def _dtype(self, trt: ModuleType, name: str) -> np.dtype:
        kind = self.engine.get_tensor_dtype(name).name
        if kind not in _DTYPES or self.engine.get_tensor_format(name) != trt.TensorFormat.LINEAR:
            raise BackendError(f"The engine's {name} is not a plain array of a supported type. {_REBUILD}")
        return np.dtype(_DTYPES[kind])

    def release(self, device: Device) -> None:
        try:
            with device.current(), ExitStack() as later:  # each step runs, even if the one before failed
                later.callback(self._drop_engine)
                if self.stream is not None:
                    later.callback(self.stream.close)
                    self.stream.synchronize()  # an interrupted frame may still be under way
        except BackendError as error:  # after a GPU fault every call fails, and the first failure matters
            _log.warning("Could not release all of the engine's GPU memory (%s).", error)

    def _drop_engine(self) -> None:
        # TensorRT frees each with its last reference, and each needs the next.
        self.context = None
        self.config = None
        self.kernels = None
        self.engine = None
        self.runtime = None


class Block:
    """Several tensors in one host block and its twin on the device, so that one copy moves them all.

    The host side is ordinary memory, so arrays that outlive the stream stay readable.

    Attributes:
        tensors: Zeroed views of `host`, by name.
        addresses: Where each lies on the device.
    """

    def __init__(self, stream: Stream, layout: Layout) -> None:
        offsets, end = {}, 0
        for name, (shape, dtype) in layout.items():
            offsets[name] = end
            end += math.ceil(math.prod(shape) * dtype.itemsize / _ALIGNMENT_BYTES) * _ALIGNMENT_BYTES
        pages = mmap.mmap(-1, math.ceil(end / mmap.PAGESIZE) * mmap.PAGESIZE, access=mmap.ACCESS_COPY)
        self.host = np.frombuffer(pages, np.uint8)
        self.address = stream.mirror(self.host)
        self.addresses = {name: self.address + offset for name, offset in offsets.items()}
        self.tensors: dict[str, np.ndarray] = {
            name: np.ndarray(shape, dtype, self.host, offsets[name])
            for name, (shape, dtype) in layout.items()
        }
