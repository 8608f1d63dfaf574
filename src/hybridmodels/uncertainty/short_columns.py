"""Weights for columns that leave too few degrees of freedom for maximum likelihood.

The likelihood grows without bound as a column is fitted exactly and its noise sd falls to 0,
which a column of few values can achieve at the others' expense. So such a column is weighted by

    variance = sum of squares / (degrees of freedom - 1),

where its degrees of freedom are its values less their leverage. That is restricted maximum
likelihood (REML) under a prior proportional to the noise sd, which keeps it off 0. The more a
column draws the fit to itself, the less freedom it has left, and the less it weighs.
"""

import numpy as np

from hybridmodels.inference.point import Point
from hybridmodels.inference.problem import Problem

from .information import Information

FEW_VALUES, FEW_DEGREES = 5, 3.0
"""A column is short with fewer values than the one, or less freedom than the other."""

SETTLED = 0.01  # a change of weight that moves no constant by over 1% of its error
_SEARCH_FLOOR = 0.01  # of a column's size; an exact fit then gains it only a few nats
_DISTRUST = 10.0  # times the noisiest column's relative noise; that leaves 1% of its weight
_MOST_ROUNDS = 30  # of the iteration between weights and degrees of freedom


def counts(problem: Problem, share: np.ndarray | float = 1.0) -> np.ndarray:
    """For each noise sd, the number of its readings, or the sum of `share` over them."""
    observations, bins = problem.observations, len(problem.unknowns.noise_sds) + 1
    return np.bincount(observations.noise_sd, observations.readings * share, bins)[:-1]


def may_be_short(problem: Problem) -> np.ndarray:
    """A mask of the noise sds whose column has so few values that a fit might match it exactly.

    Such an sd could fall to 0 at the expense of other columns. This is judged without a fit.
    """
    index, noise_sd = problem.unknowns.noise_sds, problem.observations.noise_sd
    if problem.mixed or len(problem.noise) == 1 or (noise_sd == noise_sd[0]).all():
        return np.zeros(len(index), bool)
    readings, space = counts(problem), problem.space
    few = readings < max(FEW_VALUES, problem.searched.free.sum() + FEW_DEGREES)
    return few & (readings > 0) & space.free[index] & (space.lower[index] == 0)


def short(information: Information) -> np.ndarray:
    """A mask of the noise sds whose column has too few values or degrees of freedom."""
    problem = information.problem
    found = may_be_short(problem)
    if not found.any():
        return found
    dof = counts(problem, 1 - information.leverage())
    return found & ((counts(problem) < FEW_VALUES) | (dof < FEW_DEGREES))


def guarded(problem: Problem, fewer_than: int = FEW_VALUES) -> Problem:
    """The problem with a floor under the noise sds of columns with `fewer_than` readings.

    Without it, a search could gain without limit by fitting such a column exactly.
    """
    found = may_be_short(problem)
    if not found.any():
        return problem
    few, lower = found & (counts(problem) < fewer_than), problem.space.lower.copy()
    index = problem.unknowns.noise_sds[few]
    lower[index] = np.minimum(
        _SEARCH_FLOOR * problem.sigmas.sizes[few], problem.space.upper[index] / 2
    )
    return problem.with_space(lower=lower)


def most_inflation(problem: Problem, point: Point) -> np.ndarray:
    """For each noise sd, the factor on its variance that leaves its column next to no weight.

    The column then sets only the constants that no other column sets.
    """
    observations = problem.observations
    sigmas = np.bincount(observations.quantity, point.sigma * (observations.size > 0))
    sizes = np.bincount(observations.quantity, observations.size)
    noisiest = (sigmas[sizes > 0] / sizes[sizes > 0]).max()
    largest = min(_DISTRUST * noisiest, 1.0) * problem.sigmas.sizes
    return np.maximum(largest / point.x[problem.unknowns.noise_sds], 1.0) ** 2


def by_observation(problem: Problem, inflation: np.ndarray) -> np.ndarray:
    """From a factor for each noise sd to one for each observation; 1 under an expression."""
    return np.append(inflation, 1.0)[problem.observations.noise_sd]


def inflation_of(problem: Problem, point: Point, which: np.ndarray) -> np.ndarray:
    """For each noise sd, the variance that weights its column over the variance at `point`.

    It is readings / (degrees of freedom - 1) for those in the mask `which`, and 1 for the rest.
    Freedom and weight depend on each other, so this iterates, with shorter steps if it swings.
    """
    readings, most = counts(problem), most_inflation(problem, point)
    inflation = np.where(which, most, 1.0)
    damping, last_step = np.ones(len(which)), np.zeros(len(which))
    for _ in range(_MOST_ROUNDS):
        leverage = Information.at(problem, point, by_observation(problem, inflation)).leverage()
        dof = counts(problem, 1 - leverage)
        wanted = readings / np.maximum(dof - 1, np.maximum(readings, 1) / most)
        step = np.log(np.where(which, wanted / inflation, 1.0))
        damping /= np.where(step * last_step < 0, 2, 1)
        inflation = inflation * np.exp(damping * step)
        last_step = step
        if np.abs(damping * step).max() < SETTLED:
            break
    return inflation
