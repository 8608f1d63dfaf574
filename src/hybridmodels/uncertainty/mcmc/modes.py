"""The modes of a posterior, in the unbounded coordinates that the sampler moves in."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from hybridmodels.inference.point import Failure
from hybridmodels.inference.posterior import LogPosterior, PosteriorPoint
from hybridmodels.inference.priors import Prior
from hybridmodels.inference.problem import Problem
from hybridmodels.inference.transforms import ParameterSpace, Transform
from hybridmodels.optimizers.descent import threads_for
from hybridmodels.optimizers.levenberg_marquardt import minimise
from hybridmodels.solvers import SolveError
from hybridmodels.uncertainty.covariance_factor import CovarianceFactor

_MOST = 6  # optima of the likelihood to follow up
_HOPELESS = 15.0  # how far one may lie below the best, in log-posterior, and still be followed
_AT_ODDS = 5.0  # a prior that favours the user's start by so much may have a mode of its own
_APART = 0.1  # in some coordinate; starts that are closer count as one
_DISTINCT = 9.0  # the squared Mahalanobis distance from which two modes are two


class Mode(NamedTuple):
    at: PosteriorPoint
    factor: CovarianceFactor
    """Of Laplace's approximation there."""
    share: float
    """Of the posterior's mass, by that approximation."""


def find_modes(
    problem: Problem, priors: Sequence[Prior], optima: Sequence[tuple[float, np.ndarray]]
) -> tuple[Transform, list[Mode]]:
    """The map from unbounded coordinates to unknowns, and the posterior's modes, heaviest first.

    The search starts from the likelihood's `optima`: pairs of a loss and its unknowns, best first.
    Each mode's share of the mass comes from Laplace's approximation.
    """
    noise_sds, lower = problem.unknowns.noise_sds, problem.space.lower.copy()
    lower[noise_sds] = problem.sigmas.limits(problem.solver.rtol)[0]
    problem = problem.with_space(lower=lower)
    transform = coordinates(problem, optima[0][1])
    posterior = LogPosterior(problem.holding(noise_sds), priors, transform)  # so none is profiled
    failures: list[Failure] = []

    def evaluate(u: np.ndarray) -> PosteriorPoint | None:
        found = posterior.evaluate(u)
        if isinstance(found, Failure):
            failures.append(found)
            return None
        return found

    space, tolerance = ParameterSpace.unbounded(len(lower)), 0.1 if problem.has_latent else 1e-4
    points: list[PosteriorPoint] = []
    with threads_for(problem):
        for start in _starts(posterior, optima):
            point = minimise(evaluate, start, space, tolerance=tolerance).point
            if point and all(_distance(point.x, other) > _DISTINCT for other in points):
                points.append(point)
    if not points:
        cause = failures[0].reason()
        raise SolveError(f"The posterior cannot be evaluated near the best fit. {cause}")
    factors = [
        CovarianceFactor.of(p.gauss_newton, space.free, len(problem.data), 1e-15) for p in points
    ]
    log_masses = np.array([f.log_determinant() - p.value for f, p in zip(factors, points)])
    masses = np.exp(log_masses - log_masses.max())
    modes = map(Mode, points, factors, (masses / masses.sum()).tolist())
    return posterior.transform, sorted(modes, key=lambda mode: -mode.share)


def coordinates(problem: Problem, x: np.ndarray) -> Transform:
    """For a posterior near `x`. Variances of random effects move by factors."""
    log = problem.space.log.copy()
    if problem.mixed:
        log[problem.mixed.places[: len(problem.mixed.terms)]] = True
    return problem.space._replace(log=log).unconstrained(x)


def _distance(u: np.ndarray, mode: PosteriorPoint) -> float:
    """The squared Mahalanobis distance from a mode."""
    return float((u - mode.x) @ mode.gauss_newton.times(u - mode.x))


@np.errstate(all="ignore")
def _starts(
    posterior: LogPosterior, optima: Sequence[tuple[float, np.ndarray]]
) -> list[np.ndarray]:
    """Where to look for modes, in unbounded coordinates: the `optima` that priors leave a chance.

    The user's own start is added if the priors clearly prefer it to the best optimum.
    """
    problem, transform = posterior.problem, posterior.transform
    places = [transform.inverse(x) for _, x in optima]
    if problem.has_latent:  # networks have many optima that mean the same
        return places[:1]
    prior_losses = [posterior.prior_terms(u).sum() for u in places]
    losses = [loss + prior_loss for (loss, _), prior_loss in zip(optima, prior_losses)]
    candidates = [u for u, loss in zip(places, losses) if not loss > losses[0] + _HOPELESS]
    users_start = transform.inverse(problem.unknowns.start)
    users_start[problem.unknowns.noise_sds] = places[0][problem.unknowns.noise_sds]
    if posterior.prior_terms(users_start).sum() < prior_losses[0] - _AT_ODDS:
        candidates.insert(1, users_start)
    starts: list[np.ndarray] = []
    for u in candidates:
        if len(starts) < _MOST and all(np.abs(u - other).max() > _APART for other in starts):
            starts.append(u)
    return starts
