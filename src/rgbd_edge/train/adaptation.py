"""Cross-cue domain adaptation (Spinello and Arras, 2012, section IV): color images teach a depth detector."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
from sklearn.metrics import average_precision_score

from rgbd_edge.train.window_svm import Samples, View, equal_error, held_out_svms, platt_scaled, ranked

_BETAS = np.linspace(0, 1, 11)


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
