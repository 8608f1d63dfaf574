"""Fit the early samples first. An oscillation fitted whole tends to end up as a flat line."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from hybridmodels.inference.problem import Point, Problem


def explains_little(problem: Problem, point: Point) -> bool:
    """Whether over a quarter of the variation of some quantity is left in its residuals."""
    cells = problem.cells
    counts = np.bincount(cells.quantity)
    centre = np.bincount(cells.quantity, cells.observed) / counts
    left = np.bincount(cells.quantity, (cells.observed - point.mean) ** 2)
    whole = np.bincount(cells.quantity, (cells.observed - centre[cells.quantity]) ** 2)
    return bool(((left > 0.25 * whole) & (counts >= 10)).any())


def beginnings(problem: Problem) -> Iterator[Problem]:
    """The problem with ever more of its time span."""
    cells = problem.cells
    times = problem.data.time[cells.row]
    for share in (0.15, 0.3, 0.6):
        weight = cells.weight * (times <= np.quantile(times, share))
        yield replace(problem, cells=cells._replace(weight=weight))
