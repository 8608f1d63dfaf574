"""Fisher's information at a fit, J' W J, and how much of it each observation gives.

J has the derivatives of the predictions, and W the inverse variances of the noise.
"""

from typing import NamedTuple

import numpy as np

from hybridmodels.inference.arrowhead import Arrowhead
from hybridmodels.inference.linear_mixed import noise_columns
from hybridmodels.inference.point import Point, solved
from hybridmodels.inference.problem import Problem
from hybridmodels.inference.sigmas import FLOOR

from .covariance_factor import CovarianceFactor

_LEAST_PRECISION = 1e-3  # of a weight, where the fit had no penalty
_FLAT_RANGE = 1e-12, 1e-8  # of the eigenvalue below which a direction counts as flat


class Information(NamedTuple):
    """With the variance of each observation taken to be `inflation` times that at `point`."""

    problem: Problem
    point: Point
    inflation: np.ndarray
    matrix: Arrowhead
    """Of the data and any objective priors, without the prior on weights."""
    factor: CovarianceFactor
    """Of the covariance, under the prior on the weights of networks."""

    @staticmethod
    def at(
        problem: Problem, point: Point, inflation: np.ndarray, prior: np.ndarray | None = None
    ) -> "Information":
        """Fisher's information at `point`, with each observation's variance times `inflation`.

        `prior` is the precision of the weights of networks; by default that of the fit.
        """
        data_alone = problem.reweighted(1 / inflation).with_penalty(0.0)
        scored = solved(data_alone.score(point.x, point.prediction, expected=True))
        matrix = scored.gauss_newton
        prior = prior_precision(problem) if prior is None else prior
        return Information(problem, point, inflation, matrix, factor_of(problem, matrix, prior))

    def off_bounds(self) -> "Information":
        """With the constants held that ended on a bound, since they could not follow the data."""
        space, x = self.problem.space, self.point.x
        on_bound = space.free & ((x <= space.lower) | (x >= space.upper))
        if not on_bound.any() or self.problem.mixed:
            return self
        problem = self.problem.holding(on_bound)
        return self._replace(factor=factor_of(problem, self.matrix, prior_precision(problem)))

    def hat_rows(self, index: np.ndarray | None = None) -> np.ndarray:
        """Z = W^(1/2) J L for these observations, or all. The hat matrix is Z Z'.

        W has the inverse variances, J is the Jacobian of the predictions, and L L' the covariance.
        Directions that the data leave open are left out.
        """
        own = slice(None) if index is None else index
        observations = self.problem.observations
        if index is not None:
            observations = observations.take(index)
        mean_and_jacobian, sigma = self.point.prediction.mean[own], self.point.sigma[own]
        weight = observations.derivatives(mean_and_jacobian[:, 0], sigma, expected=True).mean_weight
        weight = weight * observations.weight / self.inflation[own]
        rows = self.factor.rows(
            mean_and_jacobian[:, 1:] * np.sqrt(weight)[:, None], observations.experiment
        )
        return rows * ~self.factor.flat[observations.experiment]

    def leverage(self) -> np.ndarray:
        """The diagonal of the hat matrix Z Z': the share of each value that the fit follows."""
        rows = self.hat_rows()
        return np.minimum(np.vecdot(rows, rows), 1.0)

    def effective_parameters(self) -> float:
        """The trace of the hat matrix: free unknowns, less flat directions and noise parameters.

        A weight, or a constant with a prior, counts for 1 - prior precision * posterior variance.
        """
        problem, factor = self.problem, self.factor
        size = len(factor.shared)
        flat_shared, flat_local = factor.flat[0, :size], factor.flat[:, size:]
        count = problem.space.free.sum() - flat_shared.sum() - flat_local.sum()
        variance = (factor.shared**2 * ~flat_shared).sum(axis=1)
        count -= prior_precision(problem)[:size] @ variance
        if problem.prior_term is not None:
            precision = problem.prior_term.derivatives(self.point.x, expected=True)[1]
            count -= (precision * ~noise_parameters(problem, self.point))[:size] @ variance
        count -= noise_parameters(problem, self.point).sum()
        return max(round(float(count), 6), 0.0)


def with_derivatives(problem: Problem, point: Point) -> Point:
    """The point with the Jacobian of its predictions, which is solved for if it has none."""
    if point.prediction.mean.shape[1] > 1:
        return point
    return point._replace(prediction=solved(problem.predict(point.x, point.prediction.tolerances)))


def prior_precision(problem: Problem) -> np.ndarray:
    """Of the prior of each latent variable; 0 for constants."""
    return np.where(
        problem.latent.precision > 0,
        problem.latent.precision,
        _LEAST_PRECISION * problem.latent.members,
    )


def widened_prior(problem: Problem) -> np.ndarray:
    """The precision of the weights in the fit's prior, allowing for its unsure amplitudes."""
    return prior_precision(problem) / problem.latent.widening


def factor_of(problem: Problem, information: Arrowhead, prior: np.ndarray) -> CovarianceFactor:
    """The factor of (information + diag(prior))^-1. What is within the solver's error is flat."""
    floor = float(np.clip((FLOOR * problem.solver.rtol) ** 2, *_FLAT_RANGE))
    matrix = information.plus_diagonal(prior)
    factor = CovarianceFactor.of(matrix, problem.space.free, len(problem.data), floor)
    ties = problem.unknowns.ties
    if ties is None or problem.population:
        return factor
    response = ties.response(problem.unknowns.start, len(factor.shared))  # as no effect moves
    factor.cross[:, ties.columns] = response @ factor.shared
    return factor


def noise_parameters(problem: Problem, point: Point) -> np.ndarray:
    """A mask of the free unknowns that set a sigma and leave the predictions alone."""
    unknowns, found = problem.unknowns, np.zeros(len(problem.unknowns), bool)
    if point.prediction.sigma is not None:
        moves_only_sigma = noise_columns(point.prediction)
        shared, local = unknowns.split(found)  # views of it
        shared[:], local[:] = moves_only_sigma[: len(shared)], moves_only_sigma[len(shared) :]
        if ties := unknowns.ties:
            found[ties.typical_at] = found[ties.local_at]
    found[unknowns.noise_sds] = True
    return found & problem.space.free
