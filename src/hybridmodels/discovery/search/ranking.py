"""Description length in nats: the misfit, plus the structure, plus the constants."""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from hybridmodels.discovery.library.terms import Formula
from hybridmodels.discovery.tasks.traces import Measurements
from hybridmodels.inference.arrowhead import Arrowhead

FLOOR = 1e-5
"""Relative deviations below this are put down to the solver, or to whatever made the data."""

TIE = 3.0
"""Candidates this close in nats, which is odds of 20 to 1, are tied."""

_PER_CONSTANT = 1.4  # for its order of magnitude
_PER_COEFFICIENT = 0.8  # more, since it has a sign and no natural range
_SHARES = np.array([1.0, 0.5, 0.1, 1e-2, 1e-3, 1e-4, 1e-5])[:, None]


class Trial(NamedTuple):
    """A formula, fitted to the measurements."""

    formula: Formula
    misfit: float  # minus the log-likelihood
    complexity: float
    covariance: np.ndarray  # of the formula's constants
    residuals: np.ndarray  # whitened
    sum_of_squares: float  # not weighted
    state: Any  # what the task needs in order to go on from here

    @property
    def length(self) -> float:
        return self.misfit + self.complexity


def estimate_noise(data: Measurements, predicted: np.ndarray) -> tuple[float, np.ndarray]:
    """The misfit and each value's deviation, for a variance `a^2 + (b x)^2` in each column."""
    misfit, deviation = 0.0, np.empty(len(predicted))
    for column, scale in enumerate(data.scale):
        if not len(rows := np.flatnonzero(data.column == column)):
            continue
        squares = (data.value[rows] - predicted[rows]) ** 2
        shapes = _SHARES + (1 - _SHARES) * (predicted[rows] / scale) ** 2
        variances = np.mean(squares / shapes, axis=1, keepdims=True) * shapes + (FLOOR * scale) ** 2
        misfits = np.sum(np.log(2 * np.pi * variances) + squares / variances, axis=1) / 2
        misfits[1:] += 2.0  # for the second constant
        misfit += misfits.min()
        deviation[rows] = np.sqrt(variances[misfits.argmin()])
    return float(misfit), deviation


def noise_like(trial: Trial, data: Measurements) -> Callable[[np.ndarray], np.ndarray]:
    """The deviations that new values would have, a column for each measured one."""
    sizes = np.abs(trial.state.prediction.values)
    order = np.argsort(sizes)
    rows = [order[data.column[order] == column] for column in range(len(data.scale))]

    def deviations(values: np.ndarray) -> np.ndarray:
        known = [(sizes[own], trial.state.deviation[own]) for own in rows]
        return np.transpose([np.interp(np.abs(x), *pair) for x, pair in zip(values.T, known)])

    return deviations


def marginal(gauss_newton: Arrowhead) -> np.ndarray:
    """The curvature in the shared constants, when the local ones are free to follow."""
    shared, cross, local = gauss_newton
    if cross is None or local is None:
        return shared
    ridge = (1e-13 * np.einsum("eii->ei", local) + 1e-100)[..., None] * np.eye(local.shape[1])
    return shared - np.tensordot(cross, np.linalg.solve(local + ridge, cross), ((0, 1), (0, 1)))


def constants_cost(gauss_newton: np.ndarray, coefficients: int) -> tuple[float, np.ndarray]:
    """Laplace's cost of constants whose prior width is 1, and their covariance without a prior."""
    sharpness, axes = np.linalg.eigh(gauss_newton)
    sharpness = np.maximum(sharpness, 1e-12)
    cost = np.sum(np.log1p(sharpness) / 2 + _PER_CONSTANT) + coefficients * _PER_COEFFICIENT
    return float(cost), axes / sharpness @ axes.T


def series_of(experiment: np.ndarray, quantity: np.ndarray, time: np.ndarray) -> np.ndarray:
    """A label for each run of measurements. The first replicates form one, the second another."""
    _, moment = np.unique(
        np.column_stack([experiment, quantity, time]), axis=0, return_inverse=True
    )
    order = np.argsort(moment, kind="stable")
    replicate = np.empty(len(order), int)
    replicate[order] = np.arange(len(order)) - np.searchsorted(moment[order], moment[order])
    return np.unique(
        np.column_stack([experiment, quantity, replicate]), axis=0, return_inverse=True
    )[1]


def tempered(trial: Trial, share: float, base: float) -> Trial:
    """The fit, with each residual worth only `share` of an independent one."""
    return trial._replace(
        misfit=base + share * (trial.misfit - base),
        complexity=trial.complexity
        + len(trial.covariance) * max(math.log(share) / 2, -_PER_CONSTANT),
        covariance=trial.covariance / share,
    )


def independent_share(residuals: np.ndarray, series: np.ndarray) -> float:
    """What a residual is worth beside an independent one, where neighbours in a series agree.

    Errors that drift would otherwise count as evidence for ever more terms.
    """
    order = np.argsort(series, kind="stable")
    values, together = residuals[order], np.diff(series[order]) == 0
    pairs = max(int(together.sum()), 1)
    agreement = (values[1:] * values[:-1])[together].sum() / pairs / max(np.mean(values**2), 1.0)
    agreement = np.clip(agreement - 2 / np.sqrt(pairs), 0.0, 0.9)
    return float((1 - agreement) / (1 + agreement))
