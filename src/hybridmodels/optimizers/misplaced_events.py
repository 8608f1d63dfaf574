"""Get past a sample that lies on the wrong side of an event.

Its residual is the whole jump, and no gradient says that moving the event would remove it. But the
other samples, fitted alone, put the event where it belongs.
"""

import numpy as np

from hybridmodels.inference.point import Point
from hybridmodels.inference.problem import Problem

from .descent import descend

_OUTLYING = 5.0  # times the median residual of a quantity; 3.4 deviations of normal noise
_ROUNDS, _STEPS = 3, 50


def without_outliers(problem: Problem, point: Point) -> np.ndarray | None:
    """Where descents end that leave out the rows with outlying residuals; None if none has one."""
    kept, end = np.ones(len(point.mean), bool), None
    for _ in range(_ROUNDS):
        if np.array_equal(kept, kept := ~_outliers(problem, point)):
            break
        found = descend(problem.reweighted(kept), point.x, steps=_STEPS).point
        if found is None:
            break
        point, end = found, found.x
    return end


def _outliers(problem: Problem, point: Point) -> np.ndarray:
    observations = problem.observations
    sizes, found = np.abs(observations.observed - point.mean), np.zeros(len(point.mean), bool)
    for quantity in range(len(problem.noise)):
        if (own := (observations.quantity == quantity) & observations.readings).any():
            found[own] = sizes[own] > _OUTLYING * np.median(sizes[own])
    return found
