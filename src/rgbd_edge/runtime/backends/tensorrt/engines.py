"""Getting a model's engine: from the cache, or built and checked against the ONNX file first."""

import logging
import platform
import time
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Sequence
from contextlib import closing, suppress
from pathlib import Path
from typing import Generic, TypeVar

from rgbd_edge.core.backend import Backend
from rgbd_edge.core.errors import BackendError, ParityError, RgbdError
from rgbd_edge.core.frame import Frame
from rgbd_edge.core.parity import Parity
from rgbd_edge.core.system import FOLDER_VARIABLE
from rgbd_edge.runtime.backends.tensorrt import device, library
from rgbd_edge.runtime.backends.tensorrt.builder import Timings, build_plan, strongly_then_weakly
from rgbd_edge.runtime.backends.tensorrt.cache import EngineCache, Machine
from rgbd_edge.runtime.backends.tensorrt.masks import MaskEngine, check_masks, fixed_graph
from rgbd_edge.runtime.backends.tensorrt.runner import EngineRunner, UnfitPlanError
from rgbd_edge.runtime.masks import NETWORK_FILE

_Runner = TypeVar("_Runner")
_Agreement = TypeVar("_Agreement")
_log = logging.getLogger(__name__)


class _CheckedEngines(ABC, Generic[_Runner]):
    """One graph on this machine's GPU. No plan runs for a user, or is kept, before it passed the check."""

    def __init__(self, path: Path, onnx_bytes: bytes) -> None:
        self._path, self._onnx_bytes = path, onnx_bytes
        self._trt = library.import_tensorrt()
        self._device = device.open_device()
        gpu = self._device.gpu
        capability = ".".join(map(str, gpu.compute_capability))
        system = f"{platform.system()} {platform.machine()}"
        self._machine = Machine(
            library.version_of(self._trt), gpu.name, capability, system, gpu.multiprocessors, gpu.memory_gib
        )
        self._cache = EngineCache(self._onnx_bytes, self._machine)
        self._why_unfit: str | None = None

    def open(self) -> _Runner:
        """A cache that cannot be written costs a build at each start, but does not stop the robot."""
        if runner := self._cached():
            return runner
        plan = None
        try:
            with self._cache.locked():
                if runner := self._cached():  # another program built it meanwhile
                    return runner
                if reason := self._cache.read_refusal():  # or a service that restarts would build for ever
                    raise ParityError(f"{reason}\nTo have it built again, delete {self._cache.refusal_path}.")
                plan, _ = self._build(self._checker())
                self._cache.write_plan(plan)
        except OSError as error:
            _log.warning("%s The engine is built again at each start.", self._unwritable(error))
        return self._runner(plan or self._build(self._checker())[0])

    def _cached(self) -> _Runner | None:
        """Any other failure to load is raised: a build would meet it too, and needs more memory."""
        plan = self._cache.read_plan()
        try:
            return None if plan is None else self._runner(plan)
        except UnfitPlanError:
            self._why_unfit = f"its cached engine does not load ({library.last_errors(self._trt)})"
            return None

    def _build(self, check: Callable[[_Runner], _Agreement]) -> tuple[bytes, _Agreement]:
        cause = self._why_unfit or self._cache.why_missing()
        _log.warning(  # a warning, so that a program without logging set up does not seem to hang
            "Building %s for %s, as %s. This can take minutes.", self._path.name, self._machine, cause
        )
        start_s, timings = time.monotonic(), Timings(self._cache.read_timings())

        def attempt(weakly_typed: bool) -> tuple[bytes, _Agreement]:
            try:
                current = self._device.current
                plan = build_plan(
                    self._trt, self._onnx_bytes, str(self._path), timings, current, weakly_typed
                )
            finally:
                self._keep_timings(timings)
            return plan, check(self._runner(plan))

        try:
            plan, parity = strongly_then_weakly(self._trt, attempt)
        except ParityError as error:
            with suppress(OSError):
                self._cache.write_refusal(str(error))
            raise
        _log.info("Built and checked in %.0f s: %s.", time.monotonic() - start_s, parity)
        return plan, parity

    @abstractmethod
    def _load(self, plan: bytes, kernels: Timings | None) -> _Runner: ...

    @abstractmethod
    def _checker(self) -> Callable[[_Runner], object]:
        """The check raises a ParityError, or says how close the engine came.

        It closes its engine, so that none of its frames stays in the buffers of one in use.
        """

    def _runner(self, plan: bytes) -> _Runner:
        # TensorRT-RTX times nothing in a build, so its compiled kernels take the place of the timings.
        kernels = Timings(self._cache.read_timings()) if library.is_rtx(self._trt) else None
        runner = self._load(plan, kernels)
        if kernels:
            self._keep_timings(kernels)
        return runner

    def _keep_timings(self, timings: Timings) -> None:
        with suppress(OSError):  # they only save time
            if timings.data != self._cache.read_timings():
                self._cache.write_timings(timings.data)

    def _unwritable(self, error: OSError) -> str:
        return (
            f"Cannot write to the engine cache {self._cache.folder} ({error.strerror}). "
            f"Set {FOLDER_VARIABLE} to a folder that you can write to."
        )


