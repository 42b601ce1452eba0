"""Lowering a graph's precision only as far as its accuracy allows."""

import logging
from bisect import bisect_left
from collections.abc import Callable, Collection
from dataclasses import dataclass
from functools import cache, partial

import onnx

from rgbd_edge.core.backend import Backend
from rgbd_edge.core.damage import with_sensors_out
from rgbd_edge.core.errors import InputError, ParityError
from rgbd_edge.core.onnx_file import spec_of
from rgbd_edge.core.parity import Agreement, compare_backends
from rgbd_edge.core.resize import frame_inputs
from rgbd_edge.core.spec import Precision, Target
from rgbd_edge.export.graph import GraphIndex
from rgbd_edge.export.precision.fp16 import emulated, to_fp16, unsafe_nodes
from rgbd_edge.export.precision.int8 import quantize
from rgbd_edge.export.precision.int8_layout import lay_out
from rgbd_edge.export.precision.judge import Judge, Verdict
from rgbd_edge.export.precision.ranges import ESTIMATORS, collect_histograms
from rgbd_edge.export.samples import Samples
from rgbd_edge.runtime.backends.onnx_runtime import OnnxRuntimeBackend

logger = logging.getLogger(__name__)

_SENSITIVITY_FRAMES = 4
Build = Callable[[Collection[str]], onnx.ModelProto]  # from the layers to leave in float


@dataclass(frozen=True)
class Lowered:
    """A graph that passed.

    Attributes:
        method: The range estimator, for INT8.
        float_layers: The convolutions that were left at a higher precision.
        float_work_share: Their share of all convolutions' multiplications.
    """

    graph: onnx.ModelProto
    verdict: Verdict
    labelled: bool
    method: str
    float_layers: list[str]
    float_work_share: float


def lower(
    graph: onnx.ModelProto, precision: Precision, target: Target, samples: Samples, max_drop_points: float
) -> Lowered:
    """Try each range estimator, then leave the most sensitive layers in float, the fewest that suffice."""
    if not samples.calibration:
        raise InputError(f"{precision} needs at least 2 frames: one to calibrate on, and one to check on.")
    wiring, original = GraphIndex(graph), _open(graph)
    judge = Judge(original, samples.held_out, samples.truths, samples.labels)
    builds, unsafe = _builds(graph, precision, target, samples)
    layers = lay_out(wiring, target, unsafe).layers
    if not layers:
        raise ParityError(f"No layer of this model can run in {precision}. Export it with --precision fp32.")

    @cache
    def attempt(method: str, kept: tuple[str, ...]) -> Verdict:
        verdict = judge(_open(builds[method](kept)))
        logger.info("%s, %d layers in float: %s", method, len(kept), str(verdict).partition("\n")[0])
        return verdict

    kept: tuple[str, ...] = ()
    method = next((name for name in builds if attempt(name, kept).holds(max_drop_points)), None)
    if method is None:
        method = best = min(builds, key=lambda name: _error(attempt(name, ()).parity.total))
        ranked = _by_sensitivity(builds[best], layers, original, samples)
        count = _fewest(lambda n: attempt(best, ranked[:n]).holds(max_drop_points), len(ranked) - 1)
        if count is None:
            raise ParityError(
                f"{precision} cannot keep this model's detections to within {max_drop_points:g} AP points, "
                f"even with all but one layer in float. With none in float: {attempt(best, ())}\n"
                "Nothing was written. "
                "Use a higher precision, more frames in --data or a larger --max-ap-drop."
            )
        kept = ranked[:count]
    work = wiring.multiplications()
    in_float = [name for name in work if name in unsafe or name in kept]
    share = sum(work[name] for name in in_float) / sum(work.values())
    return Lowered(builds[method](kept), attempt(method, kept), judge.labelled, method, in_float, share)


def _builds(
    graph: onnx.ModelProto, precision: Precision, target: Target, samples: Samples
) -> tuple[dict[str, Build], set[str]]:
    """The ways to lower the graph, by name, and the nodes that FP16's range rules out."""
    spec = spec_of(graph)
    inputs = [frame_inputs(frame, spec)[0] for frame in with_sensors_out(samples.calibration, spec)]
    unsafe = unsafe_nodes(graph, inputs) if target == "tensorrt" else set()
    if precision == "fp16":
        return {"fp16": lambda kept: to_fp16(graph, {*unsafe, *kept})}, unsafe
    logger.info("Collecting INT8 ranges on %d frames.", len(samples.calibration))
    histograms = collect_histograms(graph, lay_out(GraphIndex(graph), target).tensors, inputs)

    @cache
    def ranges(method: str) -> dict[str, tuple[float, float]]:
        return {name: ESTIMATORS[method](found, target == "tensorrt") for name, found in histograms.items()}

    def build(method: str, kept: Collection[str]) -> onnx.ModelProto:
        quantized = quantize(graph, target, ranges(method), {*unsafe, *kept})
        # Under strong typing, what is not INT8 would otherwise run in FP32.
        return to_fp16(quantized, unsafe) if target == "tensorrt" else quantized

    return {method: partial(build, method) for method in ESTIMATORS}, unsafe


def _by_sensitivity(build: Build, layers: list[str], original: Backend, samples: Samples) -> tuple[str, ...]:
    """The layers, first those that do the most harm when they alone are lowered."""
    logger.info("Ranking %d layers by sensitivity.", len(layers))
    spaced = samples.calibration[:: max(1, len(samples.calibration) // _SENSITIVITY_FRAMES)]
    frames = list(with_sensors_out(spaced[:_SENSITIVITY_FRAMES], original.spec))

    def harm(layer: str) -> float:
        alone = _open(build([other for other in layers if other != layer]))
        return _error(compare_backends(original, alone, frames, "int8").total)

    return tuple(sorted(layers, key=harm, reverse=True))


def _fewest(suffices: Callable[[int], bool], most: int) -> int | None:
    """Double, then bisect. The answer was always tried, so a result that is not monotonic cannot mislead."""
    failed, count = 0, min(1, most)
    while not suffices(count):
        if count == most:
            return None
        failed, count = count, min(2 * count, most)
    return bisect_left(range(count), True, lo=min(failed + 1, count), key=suffices)


def _error(found: Agreement) -> float:
    return found.score_drift + 1 - found.mean_iou if found.finite else float("inf")


def _open(graph: onnx.ModelProto) -> Backend:
    return OnnxRuntimeBackend(
        (emulated(graph) if spec_of(graph).target == "tensorrt" else graph).SerializeToString()
    )
