"""Choose the amplitudes of the prior on weights that make the data most probable (MacKay 1992).

Linearise the model at a point. Let H be the data's Gauss-Newton matrix of the weights w, with the
constants eliminated, and b the negative gradient of the data's term at the prior's mean. Under the
precisions P, the weights then have the covariance C = (H + P)^-1 and the mean C b, and

    log p(y | P) = (b' C b + log det(P C)) / 2,   up to a constant.

A block has P = usual * exp(-2 v), with v ~ N(0, spread^2). Given all other blocks, its evidence is

    sum_i [q_i^2 / (s_i + P) - log(1 + s_i / P)] / 2,

where s_i are the eigenvalues of what is then known of its weights without their prior, and q is the
pull on them along the same axes (Tipping and Faul 2003). So the whole posterior of each v is found
on a grid, one block after the other, and a block that is switched off can come back.
"""

from typing import NamedTuple

import numpy as np

from hybridmodels.inference.arrowhead import Arrowhead
from hybridmodels.inference.corrections import corrections
from hybridmodels.inference.latent import OFF, LatentNormal
from hybridmodels.inference.problem import Point, Problem

_GRID = np.linspace(-4, 5, 91)  # of v, in spreads
_SWEEPS, _SETTLED = 3, 0.1  # over the blocks; fewer if no v changes by more than this
_ROUNDING, _RIDGE = 1e-14, 1e-11  # of a variance, and of the information on each constant
_ALLOWANCE = 0.5  # posterior sds of v that errors add: with it, 95% bands cover about 95%
_LEAST_SHARE = 0.2  # of the observations, that are taken to be left for the noise
_INSISTING = 3.0  # nats of evidence that a correction must gain: odds of 20 to 1


class Reweighed(NamedTuple):
    latent: LatentNormal
    gain: float
    """What a descent under the new prior promises."""