class Engines(_CheckedEngines[EngineRunner]):
    """A detector's."""

    def __init__(self, path: Path, threads: int | None = None) -> None:
        onnx_bytes, self.spec = library.read_model(path)
        super().__init__(path, onnx_bytes)
        self._threads = threads

    def prepare(self, frames: Iterable[Frame] | None = None) -> tuple[Path, Parity]:
        """Leave an engine in the cache that passes on `frames`. One that is there is checked again."""
        frames = None if frames is None else list(frames)
        if masks := open_mask_engine():  # so that a detector's first start builds nothing
            masks.close()
        try:
            with self._cache.locked():
                if runner := self._cached():
                    try:
                        return self._cache.plan_path, self._checker(frames)(runner)
                    except ParityError:
                        _log.warning("The cached engine differs from %s, and is removed.", self._path.name)
                        self._cache.discard_plan()
                plan, parity = self._build(self._checker(frames))
                self._cache.write_plan(plan)
        except OSError as error:
            raise BackendError(self._unwritable(error)) from error
        return self._cache.plan_path, parity

    def _load(self, plan: bytes, kernels: Timings | None) -> EngineRunner:
        return EngineRunner(self._trt, plan, self.spec, self._device, kernels)

    def _checker(self, frames: Sequence[Frame] | None = None) -> Callable[[Backend], Parity]:
        # Before the build, so that a broken ONNX Runtime does not waste one.
        from rgbd_edge.runtime.backends.tensorrt.check import compare_engine, simulated_frames

        remedy = "Export it at a higher precision."
        if frames is None:
            frames, remedy = (
                simulated_frames(),
                (
                    "These frames are simulated, so build the engine with rgbd-export and your own frames as "
                    "`data`. If that fails too, export it at a higher precision."
                ),
            )

        def check(runner: Backend) -> Parity:
            with closing(runner):
                parity = compare_engine(runner, self._onnx_bytes, frames, self._threads)
            parity.require(f"The engine differs from {self._path}", f"It was not kept. {remedy}")
            return parity

        return check


class _MaskEngines(_CheckedEngines[MaskEngine]):
    def _load(self, plan: bytes, kernels: Timings | None) -> MaskEngine:
        return MaskEngine(self._trt, plan, self._device, kernels)

    def _checker(self) -> Callable[[MaskEngine], str]:
        return check_masks


def open_mask_engine() -> MaskEngine | None:
    """None where it fails, since the CPU gives the same positions."""
    try:
        return _MaskEngines(NETWORK_FILE, fixed_graph()).open()
    except RgbdError as error:
        _log.warning("The mask network stays on the CPU. %s", error)
        return None


def load(path: Path, threads: int | None) -> Backend:
    """`threads` serves the check of a new engine, whose reference runs on the CPU."""
    return Engines(path, threads).open()
