"""The package's optimiser, for coordinates in which a step of 1 is already a large one."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from hybridmodels.inference.arrowhead import Arrowhead
from hybridmodels.inference.transforms import ParameterSpace
from hybridmodels.optimizers.levenberg_marquardt import minimise

Objective = Callable[[np.ndarray], tuple[float, np.ndarray, Arrowhead, Any] | None]
"""Gives the value, the gradient, the curvature and anything else; or None where it fails."""


class Step(NamedTuple):
    """What the optimiser needs to know of a point."""

    x: np.ndarray
    value: float
    gradient: np.ndarray
    gauss_newton: Arrowhead
    extra: Any
    resolution: float = 0.0


def box_around(start: np.ndarray, lower: np.ndarray, upper: np.ndarray) -> ParameterSpace:
    """For shifts from `start`."""
    free = np.ones(len(start), bool)
    return ParameterSpace(lower - start, upper - start, free, ~free, np.full(len(start), 2.5))


def descend(
    objective: Objective,
    start: np.ndarray,
    lower: np.ndarray,
    upper: np.ndarray,
    steps: int,
    tolerance: float,
) -> Any:
    """What else the objective gave at the best point, or None if it fails at the start."""

    def evaluate(shift: np.ndarray) -> Step | None:
        found = objective(np.clip(start + shift, lower, upper))
        return found and Step(shift, *found)

    start = np.clip(start, lower, upper)
    box = box_around(start, lower, upper)
    point = minimise(evaluate, np.zeros(len(start)), box, steps=steps, tolerance=tolerance).point
    return point and point.extra
