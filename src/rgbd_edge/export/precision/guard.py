"""Lowering a graph's precision only as far as its accuracy allows."""

import logging
import math
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, field, replace
from functools import cache, partial
from typing import Any

import numpy as np
import onnx

from rgbd_edge.bench.accuracy import evaluate
from rgbd_edge.core.backend import Backend
from rgbd_edge.core.boxes import EVALUATION_THRESHOLD
from rgbd_edge.core.candidates import TOLERANCES, Errors, compare_outputs
from rgbd_edge.core.damage import with_sensors_out, without_sensor
from rgbd_edge.core.detections import Detections, Truth
from rgbd_edge.core.errors import InputError, ParityError
from rgbd_edge.core.frame import Frame
from rgbd_edge.core.onnx_file import spec_of
from rgbd_edge.core.parity import (
    Interval,
    Parity,
    Prediction,
    compare_predictions,
    compared_from,
    conclude,
    predict,
)
from rgbd_edge.core.progress import OnProgress, counted
from rgbd_edge.core.resize import frame_inputs
from rgbd_edge.core.spec import MAX_SIDE_PX, ModelSpec, Precision, Target
from rgbd_edge.datasets.dataset import sensors_in, spread
from rgbd_edge.export.graph import GraphIndex
from rgbd_edge.export.precision.balancing import balance_channels
from rgbd_edge.export.precision.fp16 import emulated, to_fp16, unsafe_nodes
from rgbd_edge.export.precision.int8 import lay_out, quantize
from rgbd_edge.export.precision.ranges import ESTIMATORS, Range, collect_histograms
from rgbd_edge.export.precision.targets import TARGETS
from rgbd_edge.export.samples import Samples
from rgbd_edge.runtime.backends.onnx_runtime import OnnxRuntimeBackend

logger = logging.getLogger(__name__)

