"""Values that were known beforehand rather than measured, such as a 0 before the first dose.

The model gives such a value whatever its constants are, and the table agrees to the last digit.
Taken as a reading it would claim that there is no noise: it would add a degree of freedom, and
under relative noise make the likelihood unbounded. A reading that misses a known start is not
exact, and does tell about the noise.
"""

import numpy as np

from hybridmodels.data import DataError

from .point import Failure, Point, Prediction
from .problem import Problem
from .sigmas import FLOOR

_NUDGE = 0.05  # of a step; far above the solver's error, yet near the values in question


def with_exact_values(problem: Problem, x: np.ndarray, prediction: Prediction) -> Problem:
    """The problem with the values marked that are exact near `x`; itself if they are already."""
    observations, exact = problem.observations, _exact(problem, x, prediction)
    if not (exact if observations.exact is None else exact != observations.exact).any():
        return problem
    return problem.with_observations(exact=exact if exact.any() else None)


def check_noiseless(problem: Problem, point: Point) -> None:
    """Refuse a reading that misses a prediction of 0, to which relative noise gives no spread."""
    observations, given = problem.observations, point.prediction.sigma
    if given is None:
        return
    wrong = (
        (given[:, 0] == 0)
        & (point.mean == 0)
        & (observations.observed != 0)
        & observations.readings
    )
    wrong &= _has_scale(problem) & (observations.noise_sd == len(problem.unknowns.noise_sds))
    if wrong.any():
        i = int(wrong.argmax())
        name = list(problem.noise)[observations.quantity[i]]
        raise DataError(
            f"{problem.data.where(observations.row[i])}: {name!r} is {observations.observed[i]:g}, "
            "where the model gives 0 with no noise at all. Give the noise "
            "a constant part, as in normal(cv * C + floor), or leave this value out."
        )


def _exact(problem: Problem, x: np.ndarray, prediction: Prediction) -> np.ndarray:
    """Which values the model hits to within the solver's error, whatever its constants are."""
    observations, mean = problem.observations, prediction.mean[:, 0]
    on_log_scale = observations.where_family(lambda family: family.log_scale)
    error = FLOOR * problem.solver.rtol * observations.size
    error *= np.where(on_log_scale, observations.observed, 1.0)
    found = np.abs(mean - observations.observed) <= error
    if not found.any():
        return found
    found[found] = _movement(problem, x, prediction, np.flatnonzero(found)) <= error[found]
    if not found.any():
        return found
    if observations.censored is not None:
        found &= ~observations.censored
    # Under noise that is given, a perfect reading does no harm, unless that noise is 0.
    harmful = problem.noise_groups[observations.quantity] >= 0
    if prediction.sigma is not None:
        harmful |= prediction.sigma[:, 0] <= error
    return found & harmful & _has_scale(problem)


def _has_scale(problem: Problem) -> np.ndarray:
    return problem.observations.where_family(lambda family: family.has_scale)


def _movement(
    problem: Problem, x: np.ndarray, prediction: Prediction, index: np.ndarray
) -> np.ndarray:
    """How far these predictions move when all constants are nudged."""
    space = problem.searched.with_known_scales()
    moving = space.free | problem.unknowns.is_tied
    if prediction.mean.shape[1] > 1:
        shared, local = problem.unknowns.split(_NUDGE * space.unit(x) * moving)
        derivatives, own = np.hsplit(np.abs(prediction.mean[index, 1:]), [len(shared)])
        return derivatives @ shared + np.vecdot(own, local[problem.observations.experiment[index]])
    # Steps of unlike size, since equal ones would leave a ratio of two constants as it is.
    step = _NUDGE * np.random.default_rng(0).uniform(0.5, 1, len(x)) * moving
    moved = space.move(space.around(x), np.where(x < space.upper, step, -step))
    other = problem.predict(moved, prediction.tolerances, derivatives=False)
    if isinstance(other, Failure):
        return np.full(len(index), np.inf)
    return np.abs(other.mean[index, 0] - prediction.mean[index, 0])
