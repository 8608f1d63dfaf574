"""How much residuals are worth as evidence, if neighbours move together."""

import numpy as np

from .point import Point
from .problem import Problem

_MOST_CORRELATION = 0.9  # so that a residual counts for at least a nineteenth
_CAUTION = 1.5
"""A flexible fit takes up the slowest errors itself, so its residuals look more independent than
the errors are. The power was chosen on the laccase data, which are predicted well from 1.3 on."""


def whitened(problem: Problem, point: Point) -> tuple[np.ndarray, np.ndarray]:
    """Residuals of unit variance under any noise model, and the weights that make them so."""
    each = problem.observations.derivatives(point.mean, point.sigma, expected=True)
    weights = np.sqrt(each.mean_weight) + 1e-150
    return -each.by_mean / weights, weights


def independent_share(residuals: np.ndarray, series: np.ndarray) -> float:
    """What a residual is worth beside an independent one: (1 - r) / (1 + r), as for AR(1) errors.

    r is the correlation of neighbours in a series, less two of its standard errors. Errors that
    drift would otherwise count as evidence for ever more detail.
    """
    order = np.argsort(series, kind="stable")
    values, together = residuals[order], np.diff(series[order]) == 0
    pairs = max(int(together.sum()), 1)
    r = (values[1:] * values[:-1])[together].sum() / pairs / max(np.mean(values**2), 1.0)
    r = np.clip(r - 2 / np.sqrt(pairs), 0.0, _MOST_CORRELATION)
    return float((1 - r) / (1 + r))


def series_of(experiment: np.ndarray, quantity: np.ndarray, time: np.ndarray) -> np.ndarray:
    """A label for each time series. The first replicates form one, the second another."""

    def labels(*keys: np.ndarray) -> np.ndarray:
        return np.unique(np.column_stack(keys), axis=0, return_inverse=True)[1]

    moment = labels(experiment, quantity, time)
    order = np.argsort(moment, kind="stable")
    replicate = np.empty(len(order), int)
    replicate[order] = np.arange(len(order)) - np.searchsorted(moment[order], moment[order])
    return labels(experiment, quantity, replicate)


def worth_of_data(problem: Problem, point: Point) -> float:
    """What an observation counts for in choosing how freely a rate may bend."""
    observations, residuals = problem.observations, whitened(problem, point)[0]
    times = problem.data.time[observations.row]
    series = series_of(observations.experiment, observations.quantity, times)
    return independent_share(residuals, series) ** _CAUTION