_SENSITIVITY_FRAMES = 4
# Work is bounded in multiplications and not in seconds, so that every machine writes the same file.
_RANKING_WORK = 6e11
_CALIBRATION_WORK = 1.5e11
_LEAST_GROUPS, _LEAST_CALIBRATION_INPUTS = 12, 16
_MOST_FLOAT_SHARE = 0.75  # of the multiplications. Beyond it, a lower precision gains next to nothing.
_HOPELESS = 1.5  # times a limit, on a quarter of the frames
_DARKEST_COLOR = 32  # of 255, at the 99th percentile
_LEAST_OBJECTS = 10  # with fewer, one box is worth over 10 points
_LEAST_AP = TOLERANCES["int8"].ap_drop_points / 100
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
    *,
    own_data: bool = True,
) -> Lowered:
    """Try the range estimators, best first, then leave the fewest sensitive layers in float that suffice.

    Without `own_data`, the frames are simulated, and may hold nothing that the model knows.
    """
    if not samples.calibration:
        raise InputError(f"{precision} needs at least 2 frames: one to calibrate on, and one to check on.")
    graph, reference = GraphIndex(model), _open(model)
    work = graph.multiplications()
    if not (layers := lay_out(graph, target).layers):
        raise ParityError(f"This model has no convolution to run in {precision}. Set `precision` to fp32.")
    baseline = Baseline(reference, samples, max_drop_points, on_progress)
    if max_drop_points != math.inf and (own_data or precision == "int8"):
        baseline.require_objects(precision)
    if precision == "int8":
        _require_every_sensor(samples.calibration, reference.spec)
    builds, unsafe = _builds(model, precision, target, samples, sum(work.values()), on_progress)
    layers = [name for name in layers if name not in unsafe]
    if not layers:
        raise ParityError("Every layer of this model has values beyond FP16. Set `precision` to fp32.")

    def float_share(kept: Collection[str]) -> float:
        return sum(work[name] for name in {*unsafe, *kept} & work.keys()) / sum(work.values())

    @cache
    def attempt(method: str, kept: tuple[str, ...]) -> Parity:
        parity = baseline.compare(_open(builds[method](kept)))
        logger.info("%s, %d layers in float: %s", method, len(kept), "; ".join(parity.faults) or "passed")
        return parity

    kept: tuple[str, ...] = ()
    methods = list(builds)
    if len(methods) > 1:
        probe = _Probe(reference, samples, _SENSITIVITY_FRAMES)
        methods.sort(key=lambda name: probe.harm(builds[name](kept)))
    method = next((name for name in methods if attempt(name, kept).passed), None)
    if method is None:
        method = best = min(builds, key=lambda name: _error(attempt(name, ())))
        ranked = _by_sensitivity(builds[best], layers, reference, samples, sum(work.values()), on_progress)
        worthwhile = sum(float_share(ranked[:n]) <= _MOST_FLOAT_SHARE for n in range(1, len(ranked)))
        most = max(worthwhile, len(ranked) // 2)
        count = _fewest(lambda n: attempt(best, ranked[:n]).passed, most)
        if count is None:
            raise ParityError(
                f"{precision} cannot keep this model's detections. Even with its {most} most sensitive "
                f"layers in float, which do {float_share(ranked[:most]):.0%} of the multiplications, "
                f"{attempt(best, ranked[:most]).explain()}\nNothing was written. "
                "Use a higher `precision`, more frames in `data` or a larger `max_ap_drop_points`."
            )
        kept = ranked[:count]
    in_float = [name for name in work if name in unsafe or name in kept]
    parity = attempt(method, kept)
    return Lowered(builds[method](kept), parity, baseline.labelled, method, in_float, float_share(kept))


class Baseline:
    """The FP32 graph's results on the held-out frames. Without labels, its confident detections stand in."""

    def __init__(
        self,
        reference: Backend,
        samples: Samples,
        max_drop_points: float | None,
        on_progress: OnProgress | None,
    ) -> None:
        spec, self._max_drop_points, self._on_progress = reference.spec, max_drop_points, on_progress
        self._threshold, self._count = compared_from(spec), len(samples.held_out)
        conditions = {"with every sensor": samples.held_out}
        if spec.inputs == "both":
            conditions["without color"] = [without_sensor(one, "color") for one in samples.held_out]
            conditions["without depth"] = [without_sensor(one, "depth") for one in samples.held_out]
        self._frames = [
            replace(frame, name=f"{frame.name} {condition}")
            for condition, frames in conditions.items()
            for frame in frames
        ]
        self.labelled = bool(samples.truths and set(samples.labels) & set(spec.labels))
        self._labels = samples.labels
        self._expected = list(self._predict(reference, range(len(self._frames))).values())
        self._objects: list[int] = []
        self._scored: dict[str, tuple[slice, Sequence[Truth], float]] = {}
        for number, condition in enumerate(conditions):
            expected = self._expected[rows := slice(number * self._count, (number + 1) * self._count)]
            own = [_as_truth(one.detections, self._threshold) for one in expected]
            truths = (self.labelled and samples.truths) or own
            self._objects.append(sum(int((~one.ignored).sum()) for one in truths))
            if self._objects[-1] >= _LEAST_OBJECTS:
                self._scored[condition] = rows, truths, self._ap(expected, truths)

    def require_objects(self, precision: Precision) -> None:
        """FP16 learns nothing from the frames, so a few boxes show that it works. INT8 needs AP."""
        objects, least = self._objects[0], _LEAST_OBJECTS if precision == "int8" else 1
        if objects < least:
            finder = "The labels show" if self.labelled else "The model is sure of"
            cause = (
                f"{finder} {objects} objects in the {self._count} frames to check on, and it takes {least}"
            )
        elif precision == "int8" and (ap := next(iter(self._scored.values()))[2]) <= _LEAST_AP:
            cause = f"The model's own AP on these frames is {ap:.3f}, so it has none to lose"
        else:
            return
        raise ParityError(
            f"What {precision} costs cannot be measured. {cause}. Nothing was written. "
            "Give `data` in which the model finds its objects."
        )

    def compare(self, model: Backend) -> Parity:
        """A graph that is far off on a quarter of the frames is not run on the rest."""
        precision, everything = model.spec.precision, range(len(self._frames))
        found = self._predict(model, everything[::4])
        frames = {n: compare_predictions(self._expected[n], one, precision) for n, one in found.items()}
        errors = sum((one.errors for one in frames.values()), Errors())
        if max(errors.shares_of_limits(precision))[0] > _HOPELESS:
            return conclude("fp32", precision, list(frames.values()), threshold=self._threshold)
        rest = self._predict(model, [n for n in everything if n not in found])
        frames |= {n: compare_predictions(self._expected[n], one, precision) for n, one in rest.items()}
        found |= rest
        parity = conclude("fp32", precision, [frames[n] for n in everything], threshold=self._threshold)
        for condition, (rows, truths, ap) in self._scored.items():
            change = Interval.exact(self._ap([found[n] for n in everything[rows]], truths) - ap)
            parity = parity.with_ap(ap, change, condition, self._max_drop_points)
        return parity

    def _predict(self, backend: Backend, rows: Sequence[int]) -> dict[int, Prediction]:
        frames = counted(
            [self._frames[n] for n in rows], f"running {backend.spec.precision}", self._on_progress
        )
        return dict(zip(rows, predict(backend, frames, EVALUATION_THRESHOLD), strict=True))

    def _ap(self, predictions: Sequence[Prediction], truths: Sequence[Truth]) -> float:
        detections = [one.detections for one in predictions]
        if self.labelled:
            return evaluate(detections, truths, self._labels).ap
        # A model of many classes sees most of them once or twice, and a mean over classes would hang on those
        # few boxes. So each class is moved to a strip of its own, and all are scored as one.
        found = [one.replace(**_side_by_side(one), class_names=("any",)) for one in detections]
        accuracy = evaluate(found, [replace(one, **_side_by_side(one)) for one in truths], ("any",))
        return float(accuracy.by_threshold[_UNLABELLED_THRESHOLDS].mean())


def _side_by_side(boxes: Detections | Truth) -> dict[str, Any]:
    shifts_px = boxes.class_ids[:, None] * np.array([2.0 * MAX_SIDE_PX, 0] * 2)
    return {"boxes": boxes.boxes + shifts_px, "class_ids": np.zeros_like(boxes.class_ids)}


def _as_truth(found: Detections, threshold: float) -> Truth:
    """Detections near the threshold are ignore regions, since noise moves them to either side of it."""
    found = found[found.scores >= threshold * 0.75]
    return Truth(found.boxes, found.class_ids, found.scores < threshold * 1.25)


def _require_every_sensor(frames: Sequence[Frame], spec: ModelSpec) -> None:
    """Ranges from a sensor that shows nothing would clip all that it shows later."""
    lit = (one.color is not None and np.percentile(one.color, 99) >= _DARKEST_COLOR for one in frames)
    for sensor, used, seen in (
        ("color is black", spec.uses_color, lit),
        ("depth is missing", spec.uses_depth, ("depth" in sensors_in(one) for one in frames)),
    ):
        if used and not any(seen):
            raise ParityError(
                f"INT8 takes its ranges from `data`, and {sensor} in all of it. Nothing was written. "
                "Give frames in which every sensor that the model reads is working."
            )


def _builds(
    model: onnx.ModelProto,
    precision: Precision,
    target: Target,
    samples: Samples,
    work: int,
    on_progress: OnProgress | None,
) -> tuple[dict[str, Build], set[str]]:
    """The ways to lower the graph, by name, and the nodes that FP16's range rules out."""
    spec, rules = spec_of(model), TARGETS[target]
    affordable = max(_LEAST_CALIBRATION_INPUTS, int(_CALIBRATION_WORK / work))
    frames = [samples.calibration[n] for n in spread(len(samples.calibration), affordable)]
    inputs = [frame_inputs(frame, spec)[0] for frame in with_sensors_out(frames, spec)]
    model = balance_channels(model, inputs) if precision == "int8" else model
    unsafe = (
        unsafe_nodes(model, counted(inputs, "checking FP16's range", on_progress))
        if rules.has_fp16
        else set()
    )
    if precision == "fp16":
        return {"fp16": lambda kept: to_fp16(model, {*unsafe, *kept})}, unsafe
    logger.info("Collecting INT8 ranges on %d frames.", len(frames))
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
    build: Build,
    layers: list[str],
    reference: Backend,
    samples: Samples,
    work: int,
    on_progress: OnProgress | None,
) -> tuple[str, ...]:
    """The layers, first those that do the most harm when they alone are lowered.

    A large model is ranked on fewer frames, and a very large one in groups of neighbors.
    """
    runs = int(_RANKING_WORK / work)
    count = min(_SENSITIVITY_FRAMES, max(2, runs // len(layers)))
    probe = _Probe(reference, samples, count)
    size = math.ceil(len(layers) / max(_LEAST_GROUPS, runs // len(probe.frames)))
    groups = [layers[first : first + size] for first in range(0, len(layers), size)]
    harms: dict[str, float] = {}
    for group in counted(groups, "ranking layers", on_progress):
        harms |= dict.fromkeys(group, probe.harm(build([other for other in layers if other not in group])))
    return tuple(sorted(layers, key=harms.__getitem__, reverse=True))


class _Probe:
    """A quick comparison with FP32, on the calibration frames that hold the most."""

    def __init__(self, reference: Backend, samples: Samples, count: int) -> None:
        spaced = [samples.calibration[n] for n in spread(len(samples.calibration), 4 * count)]
        scores = [-one.detections.scores.sum() for one in predict(reference, spaced)]
        busiest = [spaced[n] for n in np.argsort(scores, kind="stable")[:count]]
        self.frames = list(with_sensors_out(busiest, reference.spec))
        self._expected = list(predict(reference, self.frames))

    def harm(self, model: onnx.ModelProto) -> float:
        pairs = zip(self._expected, predict(_open(model), self.frames), strict=True)
        total = sum((compare_outputs(a.outputs, b.outputs, "int8") for a, b in pairs), Errors())
        return _error(total) if total.finite else math.inf


def _fewest(suffices: Callable[[int], bool], most: int) -> int | None:
    """Try the most first, to give up early. Then quadruple, and bisect to within a quarter.

    The answer was always tried, so a result that is not monotonic cannot mislead.
    """
    if not (suffices(min(1, most)) or suffices(most)):
        return None
    failed, count = 0, min(1, most)
    while not suffices(count):
        failed, count = count, min(4 * count, most)
    while count - failed > max(1, count // 4):
        middle = (failed + count) // 2
        failed, count = (failed, middle) if suffices(middle) else (middle, count)
    return count


def _error(found: Errors | Parity) -> float:
    return found.score_drift + 1 - found.mean_iou


def _open(model: onnx.ModelProto) -> Backend:
    rounds = TARGETS[spec_of(model).target].has_fp16 and spec_of(model).precision != "fp32"
    return OnnxRuntimeBackend((emulated(model) if rounds else model).SerializeToString())
