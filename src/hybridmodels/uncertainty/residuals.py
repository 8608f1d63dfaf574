"""A fit's residuals, on a scale on which they are standard normal under any noise model."""

import zlib
from collections.abc import Iterator
from functools import partial

import numpy as np

from hybridmodels.inference.likelihood import FAMILIES, Counts, LocationScale
from hybridmodels.inference.point import Point
from hybridmodels.inference.problem import Problem
from hybridmodels.optimizers.descent import threads_for

from .covariance import Covariance
from .information import Information
from .lack_of_fit import Miss, QuantityResiduals, misses
from .residual_tests import Residuals

_CLEARLY_ABOVE = 2.0  # sigmas; a value below a limit is tested if the model lies so far above
_SOLVER_ERROR = 100  # times its tolerance, over a whole run


def misses_of_fit(problem: Problem, point: Point, covariance: Covariance | None) -> list[Miss]:
    """The quantities whose residuals at `point` show a lack of fit beyond the solver's error."""
    resolution = _SOLVER_ERROR * problem.solver.rtol
    with threads_for(problem):
        return misses(quantities(problem, point, covariance), resolution)


def quantities(
    problem: Problem, point: Point, covariance: Covariance | None
) -> Iterator[QuantityResiduals]:
    """The residuals of each measured quantity. Without a covariance they have no hat matrix."""
    observations, data = problem.observations, problem.data
    information = None if covariance is None else covariance.fitted.off_bounds()
    # Of several columns, the fit may have taken all its parameters from any one.
    dof_taken = covariance.freedom.model if covariance and len(problem.noise) == 1 else 0.0
    for q, (name, noise) in enumerate(problem.noise.items()):
        own = observations.quantity == q
        own = np.flatnonzero(own if observations.exact is None else own & ~observations.exact)
        side = None if observations.side is None else observations.side[own]
        family = FAMILIES[noise.family]
        readings = observations.observed[own], point.mean[own], point.sigma[own]
        if isinstance(family, LocationScale):
            score = distance = _quantiles(family, *readings, side)
        else:
            assert isinstance(family, Counts)
            distance = _deviance_residuals(family, *readings)
            score = _randomised_quantiles(family, *readings, distance)
        kept = np.isfinite(score)
        if not kept.all():
            own, score, distance = own[kept], score[kept], distance[kept]
        rows = observations.row[own]
        yield QuantityResiduals(
            name,
            Residuals(score, point.mean[own], data.time[rows], observations.experiment[own]),
            observations.observed[own],
            partial(_where, problem, rows),
            None if information is None else partial(_hat_rows, information, own),
            local=len(problem.unknowns.local_entries),
            stated_dof=len(own) - dof_taken if problem.noise_groups[q] < 0 else None,
            constant_variance=noise.noise_sd is not None and not family.log_scale,
            distance=distance,
        )


def _where(problem: Problem, rows: np.ndarray, i: int) -> str:
    return problem.data.place(int(rows[i]))


def _hat_rows(fitted: Information, own: np.ndarray, chosen: np.ndarray) -> np.ndarray:
    """Z of the hat matrix Z Z', for the observations `own[chosen]` and without empty columns."""
    index = own[chosen]
    experiment = fitted.problem.observations.experiment[index]
    rows = fitted.factor.side_by_side(fitted.hat_rows(index), experiment)
    return rows[:, rows.any(axis=0)]


@np.errstate(all="ignore")
def _deviance_residuals(
    family: Counts, observed: np.ndarray, mean: np.ndarray, sigma: np.ndarray
) -> np.ndarray:
    """sign(y - mean) sqrt(2 (log p(y | y) - log p(y | mean)))."""
    fitted = family.negative_log_likelihood(observed, mean, sigma, None)
    best = family.negative_log_likelihood(observed, observed, sigma, None)
    return np.sign(observed - mean) * np.sqrt(2 * np.maximum(fitted - best, 0))


@np.errstate(all="ignore")
def _randomised_quantiles(
    family: Counts, observed: np.ndarray, mean: np.ndarray, sigma: np.ndarray, far_out: np.ndarray
) -> np.ndarray:
    """The normal quantiles of P(Y < y) + u P(Y = y) for uniform u (Dunn and Smyth 1996).

    They are standard normal even at means far below 1, where any fixed function of the count is
    smooth and of one sign. `far_out` stands in where the probability underflows.
    """
    from scipy.special import ndtri

    # The counts are the seed. One seed for all would give every table of a shape the same draws,
    # and so the same false alarm, should those draws happen to form a pattern.
    share = np.random.default_rng(zlib.crc32(observed.tobytes())).random(len(observed))
    fewer, more = family.tails(observed, mean, sigma)
    same = np.exp(-family.negative_log_likelihood(observed, mean, sigma, None))
    lower, upper = fewer + share * same, more + (1 - share) * same
    score = np.where(lower < upper, ndtri(lower), -ndtri(upper))
    return np.where(np.isfinite(score), score, far_out)


@np.errstate(all="ignore")
def _quantiles(
    family: LocationScale,
    observed: np.ndarray,
    mean: np.ndarray,
    sigma: np.ndarray,
    side: np.ndarray | None,
) -> np.ndarray:
    """Each reading as a standard normal score under its noise model; NaN where there is none.

    `side` marks values that are only a limit. Those get a score only if the model lies clearly on
    its other side.
    """
    from scipy.special import log_ndtr, ndtri_exp

    def normal(values: np.ndarray | float) -> np.ndarray:
        return family.normal_quantile(family.residual(values, mean) / sigma)

    score = normal(observed)
    if side is None or not side.any():
        return score
    # Near a limit only readings on one side of it are seen, so take the quantile among those.
    found = score
    for sign in (sign for sign in (1, -1) if (side == sign).any()):
        own, limit = sign * found, sign * (sign * observed[side == sign]).min()
        within = -ndtri_exp(log_ndtr(-own) - log_ndtr(-sign * normal(limit)))
        found = sign * np.fmin(own, np.fmax(within, -_CLEARLY_ABOVE))
    return np.where(side != 0, np.where(side * score < -_CLEARLY_ABOVE, score, np.nan), found)
