"""Constant-velocity Kalman filters, one per coordinate, all stepped at once.

A bank is an array of shape (5, ...): the value, its rate, and the three entries of their covariance.
"""

import numpy as np

VALUE, RATE, VALUE_VARIANCE, COVARIANCE, RATE_VARIANCE = range(5)


def started(values: np.ndarray, variances: np.ndarray, rate_variances: np.ndarray) -> np.ndarray:
    """Filters that have seen one measurement."""
    bank = np.zeros((5, *values.shape))
    bank[VALUE], bank[VALUE_VARIANCE], bank[RATE_VARIANCE] = values, variances, rate_variances
    return bank


def predict(bank: np.ndarray, step_s: float, drift: np.ndarray) -> None:
    """Step in place. A rate gains the variance `drift` each second, so two half steps equal a whole one."""
    value, rate, variance, covariance, rate_variance = bank
    gained = drift * step_s
    value += rate * step_s
    variance += step_s * (2 * covariance + step_s * (rate_variance + gained / 3))
    covariance += step_s * (rate_variance + gained / 2)
    rate_variance += gained


def correct(bank: np.ndarray, values: np.ndarray, variances: np.ndarray, usable: np.ndarray) -> None:
    """Take in the `usable` measurements, in place."""
    value, rate, variance, covariance, rate_variance = bank
    weight = np.where(usable, 1 / (variance + variances), 0)
    pull = np.where(usable, (values - value) * weight, 0)
    value += variance * pull
    rate += covariance * pull
    rate_variance -= covariance * covariance * weight
    left = 1 - variance * weight
    covariance *= left
    variance *= left
