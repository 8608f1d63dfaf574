"""Fisher's information at a fit, and how much of it each measurement gives."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from hybridmodels.dynamics import SolveError
from hybridmodels.fitting.curvature import Curvature
from hybridmodels.fitting.likelihood import Slopes, slopes
from hybridmodels.fitting.problem import Failure, Point, Problem
from hybridmodels.fitting.spreads import each_family

from .root import Root

_LEAST_PRECISION = 1e-3  # of a weight, where the fit had no penalty


class Information(NamedTuple):
    """With the variance of each cell taken to be `inflation` times that at `point`."""

    problem: Problem
    point: Point
    inflation: np.ndarray
    matrix: Curvature
    """Of the data alone."""
    root: Root
    """With the prior on the weights of networks."""

    @staticmethod
    def at(
        problem: Problem, point: Point, inflation: np.ndarray, prior: np.ndarray | None = None
    ) -> "Information":
        cells = problem.cells._replace(weight=problem.cells.weight / inflation)
        scored = replace(problem, cells=cells, penalty=0.0).score(point.x, point.prediction, True)
        if isinstance(scored, Failure):
            raise SolveError(scored.reason())
        root = root_of(problem, scored.curvature, precision(problem) if prior is None else prior)
        return Information(problem, point, inflation, scored.curvature, root)

    def off_bounds(self) -> "Information":
        """With the constants held that ended on a bound, since they could not follow the data."""
        space, x = self.problem.space, self.point.x
        free = space.free & (space.lower < x) & (x < space.upper)
        if (free == space.free).all():
            return self
        problem = replace(self.problem, space=space._replace(free=free))
        return self._replace(root=root_of(problem, self.matrix, precision(problem)))

    def rows(self, index: np.ndarray | None = None) -> np.ndarray:
        """How the errors move these predictions, in units of their noise: Z = W^(1/2) J R."""
        cells, own = self.problem.cells, slice(None) if index is None else index
        cells = cells if index is None else cells.take(index)
        table, spread = self.point.prediction.mean[own], self.point.spread[own]
        weight = Slopes(*each_family(slopes, cells, table[:, 0], spread, True)).mean_weight
        jacobian = table[:, 1:] * np.sqrt(weight * cells.weight / self.inflation[own])[:, None]
        return self.root.rows(jacobian, cells.experiment) * ~self.root.flat[cells.experiment]

    def leverage(self) -> np.ndarray:
        """The diagonal of the hat matrix Z Z': the share of each value that the fit follows."""
        rows = self.rows()
        return np.minimum(np.vecdot(rows, rows), 1.0)

    def used(self) -> float:
        """How many numbers the curves took from the data. A weight counts by its share."""
        problem, root, size = self.problem, self.root, len(self.root.shared)
        used = problem.space.free.sum() - root.flat[0, :size].sum() - root.flat[:, size:].sum()
        used -= precision(problem)[:size] @ (root.shared**2 * ~root.flat[0, :size]).sum(axis=1)
        return max(round(float(used - of_noise(problem, self.point).sum()), 6), 0.0)


def with_derivatives(problem: Problem, point: Point) -> Point:
    if point.prediction.mean.shape[1] > 1:
        return point
    prediction = problem.predict(point.x, point.prediction.effort)
    if isinstance(prediction, Failure):
        raise SolveError(prediction.reason())
    return point._replace(prediction=prediction)


def precision(problem: Problem) -> np.ndarray:
    """Of the normal prior around `problem.anchor`; 0 for constants."""
    return max(problem.penalty, _LEAST_PRECISION) * problem.unknowns.network


def root_of(problem: Problem, information: Curvature, prior: np.ndarray) -> Root:
    # Below this, an eigenvalue is rounding or solver error.
    floor = float(np.clip((10 * problem.program.solver.rtol) ** 2, 1e-12, 1e-8))
    return Root.of(information.plus_diagonal(prior), problem.space.free, len(problem.data), floor)


def of_noise(problem: Problem, point: Point) -> np.ndarray:
    """Which free unknowns set a spread and leave the curves alone."""
    unknowns, (mean, spread) = problem.unknowns, point.prediction[:2]
    found = np.zeros(len(unknowns), bool)
    if spread is not None:
        only = np.asarray(spread[:, 1:].any(axis=0) & ~mean[:, 1:].any(axis=0))
        shared, local = unknowns.split(found)
        shared[:], local[:] = only[: len(shared)], only[len(shared) :]
    found[unknowns.deviations] = True
    return found & problem.space.free
