"""Every parameter of `Gates`, from what the experts made of labelled frames."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np
import torch

from rgbd_edge.core.boxes import box_area, box_iou, shared_area, suppress
from rgbd_edge.core.detections import Truth
from rgbd_edge.core.errors import InputError
from rgbd_edge.models.cues import log_scale, sample
from rgbd_edge.models.gated import Evidence, Gated
from rgbd_edge.models.gates import FUSED, Candidates, Gates, logit
from rgbd_edge.train.gate_tables import fit_table

SENSORS = ("color", "depth")
LEAST_OBJECTS = 10
LEAST_DETECTIONS = 20  # right ones, and wrong ones, of each expert
_HIT_IOU = 0.5
_LEAST_TOLERANCE = 0.15  # an object has some depth of its own
_LEAST_GATE = 0.01  # a distrusted expert's boxes keep their order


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


@torch.no_grad()
def fit_parameters(network: Gated, observations: Sequence[Observation]) -> None:
    gates = network.gates
    _fit_ranges(gates, [one for one in observations if one.clean])
    tables, found, errors = [], [], []
    for index, sensor in enumerate(SENSORS):
        judged = _joined(_judge(network, one, one.evidence[1:][index]) for one in observations)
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
    fused = ((one, Candidates(*(rows[0] for rows in gates(*one.evidence)[:3]))) for one in observations)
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
            f"detections, and has {hits.sum()} and {(~hits).sum()}. Raise --samples, label more frames, or "
            "train that expert on scenes like these."
        )
    line = LogisticRegression().fit(logit(torch.from_numpy(judged.scores)).numpy()[:, None], hits)
    if line.coef_.item() <= 0:
        raise InputError(
            f"The {sensor} expert's right boxes score no higher than its wrong ones. Train it more."
        )
    return torch.tensor([line.coef_.item(), line.intercept_.item()])
