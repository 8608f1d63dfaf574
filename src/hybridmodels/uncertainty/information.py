"""Fisher's information at a fit, and how much of it each measurement gives."""

from typing import NamedTuple

import numpy as np

from hybridmodels.inference.arrowhead import Arrowhead
from hybridmodels.inference.problem import Point, Problem, solved

from .covariance_factor import CovarianceFactor

_LEAST_PRECISION = 1e-3  # of a weight, where the fit had no penalty


class Information(NamedTuple):
    """With the variance of each cell taken to be `inflation` times that at `point`."""

    problem: Problem
    point: Point
    inflation: np.ndarray
    matrix: Arrowhead
    """Of the data alone."""
    factor: CovarianceFactor
    """With the prior on the weights of networks."""

    @staticmethod
    def at(
        problem: Problem, point: Point, inflation: np.ndarray, prior: np.ndarray | None = None
    ) -> "Information":
        data_alone = problem.reweighted(1 / inflation).with_penalty(0.0)
        scored = solved(data_alone.score(point.x, point.prediction, expected=True))
        root = factor_of(
            problem, scored.gauss_newton, precision(problem) if prior is None else prior
        )
        return Information(problem, point, inflation, scored.gauss_newton, root)

    def off_bounds(self) -> "Information":
        """With the constants held that ended on a bound, since they could not follow the data."""
        space, x = self.problem.space, self.point.x
        on_bound = space.free & ((x <= space.lower) | (x >= space.upper))
        if not on_bound.any():
            return self
        problem = self.problem.holding(on_bound)
        return self._replace(factor=factor_of(problem, self.matrix, precision(problem)))

    def rows(self, index: np.ndarray | None = None) -> np.ndarray:
        """How the errors move these predictions, in units of their noise: Z = W^(1/2) J R."""
        observations, own = self.problem.observations, slice(None) if index is None else index
        observations = observations if index is None else observations.take(index)
        table, sigma = self.point.prediction.mean[own], self.point.sigma[own]
        weight = observations.derivatives(table[:, 0], sigma, expected=True).mean_weight
        jacobian = (
            table[:, 1:] * np.sqrt(weight * observations.weight / self.inflation[own])[:, None]
        )
        return (
            self.factor.rows(jacobian, observations.experiment)
            * ~self.factor.flat[observations.experiment]
        )

    def leverage(self) -> np.ndarray:
        """The diagonal of the hat matrix Z Z': the share of each value that the fit follows."""
        rows = self.rows()
        return np.minimum(np.vecdot(rows, rows), 1.0)

    def used(self) -> float:
        """How many numbers the curves took from the data. A weight counts by its share."""
        problem, root, size = self.problem, self.factor, len(self.factor.shared)
        used = problem.space.free.sum() - root.flat[0, :size].sum() - root.flat[:, size:].sum()
        used -= precision(problem)[:size] @ (root.shared**2 * ~root.flat[0, :size]).sum(axis=1)
        return max(round(float(used - noise_parameters(problem, self.point).sum()), 6), 0.0)


def with_derivatives(problem: Problem, point: Point) -> Point:
    if point.prediction.mean.shape[1] > 1:
        return point
    return point._replace(prediction=solved(problem.predict(point.x, point.prediction.tolerances)))


def precision(problem: Problem) -> np.ndarray:
    """Of the prior of each latent variable; 0 for constants."""
    return np.maximum(problem.latent.precision, _LEAST_PRECISION) * problem.latent.members


def factor_of(problem: Problem, information: Arrowhead, prior: np.ndarray) -> CovarianceFactor:
    # Below this, an eigenvalue is rounding or solver error.
    floor = float(np.clip((10 * problem.solver.rtol) ** 2, 1e-12, 1e-8))
    return CovarianceFactor.of(
        information.plus_diagonal(prior), problem.space.free, len(problem.data), floor
    )


def noise_parameters(problem: Problem, point: Point) -> np.ndarray:
    """Which free unknowns set a spread and leave the curves alone."""
    unknowns, (mean, sigma) = problem.unknowns, point.prediction[:2]
    found = np.zeros(len(unknowns), bool)
    if sigma is not None:
        only = np.asarray(sigma[:, 1:].any(axis=0) & ~mean[:, 1:].any(axis=0))
        shared, local = unknowns.split(found)
        shared[:], local[:] = only[: len(shared)], only[len(shared) :]
    found[unknowns.noise_sds] = True
    return found & problem.space.free
