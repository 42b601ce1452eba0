"""Linear SVMs over sliding windows: hard negatives, Platt scaling, and adapting color's SVM to depth."""

import warnings
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from rgbd_edge.core.boxes import box_area, box_iou, shared_area
from rgbd_edge.core.detections import Truth
from rgbd_edge.models.combo_hod.network import CHANNELS, ScalePyramid, mirrored

_C = 0.01  # Dalal and Triggs's
_POSITIVE_IOU, _NEGATIVE_IOU = 0.7, 0.4
_MINING_ROUNDS = 2
_NEGATIVES_PER_ROUND = 600  # at least; large datasets take a few from each frame
_NEGATIVES_PER_FRAME = 8
_FOLDS = 3
_RANKED_NEGATIVES = 100  # of a held-out frame; the others are too easy to matter
_BETAS = np.linspace(0, 1, 11)


@dataclass(frozen=True, eq=False)
class View:
    """One sensor's picture of one frame, with its windows sorted for one class."""

    pyramid: ScalePyramid
    blocks: Tensor
    positives: np.ndarray
    negatives: np.ndarray

    def descriptors(self, windows: np.ndarray) -> Tensor:
        rows, columns = self.pyramid.window_blocks
        top, left = torch.from_numpy(self.pyramid.places[windows]).T
        return self.blocks[0].unfold(1, rows, 1).unfold(2, columns, 1)[:, top, left].transpose(0, 1).float()

    def scores(self, svm: np.ndarray) -> np.ndarray:
        """Of every window. An SVM is its weights followed by its bias."""
        weights = torch.tensor(svm[:-1], dtype=torch.float32).view(1, CHANNELS, *self.pyramid.window_blocks)
        return self.pyramid.windows(F.conv2d(self.blocks.float(), weights))[0, :, 0].numpy() + float(svm[-1])


def view_for_class(pyramid: ScalePyramid, blocks: Tensor, truth: Truth, class_id: int) -> View:
    """`truth` is in input pixels. Each object gets at least its best window, unless none comes near."""
    boxes = pyramid.boxes_px
    overlaps = box_iou(boxes, truth.boxes[(truth.class_ids == class_id) & ~truth.ignored])
    best = overlaps.max(axis=0)
    positive = ((overlaps >= np.minimum(best, _POSITIVE_IOU)) & (best > _NEGATIVE_IOU)).any(axis=1)
    unsure = (shared_area(boxes, truth.boxes[truth.ignored]) > box_area(boxes)[:, None] / 2).any(axis=1)
    negative = (overlaps < _NEGATIVE_IOU).all(axis=1) & ~unsure
    return View(pyramid, blocks, np.flatnonzero(positive), np.flatnonzero(negative).astype(np.int32))


@dataclass(frozen=True, eq=False)
class Samples:
    """Descriptors, whether each is an object, and the number of the view that it came from."""

    descriptors: np.ndarray
    is_object: np.ndarray
    views: np.ndarray

    def __add__(self, other: "Samples") -> "Samples":
        return Samples(*map(np.concatenate, zip(vars(self).values(), vars(other).values(), strict=True)))

    def without(self, views: np.ndarray) -> "Samples":
        kept = ~np.isin(self.views, views)
        return Samples(self.descriptors[kept], self.is_object[kept], self.views[kept])

    def fit(self) -> np.ndarray:
        from sklearn.exceptions import ConvergenceWarning
        from sklearn.svm import LinearSVC

        svm = LinearSVC(C=_C, class_weight="balanced", dual=True, tol=0.05, random_state=0)
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", ConvergenceWarning)
            svm.fit(self.descriptors, self.is_object)
        return np.append(svm.coef_, svm.intercept_)


