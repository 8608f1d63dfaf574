"""Fit the early samples first. An oscillation fitted whole tends to end up as a flat line."""

from collections.abc import Iterator

import numpy as np

from hybridmodels.inference.problem import Point, Problem

_UNEXPLAINED, _FEWEST = 0.25, 10  # a share of a quantity's variance, and values enough to judge it
_SHARES = (0.15, 0.3, 0.6)  # of the observations, in order of time


def explains_little(problem: Problem, point: Point) -> bool:
    """Whether R^2 is under 0.75 for some quantity."""
    quantity, observed = problem.observations.quantity, problem.observations.observed
    counts = np.bincount(quantity)
    average = np.bincount(quantity, observed) / counts
    residual = np.bincount(quantity, (observed - point.mean) ** 2)
    total = np.bincount(quantity, (observed - average[quantity]) ** 2)
    return bool(((residual > _UNEXPLAINED * total) & (counts >= _FEWEST)).any())


def beginnings(problem: Problem) -> Iterator[Problem]:
    """The problem with ever more of its time span."""
    times = problem.data.time[problem.observations.row]
    for share in _SHARES:
        yield problem.reweighted(times <= np.quantile(times, share))
