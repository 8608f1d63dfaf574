"""The covariance of the unknowns beside random effects, corrected for having few runs.

Maximum likelihood underestimates variances, as the constants take up a part of the scatter. Let
P_a = X'V^-1 V_a V^-1 X be the information that the constants lose with the variance parameter a,
in coordinates where their covariance is the unit matrix. Restricted maximum likelihood (REML) has

    the score        that of maximum likelihood + tr(P_a) / 2,
    the information  that of maximum likelihood - tr(P_a P_b) / 2, at least,

and errors are taken one scoring step towards it. For runs of one design that step is exact. An
error row r then has 2 (r'r)^2 / Var(r'r) degrees of freedom, with d(r'r)/da = r'P_a r
(Satterthwaite 1946).
"""

from typing import NamedTuple

import numpy as np

from hybridmodels.inference.arrowhead import Arrowhead
from hybridmodels.inference.linear_mixed import LinearMixedModel
from hybridmodels.inference.point import Point
from hybridmodels.inference.problem import Problem

from .covariance_factor import CovarianceFactor
from .freedom import DegreesOfFreedom
from .information import Information, factor_of, prior_precision, widened_prior

_FLAT = 1e-9  # an eigenvalue of the scaled information on variances, below which there is none
_LEAST_KEPT = 0.02  # of the information in any direction, whatever the constants take up
_LEAST_DOF = 2.0  # of three groups; near a variance of 0 the formula can fall far lower
_UNSEEN = 1e-12  # of its square: an error with a variance so much surer has no degrees of its own


class Variances(NamedTuple):
    """The covariance Omega of the effects, as REML has it, with the covariance of its entries."""

    matrix: np.ndarray
    entries: np.ndarray
    """Rows and columns, as `(2, entries)`: the diagonal, and then those that are correlated."""
    covariance: np.ndarray
    taken: np.ndarray
    """For each term, the share of the information on its variance that the constants take up."""
    linear: LinearMixedModel
    """Under that Omega."""


