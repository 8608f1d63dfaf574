"""Where a new measurement will lie: the band of its curve, widened by its noise."""

from collections.abc import Mapping, Sequence

import numpy as np

from hybridmodels.expressions import Expr
from hybridmodels.inference.likelihood import FAMILIES, LocationScale
from hybridmodels.inference.problem import Problem

from .covariance import Covariance, t_quantile
from .freedom import LEAST_DOF

_DRAWS, _CHUNK = 4000, 500  # of each count; and so many samples at a time
_MOST_COUNT = 1e15


def noise_outputs(problem: Problem, quantities: Sequence[str]) -> list[Expr]:
    """The expressions that give the sigmas of these quantities."""
    stated = (problem.noise[name].expression for name in quantities if name in problem.noise)
    return [expr for expr in dict.fromkeys(stated) if expr is not None]


def sigma_at(
    problem: Problem, name: str, x: np.ndarray, solved: Mapping[Expr, np.ndarray]
) -> np.ndarray:
    """A quantity's sigma under the unknowns `x`. `solved` has the `noise_outputs`."""
    noise = problem.noise.get(name)
    if noise is not None and noise.expression is not None:
        return np.abs(solved[noise.expression])
    return x[problem.unknowns.index[noise.noise_sd]] if noise and noise.noise_sd else np.ones(())


def upper_point(family: LocationScale, normal: float) -> float:
    """In units of sigma, the point of the noise that is as far in the tail as this normal one."""
    z = np.linspace(0, 30, 3001)
    return float(np.interp(normal, family.normal_quantile(z), z))


@np.errstate(all="ignore")
def with_noise(
    covariance: Covariance,
    name: str,
    value: np.ndarray,
    lower: np.ndarray,
    upper: np.ndarray,
    sigma: np.ndarray,
    level: float,
) -> np.ndarray:
    """Both ends for a measurement of this quantity; NaN if the fit has no noise model for it."""
    problem, freedom = covariance.problem, covariance.freedom
    if name not in problem.noise:
        return np.full((2, len(value)), np.nan)
    q, family = list(problem.noise).index(name), FAMILIES[problem.noise[name].family]
    sigma = sigma * np.sqrt(covariance.inflation[problem.observations.quantity == q].mean())
    dof, normal = np.append(freedom.residual, np.inf)[freedom.group[q]], t_quantile(np.inf, level)
    if isinstance(family, LocationScale):
        noise = upper_point(family, float(normal)) * sigma * t_quantile(dof, level) / normal
        noise = noise if dof >= LEAST_DOF else np.inf
        if not family.log_scale:
            return value + np.hypot([lower - value, upper - value], noise) * [[-1], [1]]
        reach = np.hypot(np.nan_to_num(np.log([lower / value, upper / value])), noise)
        return value * np.exp(reach * [[-1], [1]])
    rng, found = np.random.default_rng(0), []
    z = rng.normal(size=(_DRAWS, 1)) / normal
    sigma = np.broadcast_to(sigma, value.shape)
    for own in np.array_split(np.arange(len(value)), 1 + len(value) // _CHUNK):
        reach = np.where(z < 0, (value - lower)[own], (upper - value)[own])
        means = np.clip(np.nan_to_num(value[own] + z * reach), 0, _MOST_COUNT)
        counts = family.draw(means, np.broadcast_to(sigma[own], means.shape), rng)
        tails = [(1 - level) / 2, (1 + level) / 2]
        found.append(np.quantile(counts, tails, axis=0, method="inverted_cdf"))
    ends = np.hstack(found).astype(float)
    return np.array([ends[0], np.where(np.isinf(upper), np.inf, ends[1])])