class _Linear(NamedTuple):
    """H and b of the free weights, in units of their usual sd."""

    index: np.ndarray
    matrix: np.ndarray
    pull: np.ndarray
    shift: np.ndarray
    """The weights less their means, at the point."""
    spare: float
    """Observations less constants; infinite if the noise is given."""

    @staticmethod
    def at(problem: Problem, point: Point) -> "_Linear":
        latent, space, size = problem.latent, problem.searched, problem.unknowns.shared_size
        moving = space.free & (point.x > space.lower) & (point.x < space.upper)
        index, constants = np.flatnonzero(moving & latent.members), moving & ~latent.members
        whole = point.gauss_newton.plus_diagonal(-latent.precision)
        gradient = point.gradient - latent.gradient(point.x)
        # What the constants explain is no evidence, so they follow each weight to their best.
        unit = constants / np.sqrt(np.maximum(whole.diagonal(), 1e-300))
        solve = whole.scaled(unit).plus_diagonal(np.where(constants, _RIDGE, 1.0)).inverse()
        gradient -= whole.times(unit * solve(unit * gradient))
        matrix = _given_constants(whole.profiled(), index, np.flatnonzero(constants[:size]))
        sd, shift = latent.usual[index] ** -0.5, (point.x - latent.mean)[index]
        pull = matrix @ shift - gradient[index]
        count = problem.observations.weight.sum() - constants.sum()
        spare = count if problem.noise_groups.max() >= 0 else np.inf
        return _Linear(index, matrix * sd * sd[:, None], pull * sd, shift / sd, spare)

    def posterior(self, precision: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The weights' mean and covariance."""
        unit = precision**-0.5
        covariance = np.linalg.inv(self.matrix * unit * unit[:, None] + np.eye(len(unit)))
        covariance *= unit * unit[:, None]
        return covariance @ self.pull, covariance

    def log_evidence(self, precision: np.ndarray) -> float:
        unit = precision**-0.5
        matrix = self.matrix * unit * unit[:, None] + np.eye(len(unit))
        explained = (unit * self.pull) @ np.linalg.solve(matrix, unit * self.pull)
        return float(explained - np.linalg.slogdet(matrix)[1]) / 2

    def share_for_noise(self, determined: np.ndarray) -> float:
        """Maximum likelihood makes the noise's variance too small by this factor.

        `determined` has, for each weight, the share of it that the data decide.
        """
        return max(1 - determined.sum() / max(self.spare, 1), _LEAST_SHARE)


def reweigh(problem: Problem, point: Point) -> Reweighed:
    """The prior with the amplitudes that the evidence at `point` favours.

    The objective weighs the data by a noise that is too small, so the precisions are raised to match.
    """
    latent, linear = problem.latent, _Linear.at(problem, point)
    index = linear.index
    block, spread = latent.block[index], latent.spread[index]
    blocks = [np.flatnonzero(block == b) for b in np.unique(block)]
    precision, widening = latent.precision[index] / latent.usual[index], np.ones(len(index))
    for _ in range(_SWEEPS):
        before = precision.copy()
        w, covariance = linear.posterior(precision)
        share = linear.share_for_noise(1 - precision * covariance.diagonal())
        for own in blocks:
            variances, axes = np.linalg.eigh(covariance[np.ix_(own, own)])
            old, along = precision[own[0]], w[own] @ axes
            variances = np.maximum(variances, _ROUNDING * variances[-1])
            known = np.maximum(1 / variances - old, 0.0)
            new, widening[own] = _amplitude(known, along / variances, spread[own[0]], share)
            precision[own] = new
            # Woodbury's identity, for the change in this block's precision.
            columns = covariance[:, own] @ axes
            shrinking = columns * ((new - old) / (variances * (known + new)))
            w, covariance = w - shrinking @ along, covariance - shrinking @ columns.T
        if np.abs(np.log(precision / before)).max() < 2 * _SETTLED:
            break
    chosen = latent._replace(precision=latent.precision.copy(), widening=latent.widening.copy())
    chosen.precision[index], chosen.widening[index] = precision * latent.usual[index], widening
    step = linear.posterior(precision)[0] - linear.shift
    return Reweighed(chosen, float(step @ (linear.matrix @ step + precision * step)) / 2)


def _amplitude(s: np.ndarray, q: np.ndarray, spread: float, share: float) -> tuple[float, float]:
    """A block's precision in the objective, and how many times lower errors should take it to be.

    The first is for the posterior mean of v, and the second for somewhat above that.
    """
    v = spread * _GRID
    tried = np.exp(-2 * v)[:, None] / share
    log_posterior = ((share * q**2 / (s + tried) - np.log1p(s / tried)).sum(axis=1) - _GRID**2) / 2
    weights = np.exp(log_posterior - log_posterior.max())
    weights /= weights.sum()
    mean = weights @ v
    sd = np.sqrt(weights @ (v - mean) ** 2)
    return np.exp(-2 * mean) / share, np.exp(2 * _ALLOWANCE * sd) / share


def without_idle_corrections(problem: Problem, point: Point) -> LatentNormal:
    """The prior with each correction to a formula held at 1, unless the data insist on it."""
    latent, found = problem.latent, corrections(problem)
    if not found:
        return latent
    linear = _Linear.at(problem, point)
    precision, widening = latent.precision.copy(), latent.widening.copy()
    usual = latent.usual[linear.index]
    for own in found.values():
        without = np.where(own, OFF * latent.usual, precision)
        with_it, without_it = (
            linear.log_evidence(p[linear.index] / usual) for p in (precision, without)
        )
        if with_it - without_it < _INSISTING:
            precision, widening[own] = without, 1.0
    return latent._replace(precision=precision, widening=widening)


def _given_constants(matrix: np.ndarray, weights: np.ndarray, constants: np.ndarray) -> np.ndarray:
    """The weights' block of a matrix, with the constants eliminated."""
    block = matrix[np.ix_(weights, weights)]
    if not len(constants):
        return block
    unit = 1 / np.sqrt(np.maximum(matrix.diagonal()[constants], 1e-300))
    values, vectors = np.linalg.eigh(matrix[np.ix_(constants, constants)] * unit * unit[:, None])
    factor = unit[:, None] * vectors / np.sqrt(np.maximum(values, 0) + _RIDGE)
    cross = matrix[np.ix_(constants, weights)]
    return Arrowhead(block, cross[None]).schur_complement(factor[None])[0]
