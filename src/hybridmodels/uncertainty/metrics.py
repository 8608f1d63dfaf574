"""How close a fit comes to its data."""

from collections.abc import Mapping
from typing import Any, TypedDict

import numpy as np

from hybridmodels.expressions import to_text
from hybridmodels.inference.noise import Noise
from hybridmodels.inference.observations import Observations
from hybridmodels.inference.point import Point
from hybridmodels.inference.problem import Problem


class Metrics(TypedDict):
    """Of one measured quantity, under the keys of the JSON."""

    n: int
    below_limit: int
    above_limit: int
    r2: float | None
    rmse: float | None
    noise: str
    spread: float | str | None
    """Its sigma: a number, an expression where it varies, or None if it is unknown or absent."""
    spread_estimated: bool
    chi2_error: float | None
    """FOCUS's error level, in percent."""


@np.errstate(all="ignore")  # a value below its limit may have a mean of 0
def residuals(problem: Problem, point: Point) -> np.ndarray:
    return problem.observations.residuals(point.mean)


def sum_of_squares(problem: Problem, point: Point) -> float:
    """Unweighted, and without the values below a limit."""
    return float(np.sum(residuals(problem, point)[_uncensored(problem)] ** 2))


@np.errstate(all="ignore")
def standardised_errors(problem: Problem, mean: np.ndarray, sigma: np.ndarray) -> dict[str, float]:
    """By quantity, the root mean square of residual / sigma, which no run's size can sway.

    A `mean` of NaN is no prediction.
    """
    observations = problem.observations
    scores = observations.standardised(mean, sigma)
    counts = observations.readings & ~np.isnan(scores)
    groups = ((name, counts & (observations.quantity == q)) for q, name in enumerate(problem.noise))
    return {name: float(np.mean(scores[own] ** 2)) ** 0.5 for name, own in groups if own.any()}


def r_squared(observed: np.ndarray, predicted: np.ndarray) -> float | None:
    """1 - mean squared error / variance. None if the values do not vary."""
    if not (len(observed) and np.ptp(observed) > 0):
        return None
    return 1 - float(np.mean((observed - predicted) ** 2) / observed.var())


def limit_counts(observations: Observations, own: np.ndarray) -> dict[str, Any]:
    """How many of these lie below a limit, and how many above one."""
    side = np.zeros(0) if observations.side is None else observations.side[own]
    return {"below_limit": int((side > 0).sum()), "above_limit": int((side < 0).sum())}


def metrics(
    problem: Problem,
    point: Point,
    reported: Mapping[str, float | None],
    levels: Mapping[str, float | None],
) -> dict[str, Metrics]:
    """The counts, R^2, RMSE and noise of each measured quantity at the fit `point`.

    `reported` has, by name, the noise sds to give in place of those of maximum likelihood.
    """
    observations, uncensored, found = problem.observations, _uncensored(problem), {}
    for q, (name, noise) in enumerate(problem.noise.items()):
        own = observations.quantity == q
        observed, mean = observations.observed[own & uncensored], point.mean[own & uncensored]
        reads = _read_by(problem, noise)
        found[name] = Metrics(
            n=int(own.sum()),
            **limit_counts(observations, own),
            r2=r_squared(observed, mean),
            rmse=float(np.mean((observed - mean) ** 2)) ** 0.5 if len(mean) else None,
            noise=noise.family,
            spread=_reported_sigma(problem, point, noise, point.sigma[own], reported),
            spread_estimated=bool(noise.noise_sd or reads & problem.unknowns.places.keys()),
            chi2_error=levels.get(name),
        )
    return found


def _reported_sigma(
    problem: Problem,
    point: Point,
    noise: Noise,
    sigmas: np.ndarray,
    reported: Mapping[str, float | None],
) -> float | str | None:
    """One quantity's sigma for reports: a number, its expression if it varies, or else None.

    `sigmas` are those of its observations at `point`. `reported` has, by name, the noise parameters
    as they are shown, which may be corrected for bias; sigma is scaled to match.
    """
    if noise.noise_sd:
        return reported.get(noise.noise_sd, float(sigmas[0]))
    if noise.expression is None:
        return None
    if np.ptp(sigmas) > 0:
        return to_text(noise.expression)
    scale_name = min(
        _read_by(problem, noise) & reported.keys(), default=None
    )  # sigma is proportional
    if scale_name is None:
        return float(sigmas[0])
    value = reported[scale_name]
    return value and float(sigmas[0] * value / point.x[problem.unknowns.index[scale_name]])


def _read_by(problem: Problem, noise: Noise) -> frozenset[str]:
    """The names on which an expression for sigma depends."""
    if noise.expression is None:
        return frozenset()
    return problem.columns.dependencies.measuring(noise.expression)


def _uncensored(problem: Problem) -> np.ndarray:
    """A mask of the observations that are values, and not merely below a detection limit."""
    observations = problem.observations
    if observations.censored is None:
        return np.ones(len(observations.observed), bool)
    return ~observations.censored
