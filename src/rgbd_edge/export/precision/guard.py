"""Lowering a graph's precision only as far as its accuracy allows."""

import logging
from bisect import bisect_left
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, field
from functools import cache, partial

import numpy as np
import onnx

from rgbd_edge.bench.accuracy import evaluate
from rgbd_edge.core.backend import Backend
from rgbd_edge.core.boxes import DEFAULT_THRESHOLD, EVALUATION_THRESHOLD
from rgbd_edge.core.damage import with_sensors_out, without_sensor
from rgbd_edge.core.detections import Detections, Truth
from rgbd_edge.core.errors import InputError, ParityError
from rgbd_edge.core.onnx_file import spec_of
from rgbd_edge.core.parity import (
    Errors,
    Interval,
    Parity,
    Prediction,
    compare_outputs,
    compare_predictions,
    conclude,
    predict,
)
from rgbd_edge.core.progress import OnProgress, counted
from rgbd_edge.core.resize import frame_inputs
from rgbd_edge.core.spec import Precision, Target
from rgbd_edge.export.graph import GraphIndex
from rgbd_edge.export.precision.fp16 import emulated, to_fp16, unsafe_nodes
from rgbd_edge.export.precision.int8 import lay_out, quantize
from rgbd_edge.export.precision.ranges import ESTIMATORS, Range, collect_histograms
from rgbd_edge.export.precision.targets import TARGETS
from rgbd_edge.export.samples import Samples
from rgbd_edge.runtime.backends.onnx_runtime import OnnxRuntimeBackend

logger = logging.getLogger(__name__)

_SENSITIVITY_FRAMES = 4
_LEAST_OBJECTS = 10  # with fewer, one box is worth over 10 points
# IoU 0.5 to 0.85. Beyond that, a choice between two equally good boxes would count as a miss.
_UNLABELLED_THRESHOLDS = slice(8)
Build = Callable[[Collection[str]], onnx.ModelProto]  # from the layers to leave in float


@dataclass(frozen=True)
class Lowered:
    """An FP16 or INT8 graph that passed the guard.

    Attributes:
        parity: How it agrees with the FP32 graph, on frames that calibration did not see.
        labelled: Whether AP was measured by the data's labels, and not by the FP32 graph's detections.
        method: The estimator of INT8's ranges, or "fp16".
        float_layers: The convolutions that were left at a higher precision.
        float_work_share: Their share of all convolutions' multiplications.
    """

    graph: onnx.ModelProto = field(repr=False)
    parity: Parity
    labelled: bool
    method: str
    float_layers: list[str]
    float_work_share: float


def lower(
    model: onnx.ModelProto,
    precision: Precision,
    target: Target,
    samples: Samples,
    max_drop_points: float | None = None,
    on_progress: OnProgress | None = None,
) -> Lowered:
    """Try each range estimator, then leave the most sensitive layers in float, the fewest that suffice."""
    if not samples.calibration:
        raise InputError(f"{precision} needs at least 2 frames: one to calibrate on, and one to check on.")
    graph, reference = GraphIndex(model), _open(model)
    baseline = Baseline(reference, samples, max_drop_points)
    builds, unsafe = _builds(model, precision, target, samples)
    layers = lay_out(graph, target, unsafe).layers
    if not layers:
        raise ParityError(f"No layer of this model can run in {precision}. Set `precision` to fp32.")

    @cache
    def attempt(method: str, kept: tuple[str, ...]) -> Parity:
        parity = baseline.compare(_open(builds[method](kept)))
        logger.info("%s, %d layers in float: %s", method, len(kept), "; ".join(parity.faults) or "passed")
        return parity

    kept: tuple[str, ...] = ()
    method = next((name for name in builds if attempt(name, kept).passed), None)
    if method is None:
        method = best = min(builds, key=lambda name: _error(attempt(name, ())))
        ranked = _by_sensitivity(builds[best], layers, reference, samples, on_progress)
        count = _fewest(lambda n: attempt(best, ranked[:n]).passed, len(ranked) - 1)
        if count is None:
            raise ParityError(
                f"{precision} cannot keep this model's detections, even with all but one layer in float. "
                f"With none in float: {attempt(best, ()).explain()}\nNothing was written. "
                "Use a higher `precision`, more frames in `data` or a larger `max_ap_drop_points`."
            )
        kept = ranked[:count]
    work = graph.multiplications()
    in_float = [name for name in work if name in unsafe or name in kept]
    share = sum(work[name] for name in in_float) / sum(work.values())
    return Lowered(builds[method](kept), attempt(method, kept), baseline.labelled, method, in_float, share)


