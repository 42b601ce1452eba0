"""Getting a model's engine: from the cache, or built and checked against the ONNX file first."""

import logging
import platform
import time
from collections.abc import Iterable
from contextlib import closing
from itertools import islice
from pathlib import Path

from rgbd_edge.core.backend import Backend
from rgbd_edge.core.errors import BackendError, ParityError
from rgbd_edge.core.frame import Frame
from rgbd_edge.core.parity import Parity, compare_backends
from rgbd_edge.core.system import FOLDER_VARIABLE
from rgbd_edge.runtime.backends.tensorrt import device, library
from rgbd_edge.runtime.backends.tensorrt.builder import Timings, build_plan
from rgbd_edge.runtime.backends.tensorrt.cache import EngineCache, Machine
from rgbd_edge.runtime.backends.tensorrt.runner import EngineRunner

CHECK_FRAMES = 12
_log = logging.getLogger(__name__)


class Engines:
    """One model on this machine's GPU. No plan runs for a user, or is kept, before it passed the check."""

    def __init__(self, path: Path, threads: int | None = None) -> None:
        self._path, self._threads = path, threads
        self._onnx_bytes, self.spec = library.read_model(path)
        self._trt = library.import_tensorrt()
        self._device = device.open_device()
        gpu = self._device.gpu
        capability = ".".join(map(str, gpu.compute_capability))
        system = f"{platform.system()} {platform.machine()}"
        self._machine = Machine(library.version_of(self._trt), gpu.name, capability, system)
        self._cache = EngineCache(self._onnx_bytes, self._machine)

    def open(self) -> Backend:
        """A cache that cannot be written costs a build at each start, but does not stop the robot."""
        if runner := self._cached():
            return runner
        plan = None
        try:
            with self._cache.locked():
                if runner := self._cached():  # another program built it meanwhile
                    return runner
                plan, timings, _ = self._build(None)
                self._keep(plan, timings)
        except OSError as error:
            _log.warning("%s The engine is built again at each start.", self._unwritable(error))
        return self._runner(plan or self._build(None)[0])

    def prepare(self, frames: Iterable[Frame] | None = None) -> tuple[Path, Parity]:
        """Leave an engine in the cache that passes on `frames`. One that is there is checked again."""
        frames = None if frames is None else list(frames)
        try:
            with self._cache.locked():
                if runner := self._cached():
                    try:
                        return self._cache.plan_path, self._check(runner, frames)
                    except ParityError:
                        _log.warning("The cached engine differs from %s, and is removed.", self._path.name)
                        self._cache.discard_plan()
                plan, timings, parity = self._build(frames)
                self._keep(plan, timings)
        except OSError as error:
            raise BackendError(self._unwritable(error)) from error
        return self._cache.plan_path, parity

    def _cached(self) -> Backend | None:
        plan = self._cache.read_plan()
        try:
            return None if plan is None else self._runner(plan)
        except BackendError as error:
            _log.debug("%s", error)
            return None

    def _build(self, frames: Iterable[Frame] | None) -> tuple[bytes, Timings, Parity]:
        cause = "its cached engine does not load" if self._cache.read_plan() else self._cache.why_missing()
        _log.warning(  # a warning, so that a program without logging set up does not seem to hang
            "Building %s for %s, as %s. This can take minutes.", self._path.name, self._machine, cause
        )
        start_s, timings = time.monotonic(), Timings(self._cache.read_timings())
        plan = build_plan(self._trt, self._onnx_bytes, str(self._path), timings, self._device.current)
        parity = self._check(self._runner(plan), frames)
        _log.info("Built and checked in %.0f s: %s.", time.monotonic() - start_s, parity)
        return plan, timings, parity

    def _check(self, runner: Backend, frames: Iterable[Frame] | None) -> Parity:
        """Closes `runner`, so that no frame of the check stays in the buffers of one that is handed out."""
        from rgbd_edge.core.damage import with_sensors_out
        from rgbd_edge.runtime.backends.onnx_runtime import OnnxRuntimeBackend
        from rgbd_edge.sources import open_source

        remedy = "Export it at a higher precision."
        with closing(runner), closing(OnnxRuntimeBackend(self._onnx_bytes, self._threads)) as reference:
            if frames is None:
                remedy = (
                    "These frames are simulated, so build the engine with rgbd-export and your own frames as "
                    "`data`. If that fails too, export it at a higher precision."
                )
                with open_source("simulated:stills") as source:
                    frames = list(islice(source, CHECK_FRAMES))
            parity = compare_backends(reference, runner, with_sensors_out(frames, self.spec))
        parity.require(f"The engine differs from {self._path}", f"It was not kept. {remedy}")
        return parity

    def _keep(self, plan: bytes, timings: Timings) -> None:
        self._cache.write_plan(plan)
        self._cache.write_timings(timings.data)

    def _runner(self, plan: bytes) -> Backend:
        return EngineRunner(self._trt, plan, self.spec, self._device)

    def _unwritable(self, error: OSError) -> str:
        return (
            f"Cannot write to the engine cache {self._cache.folder} ({error.strerror}). "
            f"Set {FOLDER_VARIABLE} to a folder that you can write to."
        )


def load(path: Path, threads: int | None) -> Backend:
    """`threads` serves the check of a new engine, whose reference runs on the CPU."""
    return Engines(path, threads).open()
