"""Every parameter of `Gates`, from what the experts make of labelled frames, most of them damaged."""

import logging
import warnings
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch

from rgbd_edge.core.boxes import box_area, box_iou, shared_area, suppress
from rgbd_edge.core.damage import random_damage
from rgbd_edge.core.detections import Truth
from rgbd_edge.core.errors import InputError
from rgbd_edge.core.frame import Frame
from rgbd_edge.core.model_files import is_checkpoint
from rgbd_edge.core.onnx_file import read_onnx, spec_of
from rgbd_edge.core.resize import Placement, at_input_scale, frame_inputs, place
from rgbd_edge.datasets.dataset import SENSORS, Dataset, spread
from rgbd_edge.models.gated import LEARNED_RULES, Rule
from rgbd_edge.models.gated.gates import (
    FUSED,
    KNOTS,
    Candidates,
    Gates,
    Trust,
    log_scale,
    logit,
    sample,
    usable_shares,
)
from rgbd_edge.models.gated.network import Evidence, ExpertSpec, Gated, GatedOptions, OnnxNetwork
from rgbd_edge.models.network import Network

_logger = logging.getLogger(__name__)

LEAST_OBJECTS = 10
LEAST_DETECTIONS = 20  # right ones, and wrong ones, of each expert
_HIT_IOU = 0.5
_LEAST_SHARE = 0.01
_LEAST_TOLERANCE = 0.15  # an object has some depth of its own
_LEAST_GATE = 0.01  # a distrusted expert's boxes keep their order
LEAST_BINS = 8  # the kernel has five parameters
_LEAST_WEIGHT = 0.05  # of a bin, in observations


class Observation(NamedTuple):
    """One frame. `truth` is in the gated model's input pixels and class ids."""

    evidence: Evidence
    truth: Truth
    clean: bool


class _Judged(NamedTuple):
    """An expert's detections. `ious` is 0 for a wrong one; `found` is (objects, 2): its score and IoU."""

    scores: np.ndarray
    ious: np.ndarray
    cues: np.ndarray
    found: np.ndarray


def read_expert(path: Path, sensor: str, load: Callable[[Path], Network]) -> Network:
    """`load` opens a checkpoint."""
    if is_checkpoint(path):
        network = load(path)
    else:
        file = torch.from_numpy(np.fromfile(path, np.uint8))
        network = OnnxNetwork(spec_of(read_onnx(path), path).replace(fp32_nodes=()), len(file))
        network.load_state_dict({"file": file})
    if network.spec.inputs != sensor:
        raise InputError(
            f"The {sensor} expert must read {sensor} alone, and {path} reads {network.spec.inputs}. Give the "
            f"color expert first, then the depth expert. To train one, fit a model on {sensor} alone."
        )
    if network.spec.precision != "fp32":
        raise InputError(f"{path} is {network.spec.precision}. Give its checkpoint or its FP32 export.")
    return network


def join_experts(color: Network, depth: Network, dataset: Dataset, rule: Rule, candidates: int) -> Gated:
    """A model for the classes that all three name, whose gates are still to be fitted."""
    known = color.spec.labels, depth.spec.labels
    labels = tuple(name for name in dataset.labels if all(name in names for names in known))
    if not labels:
        color_names, depth_names, names = (", ".join(one[:10]) for one in (*known, dataset.labels))
        raise InputError(
            f"No class is shared by the color expert ({color_names}), the depth expert ({depth_names}) and "
            f"the dataset ({names}). Classes are matched by name: rename them, or train on this dataset."
        )
    if left_out := {*known[0], *known[1], *dataset.labels} - {*labels}:
        _logger.warning(
            "The model will find only %s: an expert or the dataset lacks the %d other classes.",
            ", ".join(labels),
            len(left_out),
        )
    color_spec, depth_spec = (
        ExpertSpec(one.spec, len(one.file) if isinstance(one, OnnxNetwork) else 0) for one in (color, depth)
    )
    trust = Trust((1.0, 1.0)) if rule in LEARNED_RULES else None
    options = GatedOptions(color_spec, depth_spec, dataset[0].frame.size_px, rule, candidates, trust)
    network = Gated(options.spec(labels), lambda spec: color if spec.uses_color else depth).eval()
    network.color.network, network.depth.network = color, depth
    return network


@torch.no_grad()
def evidence_of(network: Gated, frame: Frame) -> tuple[Evidence, Placement]:
    inputs, placement = frame_inputs(frame, network.spec)
    return network.evidence(*map(torch.from_numpy, inputs.values())), placement