class Baseline:
    """The FP32 graph's results on the held-out frames. Without labels, its confident detections stand in."""

    def __init__(self, reference: Backend, samples: Samples, max_drop_points: float | None) -> None:
        spec, self._max_drop_points = reference.spec, max_drop_points
        self._frames = {"with every sensor": samples.held_out}
        for sensor in ("color", "depth") if spec.inputs == "both" else ():
            self._frames[f"without {sensor}"] = [without_sensor(one, sensor) for one in samples.held_out]
        self.labelled = bool(samples.truths and set(samples.labels) & set(spec.labels))
        self._labels = samples.labels if self.labelled else spec.labels
        self._expected = {condition: self._predict(reference, condition) for condition in self._frames}
        self._scored: dict[str, tuple[Sequence[Truth], float]] = {}
        for condition, expected in self._expected.items():
            truths = (self.labelled and samples.truths) or [_as_truth(one.detections) for one in expected]
            if sum(np.count_nonzero(~one.ignored) for one in truths) >= _LEAST_OBJECTS:
                self._scored[condition] = truths, self._ap(expected, truths)

    def compare(self, model: Backend) -> Parity:
        precision = model.spec.precision
        found = {condition: self._predict(model, condition) for condition in self._frames}
        frames = [
            compare_predictions(*pair, precision)
            for condition, expected in self._expected.items()
            for pair in zip(expected, found[condition], strict=True)
        ]
        parity = conclude("fp32", precision, frames)
        for condition, (truths, ap) in self._scored.items():
            change = Interval.exact(self._ap(found[condition], truths) - ap)
            parity = parity.with_ap(ap, change, condition, self._max_drop_points)
        return parity

    def _predict(self, backend: Backend, condition: str) -> list[Prediction]:
        predictions = predict(backend, self._frames[condition], EVALUATION_THRESHOLD)
        return [one._replace(name=f"{one.name} {condition}") for one in predictions]

    def _ap(self, predictions: Sequence[Prediction], truths: Sequence[Truth]) -> float:
        accuracy = evaluate([one.detections for one in predictions], truths, self._labels)
        return accuracy.ap if self.labelled else float(accuracy.by_threshold[_UNLABELLED_THRESHOLDS].mean())


def _as_truth(found: Detections) -> Truth:
    """Detections near the threshold are ignore regions, since noise moves them to either side of it."""
    found = found[found.scores >= DEFAULT_THRESHOLD * 0.75]
    return Truth(found.boxes, found.class_ids, found.scores < DEFAULT_THRESHOLD * 1.25)


def _builds(
    model: onnx.ModelProto, precision: Precision, target: Target, samples: Samples
) -> tuple[dict[str, Build], set[str]]:
    """The ways to lower the graph, by name, and the nodes that FP16's range rules out."""
    spec, rules = spec_of(model), TARGETS[target]
    inputs = [frame_inputs(frame, spec)[0] for frame in with_sensors_out(samples.calibration, spec)]
    unsafe = unsafe_nodes(model, inputs) if rules.has_fp16 else set()
    if precision == "fp16":
        return {"fp16": lambda kept: to_fp16(model, {*unsafe, *kept})}, unsafe
    logger.info("Collecting INT8 ranges on %d frames.", len(samples.calibration))
    histograms = collect_histograms(model, lay_out(GraphIndex(model), target).tensors, inputs)

    @cache
    def ranges(method: str) -> dict[str, Range]:
        return {name: ESTIMATORS[method](found, rules.symmetric) for name, found in histograms.items()}

    def build(method: str, kept: Collection[str]) -> onnx.ModelProto:
        quantized = quantize(model, target, ranges(method), {*unsafe, *kept})
        # Under strong typing, what is not INT8 would otherwise run in FP32.
        return to_fp16(quantized, unsafe) if rules.has_fp16 else quantized

    return {method: partial(build, method) for method in ESTIMATORS}, unsafe


def _by_sensitivity(
    build: Build, layers: list[str], reference: Backend, samples: Samples, on_progress: OnProgress | None
) -> tuple[str, ...]:
    """The layers, first those that do the most harm when they alone are lowered."""
    spaced = samples.calibration[:: max(1, len(samples.calibration) // _SENSITIVITY_FRAMES)]
    frames = list(with_sensors_out(spaced[:_SENSITIVITY_FRAMES], reference.spec))
    expected, harms = list(predict(reference, frames)), {}
    for layer in counted(layers, "ranking layers", on_progress):
        found = predict(_open(build([other for other in layers if other != layer])), frames)
        errors = (compare_outputs(a.outputs, b.outputs, "int8") for a, b in zip(expected, found, strict=True))
        total = sum(errors, Errors())
        harms[layer] = _error(total) if total.finite else np.inf
    return tuple(sorted(layers, key=harms.__getitem__, reverse=True))


def _fewest(suffices: Callable[[int], bool], most: int) -> int | None:
    """Double, then bisect. The answer was always tried, so a result that is not monotonic cannot mislead."""
    failed, count = 0, min(1, most)
    while not suffices(count):
        if count == most:
            return None
        failed, count = count, min(2 * count, most)
    return bisect_left(range(count), True, lo=min(failed + 1, count), key=suffices)


def _error(found: Errors | Parity) -> float:
    return found.score_drift + 1 - found.mean_iou


def _open(model: onnx.ModelProto) -> Backend:
    rounds = TARGETS[spec_of(model).target].has_fp16 and spec_of(model).precision != "fp32"
    return OnnxRuntimeBackend((emulated(model) if rounds else model).SerializeToString())
