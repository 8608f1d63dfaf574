"""Values that were known beforehand rather than measured, such as a 0 before the first dose.

The model gives such a value whatever its constants are, and the table agrees to the last digit.
Taken as a reading it would claim that there is no noise: it would add a degree of freedom, and
under relative noise make the likelihood unbounded. A reading that misses a known start is not
exact, and does tell about the noise.
"""

from dataclasses import replace

import numpy as np

from hybridmodels.data import DataError

from .likelihood import SCALE_FAMILIES
from .noise import noise_groups
from .problem import Failure, Point, Prediction, Problem
from .sigmas import FLOOR

_NUDGE = (
    0.05  # steps of `ParameterSpace`; far above the solver's error, yet near the values in question
)


def with_exact_values(problem: Problem, x: np.ndarray, prediction: Prediction) -> Problem:
    """The problem with the values marked that are exact near `x`; itself if they are already."""
    cells, exact = problem.cells, _exact(problem, x, prediction)
    if not (exact if cells.exact is None else exact != cells.exact).any():
        return problem
    return replace(problem, cells=cells._replace(exact=exact if exact.any() else None))


def check_noiseless(problem: Problem, point: Point) -> None:
    """Refuse a reading that misses a prediction of 0, to which relative noise gives no spread."""
    cells, given = problem.cells, point.prediction.sigma
    if given is None:
        return
    wrong = (given[:, 0] == 0) & (point.mean == 0) & (cells.observed != 0) & cells.readings
    wrong &= _has_scale(problem) & (cells.noise_sd == len(problem.unknowns.noise_sds))
    if wrong.any():
        i = int(wrong.argmax())
        raise DataError(
            f"{problem.data.where(cells.row[i])}: {list(problem.noise)[cells.quantity[i]]!r} is "
            f"{cells.observed[i]:g}, where the model gives 0 with no noise at all. Give the noise "
            "a constant part, as in normal(cv * C + floor), or leave this value out."
        )


def _exact(problem: Problem, x: np.ndarray, prediction: Prediction) -> np.ndarray:
    cells, mean = problem.cells, prediction.mean[:, 0]
    error = FLOOR * problem.program.solver.rtol * cells.size
    for family, own in cells.families:
        if family == "lognormal":
            error[own] *= cells.observed[own]
    found = np.abs(mean - cells.observed) <= error
    if not found.any():
        return found
    found[found] = _movement(problem, x, prediction, np.flatnonzero(found)) <= error[found]
    if not found.any():
        return found
    if cells.below is not None:
        found &= ~cells.below
    # Under noise that is given, a perfect reading does no harm, unless that noise is 0.
    groups = noise_groups(problem.columns, problem.noise, problem.unknowns.index)
    harmful = groups[cells.quantity] >= 0
    if prediction.sigma is not None:
        harmful |= prediction.sigma[:, 0] <= error
    return found & harmful & _has_scale(problem)


def _has_scale(problem: Problem) -> np.ndarray:
    """Which cells are no counts."""
    scaled = [noise.family in SCALE_FAMILIES for noise in problem.noise.values()]
    return np.array(scaled)[problem.cells.quantity]


def _movement(
    problem: Problem, x: np.ndarray, prediction: Prediction, index: np.ndarray
) -> np.ndarray:
    """How far these predictions move when all constants are nudged."""
    space = problem.searched
    space = space._replace(scale=np.where(space.scale > 0, space.scale, 1.0))
    if prediction.mean.shape[1] > 1:
        shared, local = problem.unknowns.split(_NUDGE * space.unit(x) * space.free)
        derivatives, own = np.hsplit(np.abs(prediction.mean[index, 1:]), [len(shared)])
        return derivatives @ shared + np.vecdot(own, local[problem.cells.experiment[index]])
    # Steps of unlike size, since equal ones would leave a ratio of two constants as it is.
    step = _NUDGE * np.random.default_rng(0).uniform(0.5, 1, len(x)) * space.free
    moved = space.move(x, space.unit(x), np.where(x < space.upper, step, -step))
    other = problem.predict(moved, prediction.tolerances, derivatives=False)
    if isinstance(other, Failure):
        return np.full(len(index), np.inf)
    return np.abs(other.mean[index, 0] - prediction.mean[index, 0])