def observe(
    network: Gated, dataset: Dataset, samples: int, rng: np.random.Generator
) -> Iterator[Observation]:
    """Each frame once as it is, then its damaged copies."""
    spec = network.spec
    class_ids = np.array([spec.labels.index(name) if name in spec.labels else -1 for name in dataset.labels])
    indices = spread(len(dataset), max(1, samples // 4))
    for index in indices:
        labelled = dataset[index]
        placement, truth = place(labelled.frame.size_px, spec.size_px, spec.resize), labelled.truth
        kept = class_ids[truth.class_ids] >= 0
        boxes = placement.to_input(truth.boxes[kept]).astype(np.float32)
        truth = Truth(boxes, class_ids[truth.class_ids[kept]], truth.ignored[kept])
        small = at_input_scale(labelled.frame, spec)
        for copy in range(max(1, samples // len(indices))):
            frame = random_damage(rng).apply(small, rng) if copy else small
            yield Observation(evidence_of(network, frame)[0], truth, clean=not copy)


def usual_shares(frames: Sequence[Observation]) -> tuple[float, float]:
    """Of usable color and of valid depth, among the frames that have any."""
    shares = torch.stack([usable_shares(one.evidence[0]) for one in frames])
    color, depth = (
        shares.where(shares > _LEAST_SHARE, torch.nan).nanmedian(dim=0).values.nan_to_num(1).tolist()
    )
    return color, depth


@torch.no_grad()
def fit_parameters(network: Gated, observations: Sequence[Observation]) -> None:
    gates = network.gates
    _fit_ranges(gates, [one for one in observations if one.clean])
    tables, found, errors = [], [], []
    for index, sensor in enumerate(SENSORS):
        judged = _joined(_judge(network, one, gates.best(one.evidence[1:][index])) for one in observations)
        gates.platt[index] = _platt(sensor, judged)
        chances, object_chances = (
            gates.calibrated(torch.from_numpy(scores), index).numpy()
            for scores in (judged.scores, judged.found[:, 0])
        )
        # Weighting by score needs no threshold, and counts the detections that a user would see.
        table = fit_table(
            f"precision gate of {sensor}", judged.cues, chances * _quality(judged.ious), chances
        )
        tables.append((table / table.max()).clip(min=_LEAST_GATE))
        found.append(object_chances * _quality(judged.found[:, 1]))
        errors.append(np.average((1 - judged.ious) ** 2, weights=chances * (judged.ious > 0)) + 1e-4)
    only_color, only_depth = found[0] * (1 - found[1]), found[1] * (1 - found[0])
    cues = np.concatenate([_cues(gates, one, *_objects(one.truth)) for one in observations])
    importance = fit_table("importance gate", cues, only_depth, only_color + only_depth)
    tables.append(importance.clip(_LEAST_GATE, 1 - _LEAST_GATE))
    gates.tables.copy_(torch.from_numpy(np.stack(tables, axis=3)))
    gates.depth_importance.fill_(float(only_depth.sum() / (only_color + only_depth).sum()))
    gates.tightness.copy_(torch.tensor([min(errors) / error for error in errors]))
    # Gates only ever lower a score, so a sensor's loss would drop right boxes under a user's threshold.
    fused = (
        (one, Candidates(*(rows[0] for rows in gates.mixture(*one.evidence)[:3]))) for one in observations
    )
    gates.platt[FUSED] = _platt("fused", _joined(_judge(network, *pair) for pair in fused))


def _joined(frames: Iterable[_Judged]) -> _Judged:
    return _Judged(*map(np.concatenate, zip(*frames, strict=True)))


def _quality(ious: np.ndarray) -> np.ndarray:
    """About the share of AP's ten overlap thresholds that a box passes."""
    return ((ious - 0.45) / 0.5).clip(0, 1)


def _objects(truth: Truth) -> tuple[np.ndarray, np.ndarray]:
    return truth.boxes[~truth.ignored], truth.class_ids[~truth.ignored]


def _cues(gates: Gates, frame: Observation, boxes: np.ndarray, class_ids: np.ndarray) -> np.ndarray:
    if not len(boxes):
        return np.empty((0, 3), np.float32)
    return gates.cues(frame.evidence[0], torch.tensor(boxes), torch.tensor(class_ids), gates.size_px).numpy()


def _fit_ranges(gates: Gates, frames: Sequence[Observation]) -> None:
    rows = []
    for frame in frames:
        boxes, class_ids = map(torch.tensor, _objects(frame.truth))
        if len(boxes):
            _, valid, log_range = sample(frame.evidence[0], boxes, gates.size_px)
            middle = log_range.where(valid > 0.5, torch.nan).nanmedian(dim=1).values
            rows += torch.stack([class_ids, log_scale(boxes), middle], dim=1)[middle.isfinite()].tolist()
    if len(rows) < LEAST_OBJECTS:
        raise InputError(
            f"The gates need at least {LEAST_OBJECTS} labelled objects with depth, and these frames hold "
            f"{len(rows)}. Label more frames that the experts did not train on."
        )
    kinds, scales, ranges = np.array(rows).T
    members = kinds[:, None] == np.arange(len(gates.cues.intercepts))
    # The last row pulls the slope toward a pinhole camera's -1, which decides it where sizes hardly vary.
    design = np.vstack([np.column_stack([members, scales]), np.eye(members.shape[1] + 1)[-1]])
    solution = np.linalg.lstsq(design, np.append(ranges, -1), rcond=None)[0]
    intercepts, slope = solution[:-1], solution[-1]
    intercepts[~members.any(axis=0)] = np.mean(ranges - slope * scales)
    gates.cues.intercepts.copy_(torch.from_numpy(intercepts))
    gates.cues.slope.fill_(slope)
    gates.cues.tolerance.fill_(max(2 * np.std(design[:-1] @ solution - ranges), _LEAST_TOLERANCE))


def _judge(network: Gated, frame: Observation, candidates: Candidates) -> _Judged:
    """Suppress as a detector would, then give each object to the best-scored box on it."""
    boxes, scores, class_ids = (values.numpy() for values in candidates)
    kept = suppress(boxes, scores, class_ids, network.spec.nms_iou or 1)
    boxes, scores, class_ids = boxes[kept], scores[kept], class_ids[kept]
    objects, kinds = _objects(frame.truth)
    ious, found = np.zeros(len(boxes)), np.zeros((len(objects), 2), np.float32)
    overlaps = box_iou(boxes, objects) * (class_ids[:, None] == kinds)
    for row in np.flatnonzero((overlaps >= _HIT_IOU).any(axis=1)):
        column = overlaps[row].argmax()
        if overlaps[row, column] >= _HIT_IOU:
            ious[row] = overlaps[row, column]
            found[column] = scores[row], ious[row]
            overlaps[:, column] = 0
    covered = shared_area(boxes, frame.truth.boxes[frame.truth.ignored]).max(axis=1, initial=0)
    counts = (ious > 0) | (covered <= _HIT_IOU * box_area(boxes))
    cues = _cues(network.gates, frame, boxes[counts], class_ids[counts])
    return _Judged(scores[counts], ious[counts], cues, found)


def _platt(sensor: str, judged: _Judged) -> torch.Tensor:
    from sklearn.linear_model import LogisticRegression

    hits = judged.ious > 0
    if min(hits.sum(), (~hits).sum()) < LEAST_DETECTIONS:
        raise InputError(
            f"The {sensor} expert's gate needs at least {LEAST_DETECTIONS} right and as many wrong "
            f"detections, and has {hits.sum()} and {(~hits).sum()}. Raise `samples`, label more frames, or "
            "train that expert on scenes like these."
        )
    line = LogisticRegression().fit(logit(torch.from_numpy(judged.scores)).numpy()[:, None], hits)
    if line.coef_.item() <= 0:
        raise InputError(
            f"The {sensor} expert's right boxes score no higher than its wrong ones. Train it more."
        )
    return torch.tensor([line.coef_.item(), line.intercept_.item()])


def fit_table(name: str, cues: np.ndarray, successes: np.ndarray, trials: np.ndarray) -> np.ndarray:
    """The share of successes at each knot, by a Gaussian process. Binning keeps that to 125 points."""
    from sklearn.exceptions import ConvergenceWarning
    from sklearn.gaussian_process import GaussianProcessRegressor
    from sklearn.gaussian_process.kernels import ConstantKernel, Matern, WhiteKernel

    shape = (KNOTS,) * 3
    bins = np.ravel_multi_index(tuple(np.rint(cues.T * (KNOTS - 1)).astype(int)), shape, mode="clip")
    weights, sums, *moments = (
        np.bincount(bins, values, KNOTS**3) for values in (trials, successes, *(cues.T * trials))
    )
    seen = weights >= _LEAST_WEIGHT
    if seen.sum() < LEAST_BINS:
        raise InputError(
            f"The {name} needs samples at {LEAST_BINS} different levels of damage, and has them at "
            f"{seen.sum()}. Raise `samples`, or label more frames."
        )
    weights, sums = weights[seen], sums[seen]
    mean = sums.sum() / weights.sum()
    kernel = ConstantKernel(0.1, (1e-3, 1)) * Matern([1.0] * 3, (0.3, 10), nu=1.5) + WhiteKernel(
        1e-3, (1e-4, 1)
    )
    # A share of n trials has a variance of up to 1 / 4n.
    process = GaussianProcessRegressor(kernel, alpha=0.25 / (weights + 1))
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", ConvergenceWarning)  # a cue that says nothing ends at its bound
        process.fit(np.stack(moments, axis=1)[seen] / weights[:, None], sums / weights - mean)
    knots = np.indices(shape).reshape(3, -1).T / (KNOTS - 1)
    return (process.predict(knots) + mean).clip(0, 1).reshape(shape)
