"""What to report of each estimated deviation: its value and its chi-square interval."""

from typing import NamedTuple

import numpy as np

from .covariance import Covariance
from .freedom import LEAST_DOF
from .information import noise_parameters

_MARGIN = 0.1  # a value lies properly inside its interval if it is inside the central 80%


class Deviation(NamedTuple):
    value: float
    se: float
    ci95: tuple[float, float]


def _scales(covariance: Covariance) -> dict[int, int]:
    """The free constants that a spread is proportional to, each with one of its cells."""
    problem, point = covariance.problem, covariance.point
    noise_sd, index = problem.observations.noise_sd, problem.unknowns.noise_sds
    cell = np.zeros(len(index) + 1, int)
    cell[noise_sd] = np.arange(len(noise_sd))
    found = dict(zip(index.tolist(), cell.tolist()))
    if (sigma := point.prediction.sigma) is not None:  # such as cv in normal(cv * A)
        for i in np.flatnonzero(
            noise_parameters(problem, point)[: problem.unknowns.model_size]
        ).tolist():
            own = np.flatnonzero((sigma[:, 1 + i] != 0) & (noise_sd == len(index)))
            if len(own) and np.allclose(point.x[i] * sigma[own, 1 + i], sigma[own, 0], atol=0):
                found[i] = own[0]
    return {i: cell for i, cell in found.items() if problem.space.free[i]}


def noise_bias(covariance: Covariance) -> float:
    """The factor by which maximum likelihood underestimates the noise, on the whole."""
    observations, freedom = covariance.problem.observations, covariance.freedom
    estimated = (freedom.group[observations.quantity] >= 0) & observations.readings
    return max(float(estimated.sum() / max(freedom.total, LEAST_DOF)) ** 0.5, 1.0)


def noise_sds(covariance: Covariance) -> dict[int, Deviation | None]:
    """By place among the unknowns; None for one that the data leave unknown.

    The interval s * sqrt(dof / chi-square) is exact for normal noise around a linear model. The
    value is that of maximum likelihood, s * sqrt(dof / n), unless the fit used up so much freedom
    that this lies near or beyond the lower end. It is then s itself.
    """
    from scipy.special import chdtri

    problem, x, found = covariance.problem, covariance.point.x, {}
    scales, space, freedom = _scales(covariance), problem.space, covariance.freedom
    errors = np.linalg.norm(covariance.factor.of_unknowns(np.array(list(scales), int))[0], axis=1)
    for (i, cell), se in zip(scales.items(), errors):
        factor = np.sqrt(freedom.inflation[cell])
        if freedom.left[freedom.group[problem.observations.quantity[cell]]] < LEAST_DOF:
            found[i] = None
            continue
        dof = max(
            0.5 * (x[i] / se) ** 2, LEAST_DOF
        )  # fewer than the column has, under Laplace noise
        ends = x[i] * factor * np.sqrt(dof / chdtri(dof, [0.025, _MARGIN, 0.975]))
        lower, margin, upper = np.clip(ends, space.lower[i], space.upper[i]).tolist()
        if x[i] == space.lower[i]:
            lower = margin = x[i]
        value = x[i] if x[i] >= margin else min(x[i] * factor, space.upper[i])
        found[i] = Deviation(float(value), float(se * value / x[i]), (float(lower), upper))
    return found
