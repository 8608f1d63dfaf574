"""Fit the early samples first. An oscillation fitted whole tends to end up as a flat line."""

from collections.abc import Iterator

import numpy as np

from hybridmodels.inference.problem import Point, Problem


def explains_little(problem: Problem, point: Point) -> bool:
    """Whether over a quarter of the variation of some quantity is left in its residuals."""
    observations = problem.observations
    counts = np.bincount(observations.quantity)
    centre = np.bincount(observations.quantity, observations.observed) / counts
    left = np.bincount(observations.quantity, (observations.observed - point.mean) ** 2)
    whole = np.bincount(
        observations.quantity, (observations.observed - centre[observations.quantity]) ** 2
    )
    return bool(((left > 0.25 * whole) & (counts >= 10)).any())


def beginnings(problem: Problem) -> Iterator[Problem]:
    """The problem with ever more of its time span."""
    observations = problem.observations
    times = problem.data.time[observations.row]
    for share in (0.15, 0.3, 0.6):
        yield problem.reweighted(times <= np.quantile(times, share))
