"""From an ONNX graph to a plain TensorRT plan, by one path for TensorRT 10.3 to 11 and TensorRT-RTX."""

import logging
import re
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from types import ModuleType
from typing import Any, TypeVar

import onnx

from rgbd_edge.core.errors import BackendError, ModelError, RgbdError
from rgbd_edge.runtime.backends.tensorrt.library import (
    has_weak_typing,
    is_out_of_memory,
    is_rtx,
    last_errors,
    logger_of,
    one_line,
    version_of,
)

# TensorRT's default is the whole GPU, which on a board is the memory of the whole robot.
WORKSPACE_BYTES = 1 << 30
REPORT_EVERY_S = 10.0
_CONVERSIONS = ("Cast", "QuantizeLinear", "DequantizeLinear")
_Built = TypeVar("_Built")
_log = logging.getLogger(__name__)


@dataclass
class Timings:
    """What TensorRT has measured of its kernels, or TensorRT-RTX has compiled. Each use adds to it."""

    data: bytes = b""


def build_plan(
    trt: ModuleType,
    onnx_bytes: bytes,
    name: str = "the graph",
    timings: Timings | None = None,
    current: Callable[[], AbstractContextManager[object]] = nullcontext,
    weakly_typed: bool = False,
) -> bytes:
    """Precision is the graph's own.

    Args:
        current: Makes the GPU's context current on the building thread.
        weakly_typed: For TensorRT 10, whose strong typing is complete only from 10.12.
    """
    monitor, start_s = _new_monitor(trt), time.monotonic()

    def build() -> bytes:
        with current():
            return _build(trt, onnx_bytes, name, timings or Timings(), monitor, weakly_typed)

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


def strongly_then_weakly(trt: ModuleType, attempt: Callable[[bool], _Built]) -> _Built:
    """`attempt` builds and checks an engine, weakly typed if it is given True."""
    try:
        return attempt(False)
    except RgbdError as error:
        if not has_weak_typing(trt) or is_out_of_memory(error):
            raise
        first = str(error).partition("\n")[0]
        _log.warning("The strongly typed engine failed, so a weakly typed one is tried. %s", first)
    return attempt(True)


def _build(
    trt: ModuleType, onnx_bytes: bytes, name: str, timings: Timings, monitor: Any, weakly_typed: bool
) -> bytes:
    logger = logger_of(trt)
    logger.errors.clear()
    try:
        builder = trt.Builder(logger)
    except TypeError as error:  # how the bindings report a builder that could not be made
        raise BackendError(
            f"{version_of(trt)} cannot start ({last_errors(trt)}). "
            "Check that it suits this GPU and driver, with the doctor of rgbd-run."
        ) from error
    # The flag's number differs between versions.
    network = builder.create_network(
        0 if weakly_typed else 1 << int(trt.NetworkDefinitionCreationFlag.STRONGLY_TYPED)
    )
    parser = trt.OnnxParser(network, logger)
    if not parser.parse(onnx_bytes):
        raise ModelError(
            f"{version_of(trt)} cannot read {name}: {_parser_fault(trt, parser)}. "
            "Export it again for the tensorrt target, or use `backend` onnxruntime."
        )
    config = builder.create_builder_config()
    config.set_memory_pool_limit(trt.MemoryPoolType.WORKSPACE, WORKSPACE_BYTES)
    config.clear_flag(trt.BuilderFlag.TF32)  # it would round what the graph keeps in FP32 to 10 bits
    config.progress_monitor = monitor
    if weakly_typed:
        _ask_for_precisions(trt, onnx_bytes, network, config)
    timing_cache = None if is_rtx(trt) else _attach_timings(config, timings)  # RTX times no kernels
    logger.errors.clear()
    plan = builder.build_serialized_network(network, config)
    if timing_cache is not None:  # also of a failed build, which a second try need not repeat
        timings.data = bytes(timing_cache.serialize() or b"")
    if plan is None:
        raise BackendError(
            f"{version_of(trt)} could not build an engine from {name} "
            f"({last_errors(trt)}). If memory ran out, close other programs and try "
            "again. Otherwise export another precision, or use `backend` onnxruntime."
        )
    return bytes(plan)


def _ask_for_precisions(trt: ModuleType, onnx_bytes: bytes, network: Any, config: Any) -> None:
    """A weakly typed build may use any precision that is allowed anywhere, so FP32 layers are pinned."""
    graph = onnx.shape_inference.infer_shapes(onnx.load_model_from_string(onnx_bytes)).graph
    types = {one.name: one.type.tensor_type.elem_type for one in (*graph.value_info, *graph.output)}
    if onnx.TensorProto.FLOAT16 in types.values():
        config.set_flag(trt.BuilderFlag.FP16)
    if any(node.op_type == "QuantizeLinear" for node in graph.node):
        config.set_flag(trt.BuilderFlag.INT8)
    config.set_flag(trt.BuilderFlag.PREFER_PRECISION_CONSTRAINTS)
    in_fp32 = {
        node.name
        for node in graph.node
        if node.op_type not in _CONVERSIONS and types.get(node.output[0]) == onnx.TensorProto.FLOAT
    }
    for layer in map(network.get_layer, range(network.num_layers)):
        # The parser makes several layers of some nodes, and names the node in each one's metadata.
        nodes = {layer.name, *re.findall(r"\[ONNX Layer: (.*?)(?:\]| \| )", layer.metadata)}
        ends = [layer.get_input(0), layer.get_output(0)] if layer.num_inputs else []
        if nodes & in_fp32 and ends and all(one.dtype == trt.DataType.FLOAT for one in ends):
            layer.precision = trt.DataType.FLOAT
            layer.set_output_type(0, trt.DataType.FLOAT)


def _attach_timings(config: Any, timings: Timings) -> Any:
    """The result must outlive the build."""
    for data in dict.fromkeys([timings.data, b""]):
        timing_cache = config.create_timing_cache(data)
        if timing_cache is not None and config.set_timing_cache(timing_cache, ignore_mismatch=False):
            return timing_cache
        _log.debug("TensorRT refused a timing cache of %d bytes.", len(data))
    return None


def _parser_fault(trt: ModuleType, parser: Any) -> str:
    """The first fault. Later ones mostly follow from it."""
    if not parser.num_errors:
        return last_errors(trt)
    fault = parser.get_error(0)
    cause = one_line(fault.desc())
    if re.search("plugin.* not found", cause, re.IGNORECASE):
        cause = "TensorRT has no such operator"  # it takes each unknown operator for a plugin
    if not fault.node_operator():
        return cause
    return f"at the {fault.node_operator()} node {fault.node_name() or fault.node()!r}, {cause}"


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
