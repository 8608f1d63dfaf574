"""What to report of each estimated noise sd: its value and its chi-square interval."""

from typing import NamedTuple

import numpy as np

from hybridmodels.inference.objective_priors import informative

from .covariance import Covariance
from .freedom import LEAST_DOF
from .information import noise_parameters

_MARGIN = 0.1  # a value lies properly inside its interval if it is inside the central 80%


class NoiseSd(NamedTuple):
    value: float
    se: float
    ci95: tuple[float, float]


def _scale_parameters(covariance: Covariance) -> dict[int, int]:
    """The free unknowns to which some sigma is proportional.

    Maps the index of each to the index of one observation that has such a sigma.
    """
    problem, point = covariance.problem, covariance.point
    noise_sd, index = problem.observations.noise_sd, problem.unknowns.noise_sds
    example = np.zeros(len(index) + 1, int)  # the last is for observations without a noise sd
    example[noise_sd] = np.arange(len(noise_sd))
    found = dict(zip(index.tolist(), example.tolist()))
    sigma = point.prediction.sigma
    if sigma is not None:  # such as cv in normal(cv * A), for which x * d(sigma)/dx = sigma
        of_model = noise_parameters(problem, point)[: problem.unknowns.model_size]
        rtol = 0.02 if problem.mixed else 1e-5  # those sensitivities are from near the modes
        for i in np.flatnonzero(of_model).tolist():
            own = np.flatnonzero((sigma[:, 1 + i] != 0) & (noise_sd == len(index)))
            if len(own) and np.allclose(point.x[i] * sigma[own, 1 + i], sigma[own, 0], rtol, 0):
                found[i] = own[0]
    # A prior changes the law on which the interval rests.
    with_priors = [problem.unknowns.index[name] for name in informative(problem.objective_priors)]
    return {i: own for i, own in found.items() if problem.space.free[i] and i not in with_priors}


def noise_bias(covariance: Covariance) -> float:
    """The factor sqrt(n / dof) by which maximum likelihood underestimates the noise sds overall."""
    if covariance.problem.mixed:  # what the effects follow is allowed for in the likelihood
        return float(covariance.inflation.mean()) ** 0.5
    observations, freedom = covariance.problem.observations, covariance.freedom
    estimated = (freedom.group[observations.quantity] >= 0) & observations.readings
    return max(float(estimated.sum() / max(freedom.total, LEAST_DOF)) ** 0.5, 1.0)


def noise_sds(covariance: Covariance) -> dict[int, NoiseSd | None]:
    """Each estimated noise sd with its 95% interval, by its index; None if the data leave it open.

    The interval s * sqrt(dof / chi-square) is exact for normal noise around a linear model. The
    value is that of maximum likelihood, s * sqrt(dof / n), unless the fit used up so much freedom
    that this lies near or beyond the lower end. It is then s itself.
    """
    from scipy.special import chdtri

    problem, x, found = covariance.problem, covariance.point.x, {}
    scales, space, freedom = _scale_parameters(covariance), problem.space, covariance.freedom
    errors = covariance.factor.standard_errors(np.array(list(scales), int))
    for (i, observation), se in zip(scales.items(), errors):
        factor = np.sqrt(freedom.inflation[observation])  # s over the value of maximum likelihood
        group = freedom.group[problem.observations.quantity[observation]]
        if freedom.residual[group] < LEAST_DOF:
            found[i] = None
            continue
        # From se = sd / sqrt(2 dof). Under Laplace noise that is fewer than the column has.
        dof = max(0.5 * (x[i] / se) ** 2, LEAST_DOF)
        ends = x[i] * factor * np.sqrt(dof / chdtri(dof, [0.025, _MARGIN, 0.975]))
        lower, margin, upper = np.clip(ends, space.lower[i], space.upper[i]).tolist()
        if x[i] == space.lower[i]:
            lower = margin = x[i]
        value = x[i] if x[i] >= margin else min(x[i] * factor, space.upper[i])
        found[i] = NoiseSd(float(value), float(se * value / x[i]), (float(lower), upper))
    return found
