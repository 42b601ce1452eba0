"""From an ONNX graph to a plain TensorRT plan, by one path for TensorRT 10.3 to 11 and TensorRT-RTX."""

import logging
import re
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from types import ModuleType
from typing import Any

from rgbd_edge.core.errors import BackendError, ModelError, brief
from rgbd_edge.runtime.backends.tensorrt.library import is_rtx, logger_of, version_of

# TensorRT's default is the whole GPU, which on a board is the memory of the whole robot.
WORKSPACE_BYTES = 1 << 30
# TensorRT's messages quote its own C++: the failed assertion, and the lines that it passed through.
_SOURCE_CODE = re.compile(r"Assertion failed: .*?(: |&& )| In \w+ at \S+:\d+")
REPORT_EVERY_S = 10.0
_log = logging.getLogger(__name__)


@dataclass
class Timings:
    """What TensorRT has measured of its kernels. A build reads it and adds to it."""

    data: bytes = b""


def build_plan(
    trt: ModuleType,
    onnx_bytes: bytes,
    name: str = "the graph",
    timings: Timings | None = None,
    current: Callable[[], AbstractContextManager[object]] = nullcontext,
) -> bytes:
    """Precision is the graph's own. `current` makes the GPU's context current on the building thread."""
    monitor, start_s = _new_monitor(trt), time.monotonic()

    def build() -> bytes:
        with current():
            return _build(trt, onnx_bytes, name, timings or Timings(), monitor)

    # On a thread of its own, since TensorRT would swallow Ctrl-C.
    with ThreadPoolExecutor(1, "tensorrt-build") as pool:
        try:
            building = pool.submit(build)
            while not wait([building], REPORT_EVERY_S).done:
                phases = list(monitor.phases.items())[:2]
                steps = "".join(f"; {name} {done}/{total}" for name, (done, total) in phases)
                _log.info("Still building after %.0f s%s.", time.monotonic() - start_s, steps)
            return building.result()
        finally:
            monitor.wanted = False


def _build(trt: ModuleType, onnx_bytes: bytes, name: str, timings: Timings, monitor: Any) -> bytes:
    logger = logger_of(trt)
    logger.errors.clear()
    try:
        builder = trt.Builder(logger)
    except TypeError as error:  # how the bindings report a builder that could not be made
        raise BackendError(
            f"{version_of(trt)} cannot start ({_one_line(' '.join(logger.errors))}). "
            "Check that it suits this GPU and driver, with the doctor of rgbd-run."
        ) from error
    # The flag's number differs between versions.
    network = builder.create_network(1 << int(trt.NetworkDefinitionCreationFlag.STRONGLY_TYPED))
    parser = trt.OnnxParser(network, logger)
    if not parser.parse(onnx_bytes):
        raise ModelError(
            f"{version_of(trt)} cannot read {name}: {_parser_fault(parser, logger)}. "
            "Export it again for the tensorrt target, or use `backend` onnxruntime."
        )
    config = builder.create_builder_config()
    config.set_memory_pool_limit(trt.MemoryPoolType.WORKSPACE, WORKSPACE_BYTES)
    config.clear_flag(trt.BuilderFlag.TF32)  # it would round what the graph keeps in FP32 to 10 bits
    config.progress_monitor = monitor
    timing_cache = None if is_rtx(trt) else _attach_timings(config, timings)  # RTX times no kernels
    logger.errors.clear()
    plan = builder.build_serialized_network(network, config)
    if plan is None:
        raise BackendError(
            f"{version_of(trt)} could not build an engine from {name} "
            f"({_one_line(' '.join(logger.errors))}). If memory ran out, close other programs and try "
            "again. Otherwise export another precision, or use `backend` onnxruntime."
        )
    if timing_cache is not None:
        timings.data = bytes(timing_cache.serialize() or b"")
    return bytes(plan)


def _attach_timings(config: Any, timings: Timings) -> Any:
    """The result must outlive the build."""
    for data in dict.fromkeys([timings.data, b""]):
        timing_cache = config.create_timing_cache(data)
        if timing_cache is not None and config.set_timing_cache(timing_cache, ignore_mismatch=False):
            return timing_cache
        _log.debug("TensorRT refused a timing cache of %d bytes.", len(data))
    return None


def _parser_fault(parser: Any, logger: Any) -> str:
    """The first fault. Later ones mostly follow from it."""
    if not parser.num_errors:
        return _one_line(" ".join(logger.errors))
    fault = parser.get_error(0)
    cause = _one_line(fault.desc())
    if re.search("plugin.* not found", cause, re.IGNORECASE):
        cause = "TensorRT has no such operator"  # it takes each unknown operator for a plugin
    if not fault.node_operator():
        return cause
    return f"at the {fault.node_operator()} node {fault.node_name() or fault.node()!r}, {cause}"


def _one_line(text: str) -> str:
    return brief(_SOURCE_CODE.sub("", " ".join(text.split())).strip('". ') or "it gave no reason")


def _new_monitor(trt: ModuleType) -> Any:
    class Monitor(trt.IProgressMonitor):  # type: ignore[name-defined]
        def __init__(self) -> None:
            trt.IProgressMonitor.__init__(self)
            self.phases: dict[str, list[int]] = {}  # steps done and in all, outermost first
            self.wanted = True

        def phase_start(self, name: str, parent: str | None, steps: int) -> None:
            self.phases[name] = [0, steps]

        def step_complete(self, name: str, step: int) -> bool:
            if name in self.phases:
                self.phases[name][0] = step + 1
            return self.wanted

        def phase_finish(self, name: str) -> None:
            self.phases.pop(name, None)

    return Monitor()
