"""The covariance of the unknowns near an optimum, kept as a square root."""

from dataclasses import replace
from statistics import NormalDist
from typing import Any, NamedTuple

import numpy as np

from hybridmodels.dynamics import SolveError
from hybridmodels.fitting.curvature import Curvature
from hybridmodels.fitting.problem import Failure, Point, Problem

_LEAST_PRECISION = 1e-3  # of a weight, where the fit had no penalty
DOUBT = 1000.0
"""Errors take the penalty on weights to be so many times weaker than the fit did.

The penalty smooths a rate, and errors under the same penalty leave out much of that bias.
"""


class Root(NamedTuple):
    """Maps standard normal numbers to errors: one for each shared unknown, then each local one.

    A direction that the data leave open has a huge but finite length, and is marked `flat`.
    """

    shared: np.ndarray
    carried: np.ndarray  # (experiments, local, shared): how local values follow the shared ones
    local: np.ndarray  # (experiments, local, local)
    flat: np.ndarray  # (experiments, shared + local)

    @staticmethod
    def of(curvature: Curvature, free: np.ndarray, experiments: int, floor: float) -> "Root":
        """Eigenvalues are compared with `floor` after scaling to a unit diagonal."""
        diagonal, size = curvature.diagonal(), len(curvature.shared)
        unit = free / np.sqrt(np.where(diagonal > 1e-280, diagonal, 1.0))
        shared, cross, local = curvature.scaled(unit).plus_diagonal(1.0 - free)
        if cross is None or local is None:
            cross, local = np.zeros((experiments, 0, size)), np.zeros((experiments, 0, 0))
        local, flat_local = _inverse_root(local, floor)
        half = local.swapaxes(1, 2) @ cross
        shared, flat = _inverse_root(shared - np.tensordot(half, half, ((0, 1), (0, 1))), floor)
        own = unit[size:].reshape(*local.shape[:2], 1)
        flat = np.hstack([np.broadcast_to(flat, (experiments, size)), flat_local])
        return Root(unit[:size, None] * shared, -own * (local @ half @ shared), own * local, flat)

    def rows(self, jacobian: np.ndarray, experiment: np.ndarray) -> np.ndarray:
        """The errors of quantities with these derivatives by shared and by own local values."""
        size = jacobian.shape[1] - self.local.shape[1]
        shared, own = jacobian[:, :size] @ self.shared[:size], jacobian[:, size:]
        if not own.shape[1]:
            return shared
        shared += np.einsum("nl,nls->ns", own, self.carried[experiment])
        return np.hstack([shared, np.einsum("nl,nlm->nm", own, self.local[experiment])])

    def of_unknowns(self, index: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The rows of these unknowns, and the experiment of each."""
        size, count = len(self.shared), self.local.shape[1]
        experiment, j = np.divmod(np.maximum(index - size, 0), max(count, 1))
        jacobian = np.zeros((len(index), size + count))
        jacobian[np.arange(len(index)), np.where(index < size, index, size + j)] = 1
        return self.rows(jacobian, experiment), experiment

    def side_by_side(self, rows: np.ndarray, experiment: np.ndarray) -> np.ndarray:
        """Rows with separate columns for each experiment, so that products are covariances."""
        size = len(self.shared)
        own = experiment[:, None, None] == np.unique(experiment)[:, None]
        return np.hstack([rows[:, :size], (own * rows[:, None, size:]).reshape(len(rows), -1)])

    def is_open(self, rows: np.ndarray, experiment: np.ndarray) -> np.ndarray:
        """Which quantities move along a flat direction."""
        flat = self.flat[experiment]
        return (rows**2 * flat).sum(axis=1) > 100 * (rows**2 * ~flat).sum(axis=1)

    def times(self, normal: Any, xp: Any = np) -> Any:
        size = len(self.shared)
        shared = self.shared @ normal[:size]
        if not self.local.size:
            return shared
        own = xp.einsum("elm,em->el", self.local, normal[size:].reshape(self.local.shape[:2]))
        return xp.append(shared, self.carried @ normal[:size] + own)


def _inverse_root(matrix: np.ndarray, floor: float) -> tuple[np.ndarray, np.ndarray]:
    values, vectors = np.linalg.eigh(matrix)
    return vectors / np.sqrt(np.maximum(values, floor))[..., None, :], values < floor


class Covariance(NamedTuple):
    """From Fisher's information, with the weights of networks integrated out."""

    problem: Problem
    point: Point
    """With derivatives."""
    information: Curvature
    """Of the data alone, corrected for the degrees of freedom that the fit used."""
    root: Root
    used: float
    """How many numbers the curves took from the data; a network takes a share of its weights."""
    dof: float
    """Infinite if the noise is given."""
    inflation: np.ndarray
    """For each cell, by how much maximum likelihood underestimates the variance of its noise."""

    @staticmethod
    def at(problem: Problem, point: Point) -> "Covariance":
        prediction = point.prediction
        if prediction.mean.shape[1] == 1:
            prediction = problem.predict(point.x, prediction.effort)
        if isinstance(prediction, Failure):
            raise SolveError(prediction.reason())

        def scored(weight: np.ndarray) -> Point:
            cells = problem.cells._replace(weight=weight)
            found = replace(problem, cells=cells, penalty=0.0).score(point.x, prediction, True)
            if isinstance(found, Failure):
                raise SolveError(found.reason())
            return found

        information, prior = scored(problem.cells.weight).curvature, precision(problem)
        root, point = _root(problem, information, prior), point._replace(prediction=prediction)
        size, count = len(root.shared), len(problem.cells.observed)
        used = problem.space.free.sum() - root.flat[0, :size].sum() - root.flat[:, size:].sum()
        used -= float(prior[:size] @ (root.shared**2 * ~root.flat[0, :size]).sum(axis=1))
        used = max(round(used - of_noise(problem, point).sum(), 6), 0.0)
        estimated = noise_is_estimated(problem)[problem.cells.quantity]
        dof = count - used if estimated.any() else np.inf
        inflation = np.where(estimated, count / max(dof, 0.5), 1.0)
        if estimated.any():
            information = scored(problem.cells.weight / inflation).curvature
        root = _root(problem, information, prior / DOUBT)
        return Covariance(problem, point, information, root, used, dof, inflation)

    def quantile(self) -> float:
        """How many standard errors a 95% interval reaches to each side."""
        return student(self.dof)

    def loosened(self) -> tuple[Root, Root]:
        """Roots under the prior on the weights, and under a far wider one."""
        problem, prior = self.problem, precision(self.problem)
        rounding = 1e-11 * self.information.diagonal() * problem.unknowns.network
        firm, loose = (
            np.maximum(prior, 1e4 * rounding),
            np.maximum(np.minimum(1e-6 * prior, 1e-7), rounding),
        )
        return _root(problem, self.information, firm), _root(problem, self.information, loose)


def student(dof: float) -> float:
    if dof == np.inf:
        return NormalDist().inv_cdf(0.975)
    from scipy.special import stdtrit

    return float(stdtrit(max(dof, 0.5), 0.975))


def precision(problem: Problem) -> np.ndarray:
    """Of the normal prior around `problem.anchor`; 0 for constants."""
    return max(problem.penalty, _LEAST_PRECISION) * problem.unknowns.network


def _root(problem: Problem, information: Curvature, prior: np.ndarray) -> Root:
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


def noise_is_estimated(problem: Problem) -> np.ndarray:
    """For each measured quantity. A spread such as `0.05 * A` is given, although it follows A."""
    reach, system = problem.columns.reach, problem.model.equations
    fitted = {name.partition("[")[0] for name in problem.unknowns.index}
    if system is not None:
        curves = [*system.rates.values(), *system.initial.values()]
        curves += problem.program.plan.outputs[: len(problem.noise)]
        fitted -= set().union(*map(system.depends, curves))
    return np.array(
        [
            noise.deviation is not None
            or (noise.expression is not None and bool(fitted & reach.measuring(noise.expression)))
            for noise in problem.noise.values()
        ]
    )