class Satterthwaite(NamedTuple):
    parts: np.ndarray
    """The P_a, combined so that their parameters have independent errors of unit variance."""

    def correction(self, rows: np.ndarray, experiment: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        shared, whole = rows[:, : self.parts.shape[-1]], np.vecdot(rows, rows) ** 2
        unsure = sum(np.vecdot(shared @ part, shared) ** 2 for part in self.parts)
        dof = 2 * whole / np.where(unsure > _UNSEEN * whole, unsure, np.nan)
        return np.zeros(len(rows)), np.maximum(dof, _LEAST_DOF)


class _Parts(NamedTuple):
    """The fields of `Covariance` after the point."""

    information: Arrowhead
    factor: CovarianceFactor
    freedom: DegreesOfFreedom
    small_sample: Satterthwaite
    fitted: Information
    variances: Variances


def with_random_effects(problem: Problem, point: Point) -> tuple[_Parts, Information]:
    """And the information as it is after the correction."""
    population = problem.mixed
    assert population is not None
    root, count = population.root(point.x), len(population.terms)
    entries = np.hstack([np.tile(np.arange(count), (2, 1)), population.pairs])
    directions = np.zeros((entries.shape[1], count, count))
    directions[np.arange(len(directions)), *entries] = 1
    directions = np.maximum(directions, directions.mT)

    ones = np.ones(len(point.mean))
    fitted = _Linearised.at(problem, point, root, directions, ones, prior_precision(problem))
    step = fitted.step_towards_reml(point)
    of_effects, of_noise = np.split(step, [len(directions)])
    root = covariance_root(root @ root.T + np.tensordot(of_effects, directions, 1))
    inflation = np.maximum(1 + fitted.linear.loadings @ of_noise, 1.0)
    corrected = _Linearised.at(problem, point, root, directions, inflation, widened_prior(problem))

    covariance = corrected.spread @ corrected.spread.T
    own = slice(len(directions))
    variances = Variances(
        root @ root.T, entries, covariance[own, own], corrected.taken[:count], corrected.linear
    )
    small_sample = Satterthwaite(np.tensordot(corrected.spread.T, corrected.losses, 1))
    _, _, _, matrix, factor = corrected.information
    freedom = _freedom(fitted.information, inflation)
    parts = _Parts(matrix, factor, freedom, small_sample, fitted.information, variances)
    return parts, corrected.information


class _Linearised(NamedTuple):
    linear: LinearMixedModel
    information: Information
    losses: np.ndarray
    """P_a, for the entries of Omega and then the noise."""
    spread: np.ndarray
    """A factor of the covariance of those parameters."""
    taken: np.ndarray

    @staticmethod
    def at(
        problem: Problem,
        point: Point,
        root: np.ndarray,
        directions: np.ndarray,
        inflation: np.ndarray,
        prior: np.ndarray,
    ) -> "_Linearised":
        """With Omega = `root` root', and each variance of the noise times its `inflation`."""
        term = problem.reweighted(1 / inflation).marginal_term
        linear = term.linearised(point.x, point.prediction, root)
        shared, noise = linear.information_on_constants(), linear.noise
        others = np.append(linear.population.places, noise)
        shared[others, others] = 1.0  # stand-ins, until the information on variances is known
        constants = _information(problem, point, inflation, shared, prior).factor
        basis = constants.shared * ~constants.flat[0, : len(shared)]
        basis[others] = 0
        losses = linear.losses(directions, basis, inflation)
        whole = linear.variance_information(directions, inflation)
        taken = np.tensordot(losses, losses, ((1, 2), (1, 2))) / 2
        is_free = np.append(np.ones(len(directions), bool), problem.space.free[noise])
        spread = _spread(whole, taken, is_free)

        # The noise gets the information that is left with Omega unknown.
        own = spread[len(directions) :]
        sizes = np.linalg.norm(own, axis=1) + ~is_free[len(directions) :]
        correlation = own @ own.T / sizes / sizes[:, None] + _FLAT * np.eye(len(own))
        shared[np.ix_(noise, noise)] = np.linalg.inv(correlation) / sizes / sizes[:, None]
        information = _information(problem, point, inflation, shared, prior)
        factor, population = information.factor, linear.population
        factor.cross[:, population.ties.columns] = linear.local_response() @ factor.shared
        random = population.columns
        factor.local[:, random[:, None], random] = linear.slopes[..., None] * covariance_root(
            linear.conditional
        )
        basis = factor.shared * ~factor.flat[0, : len(shared)]
        basis[others] = 0
        losses = linear.losses(directions, basis, inflation)
        share = taken.diagonal() / np.where(whole.diagonal() > 0, whole.diagonal(), np.inf)
        return _Linearised(linear, information, losses, spread, share)

    def step_towards_reml(self, point: Point) -> np.ndarray:
        """In the entries of Omega and the noise. A variance of 0 has a score of its own to add."""
        population = self.linear.population
        score = np.trace(self.losses, axis1=1, axis2=2) / 2
        variances = population.places[: len(population.terms)]
        is_zero = point.x[variances] == 0
        score[: len(variances)] -= is_zero * np.maximum(point.gradient[variances], 0)
        # One that would fall below 0 stays there, and the others make do without it.
        covariance = self.spread @ self.spread.T
        held = np.flatnonzero(is_zero & ((covariance @ score)[: len(variances)] < 0))
        own = covariance[np.ix_(held, held)]
        covariance -= covariance[:, held] @ np.linalg.solve(own, covariance[held])
        return covariance @ score


def _information(
    problem: Problem, point: Point, inflation: np.ndarray, shared: np.ndarray, prior: np.ndarray
) -> Information:
    matrix = point.gauss_newton._replace(shared=shared.copy())
    return Information(problem, point, inflation, matrix, factor_of(problem, matrix, prior))


def _spread(whole: np.ndarray, taken: np.ndarray, is_free: np.ndarray) -> np.ndarray:
    """F with F F' = (whole - taken)^-1, for the parameters that are free."""
    unit = is_free / np.sqrt(np.where(whole.diagonal() > 0, whole.diagonal(), 1.0))
    values, axes = np.linalg.eigh(whole * unit * unit[:, None])
    first = unit[:, None] * axes / np.sqrt(np.maximum(values, _FLAT))
    shares, axes = np.linalg.eigh(first.T @ taken @ first)
    return first @ axes / np.sqrt(np.maximum(1 - shares, _LEAST_KEPT))


def covariance_root(matrix: np.ndarray) -> np.ndarray:
    """L with L L' the nearest matrix that is a covariance, for a stack too.

    It has zeros between independent terms, as `Blocks.tiled` needs.
    """
    sizes = np.sqrt(np.maximum(matrix.diagonal(0, -2, -1), 0))[..., None]
    unit = 1 / np.where(sizes > 0, sizes, np.inf)
    values, axes = np.linalg.eigh(matrix * unit * unit.mT)
    return sizes * (axes * np.sqrt(np.maximum(values, 0))[..., None, :]) @ axes.mT


def _freedom(fitted: Information, inflation: np.ndarray) -> DegreesOfFreedom:
    """Each group's noise has the readings left that neither constants nor effects have followed."""
    observations, group = fitted.problem.observations, fitted.problem.noise_groups
    own = np.where(observations.readings, group[observations.quantity], -1) + 1
    residual = np.bincount(own, 1 - fitted.leverage(), group.max() + 2)[1:]
    return DegreesOfFreedom(
        fitted.effective_parameters(), group, np.round(residual, 6), inflation, []
    )
