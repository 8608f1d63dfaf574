"""Bands from resamples, and from profile likelihoods. Where one has no answer, it gives NaN."""

from contextlib import suppress
from functools import partial

import numpy as np

from hybridmodels.inference.forecast import Forecast, Solve
from hybridmodels.runtime.workers import run_all
from hybridmodels.solvers import SolveError

from .bootstrap import Bootstrap, percentiles, widening
from .covariance import Covariance
from .profiles import work
from .value_profiles import Function, value_profiles

_MOST_NUMBERS = 50_000_000  # in the curves of all resamples; beyond that, fewer are taken
_FEWEST_RESAMPLES, _MOST_FAILED = 40, 0.01
_MOST_PROFILES = 16
_ALIKE = 0.985  # the cosine between two errors, above which one profile serves both
_NEAR = 0.9  # and above which it has to, if there would be too many
_WORK = 4_000_000  # for one evaluation, as `work` counts it
_EVALUATIONS = 1000  # for one profile


def _values(forecast: Forecast, solve: Solve, x: np.ndarray) -> np.ndarray | None:
    with suppress(SolveError):
        return solve(*forecast.arguments(x))[..., 0]


def by_resamples(
    covariance: Covariance,
    forecast: Forecast,
    solve: Solve,
    resampled: Bootstrap,
    dof: np.ndarray,
    level: float,
) -> np.ndarray:
    """Percentiles of the curves of all refits, widened as those of the constants are."""
    draws = resampled.refits(covariance)[: max(_MOST_NUMBERS // dof.size, _FEWEST_RESAMPLES)]
    curves = [x for x in run_all(partial(_values, forecast, solve), draws) if x is not None]
    if len(curves) < (1 - _MOST_FAILED) * len(draws):
        return np.full((2, *dof.shape), np.nan)
    return percentiles(np.array(curves), level, widening(covariance, resampled.by, dof, level))


def by_profiles(
    covariance: Covariance,
    forecast: Forecast,
    solve: Solve,
    value: np.ndarray,
    rows: np.ndarray,
    experiment: np.ndarray,
    level: float,
) -> np.ndarray:
    """The envelope of the curves at the ends of a few predictions' profiles.

    Those are chosen so that the error row of every other prediction points nearly as one of theirs
    does. Its reach is then divided by that cosine, which makes it exact for a linear model.
    """
    problem, nothing = covariance.problem, np.full((2, *value.shape), np.nan)
    cost = work(problem, covariance.point.prediction) + rows.size
    lengths = np.linalg.norm(rows, axis=1)
    counts = lengths > 1e-9 * np.abs(value).ravel()
    if problem.mixed or problem.has_latent or cost > _WORK or not counts.any():
        return nothing
    units = np.where(counts[:, None], rows / np.where(counts, lengths, 1.0)[:, None], 0.0)
    size, own = len(covariance.factor.shared), forecast.fitted[experiment]
    cosine, nearest, chosen = np.where(counts, 0.0, 1.0), np.zeros(len(rows), int), []
    while len(chosen) < _MOST_PROFILES and cosine.min() < _ALIKE:
        i = int((lengths * (cosine == cosine.min())).argmax())
        new = units[:, :size] @ units[i, :size] + units[:, size:] @ units[i, size:] * (
            own == own[i]
        )
        nearest = np.where(np.abs(new) > cosine, len(chosen), nearest)
        cosine = np.maximum(cosine, np.abs(new))
        chosen.append(i)

    def at(i: int, x: np.ndarray) -> np.ndarray | None:
        with suppress(SolveError):
            table = solve(*forecast.arguments(x))
            return forecast.by_unknowns(table.reshape(len(rows), -1)[i], int(experiment[i]))

    functions = [Function(partial(at, i), int(own[i])) for i in chosen]
    found = value_profiles(covariance, functions, level, _EVALUATIONS * cost)
    curves = [_values(forecast, solve, x) for each in found for x in each.ends]
    curves = np.array([value, *(x for x in curves if x is not None)])
    reach = np.array([np.fmin.reduce(curves), np.fmax.reduce(curves)]) - value
    is_served = (cosine > _NEAR) & ~np.array([each.profile.failed for each in found])[nearest]
    # A value with no error to first order, as after a reaction has ended, takes the bare envelope.
    reach = reach.reshape(2, -1) / np.where(is_served | ~counts, cosine, np.nan)
    for k, (i, each) in enumerate(zip(chosen, found)):
        for side in (side for side, end in enumerate(each.profile.ci95) if end is None):
            theirs = np.flatnonzero((nearest == k) & is_served & counts)
            way = np.where(units[theirs] @ units[i] > 0, side, 1 - side)
            reach[way, theirs] = np.where(way, np.inf, -np.inf)
    return value + reach.reshape(nothing.shape)
