"""From weighted observations at scattered cues to a gate's table, through a Gaussian process."""

import warnings

import numpy as np

from rgbd_edge.core.errors import InputError
from rgbd_edge.models.gates import KNOTS

LEAST_BINS = 8  # the kernel has five parameters
_LEAST_WEIGHT = 0.05  # of a bin, in observations


def fit_table(name: str, cues: np.ndarray, successes: np.ndarray, trials: np.ndarray) -> np.ndarray:
    """The share of successes at each knot. Binning keeps the process to 125 points, whatever the data."""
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
            f"{seen.sum()}. Raise --samples, or label more frames."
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