def mine(views: Sequence[View], rng: np.random.Generator, mirror: bool = True) -> Samples:
    """All objects and their mirror images, random background, and the background that SVMs got wrong."""
    count = max(_NEGATIVES_PER_FRAME, _NEGATIVES_PER_ROUND // len(views))
    taken = [rng.choice(view.negatives, min(count, len(view.negatives)), replace=False) for view in views]
    objects = [view.descriptors(view.positives) for view in views]
    samples = _samples([torch.cat([each, mirrored(each)]) if mirror else each for each in objects], True)
    samples += _samples([view.descriptors(rows) for view, rows in zip(views, taken, strict=True)], False)
    for _ in range(_MINING_ROUNDS):
        svm, hard = samples.fit(), []
        for number, view in enumerate(views):
            rows = _hardest(view.scores(svm), np.setdiff1d(view.negatives, taken[number], True), count)
            taken[number] = np.append(taken[number], rows)
            hard.append(view.descriptors(rows))
        samples += _samples(hard, False)
    return samples


def held_out_svms(views: Sequence[View], samples: Samples) -> list[np.ndarray]:
    """For each view, an SVM fitted without it. Folds are runs of frames, as neighbors are alike."""
    occupied = np.flatnonzero([len(view.positives) for view in views])
    starts = [part[0] for part in np.array_split(occupied, min(_FOLDS, len(occupied)))[1:]]
    svms = []
    for fold in np.split(np.arange(len(views)), starts):
        svms += [samples.without(fold).fit()] * len(fold)
    return svms


def ranked(views: Sequence[View], scores: Sequence[np.ndarray]) -> tuple[np.ndarray, np.ndarray]:
    """The scores of the objects and of the hardest background, and which are objects."""
    pairs = list(zip(views, scores, strict=True))
    objects = np.concatenate([each[view.positives] for view, each in pairs])
    rest = np.concatenate([each[_hardest(each, view.negatives, _RANKED_NEGATIVES)] for view, each in pairs])
    return np.append(objects, rest), np.arange(len(objects) + len(rest)) < len(objects)


def equal_error(scores: np.ndarray, is_object: np.ndarray) -> float:
    """The share of objects missed at the threshold where misses and false alarms are equally many."""
    return 1 - float(is_object[np.argsort(scores)[-is_object.sum() :]].mean())


def platt_scaled(svm: np.ndarray, scores: np.ndarray, is_object: np.ndarray) -> np.ndarray:
    """The SVM whose output is the logit of a probability, given its held-out scores."""
    from sklearn.linear_model import LogisticRegression

    # Platt's soft targets keep the slope finite when the scores separate perfectly.
    objects, others = is_object.sum(), (~is_object).sum()
    targets = np.where(is_object, (objects + 1) / (objects + 2), 1 / (others + 2))
    curve = LogisticRegression(C=1e4).fit(
        np.tile(scores, 2)[:, None], np.repeat([1, 0], len(scores)), np.append(targets, 1 - targets)
    )
    slope, offset = curve.coef_.item(), curve.intercept_.item()
    if slope <= 0:  # a handful of poor held-out scores must not turn the ranking upside down
        slope, offset = 1.0, float(np.log(objects / others))
    return np.append(svm[:-1] * slope, svm[-1] * slope + offset)


def _hardest(scores: np.ndarray, windows: np.ndarray, count: int) -> np.ndarray:
    return windows if len(windows) <= count else windows[np.argpartition(scores[windows], -count)[-count:]]


def _samples(by_view: list[Tensor], is_object: bool) -> Samples:
    views = np.repeat(np.arange(len(by_view)), [len(each) for each in by_view])
    return Samples(torch.cat(by_view).flatten(1).numpy(), np.full(len(views), is_object), views)


@dataclass(frozen=True, eq=False)
class Classifier:
    """A Platt-scaled SVM, its equal error on held-out windows, and the share of color in it."""

    svm: np.ndarray
    error: float
    beta: float = 0.0


def plain(views: Sequence[View], samples: Samples) -> Classifier:
    """From `samples` of these views alone: the paper's D-STD, where they are depth."""
    held_out = ranked(views, _held_out_scores(views, samples))
    return Classifier(platt_scaled(samples.fit(), *held_out), equal_error(*held_out))


def pool(depth: Samples, color: Samples) -> Samples:
    """The paper's D-CDU. Color belongs to no view of the target, so it is never held out."""
    return depth + replace(color, views=np.full_like(color.views, -1))


def mixed(views: Sequence[View], samples: Samples, color_svm: np.ndarray) -> Classifier:
    """The paper's D-CDA (equation 9). A mix of linear classifiers is one, so it costs nothing to run."""
    from sklearn.metrics import average_precision_score

    pairs = list(
        zip([view.scores(color_svm) for view in views], _held_out_scores(views, samples), strict=True)
    )
    trials = {
        float(beta): ranked(views, [beta * color + (1 - beta) * depth for color, depth in pairs])
        for beta in _BETAS
    }
    # Few samples give few distinct errors, so average precision breaks the ties.
    beta = min(trials, key=lambda b: (equal_error(*trials[b]), -average_precision_score(*trials[b][::-1])))
    svm = beta * color_svm + (1 - beta) * samples.fit()
    return Classifier(platt_scaled(svm, *trials[beta]), equal_error(*trials[beta]), beta)


def _held_out_scores(views: Sequence[View], samples: Samples) -> list[np.ndarray]:
    return [view.scores(svm) for view, svm in zip(views, held_out_svms(views, samples), strict=True)]
