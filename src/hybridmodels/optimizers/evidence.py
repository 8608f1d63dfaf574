"""Choose the amplitudes of the prior on weights that make the data most probable (MacKay 1992).

Linearise the model at a point. Let H be the data's Gauss-Newton matrix of the weights w, with the
constants eliminated, and b the negative gradient of the data's term at the prior's mean. Under the
precisions P, the weights then have the covariance C = (H + P)^-1 and the mean C b, and

    log p(y | P) = (b' C b + log det(P C)) / 2,   up to a constant.

A block has P = usual * exp(-2 v), with v ~ N(0, spread^2). The most probable v has

    w' P w  =  g + v / spread^2,   where g = sum(1 - P_ii C_ii)

counts the block's weights that the data determine. That is solved for each v in turn with w and g
held, until all settle.
"""

from typing import NamedTuple

import numpy as np

from hybridmodels.inference.arrowhead import Arrowhead
from hybridmodels.inference.corrections import corrections
from hybridmodels.inference.latent import OFF, LatentNormal
from hybridmodels.inference.problem import Point, Problem
from hybridmodels.predictors.features import T

_MOST_CHANGE = 1.5  # of any v from one point: the linear model holds only nearby
_WIDEST = 5  # spreads from 0, beyond which no v goes
_ITERATIONS, _SETTLED = 12, 0.03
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
        weights, constants = (moving & latent.members)[:size], (moving & ~latent.members)[:size]
        index = np.flatnonzero(weights)
        # What the constants explain is no evidence.
        data_alone = point.gauss_newton.plus_diagonal(-latent.precision).profiled()
        matrix = _given_constants(data_alone, weights, constants)
        sd, shift = latent.usual[index] ** -0.5, (point.x - latent.mean)[index]
        pull = matrix @ shift - (point.gradient - latent.gradient(point.x))[index]
        count = problem.observations.weight.sum() - (moving & ~latent.members).sum()
        spare = count if problem.noise_groups.max() >= 0 else np.inf
        return _Linear(index, matrix * sd * sd[:, None], pull * sd, shift / sd, spare)

    def posterior(self, precision: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The weights' mean, and for each the share of it that the data determine."""
        unit = precision**-0.5
        covariance = np.linalg.inv(self.matrix * unit * unit[:, None] + np.eye(len(unit)))
        return unit * (covariance @ (unit * self.pull)), np.clip(1 - covariance.diagonal(), 0, 1)

    def log_evidence(self, precision: np.ndarray) -> float:
        unit = precision**-0.5
        matrix = self.matrix * unit * unit[:, None] + np.eye(len(unit))
        explained = (unit * self.pull) @ np.linalg.solve(matrix, unit * self.pull)
        return float(explained - np.linalg.slogdet(matrix)[1]) / 2

    def share_for_noise(self, determined: np.ndarray) -> float:
        """Maximum likelihood makes the noise's variance too small by this factor."""
        return max(1 - determined.sum() / max(self.spare, 1), _LEAST_SHARE)


def reweigh(problem: Problem, point: Point) -> Reweighed:
    """The prior with the amplitudes that the evidence at `point` favours.

    The objective weighs the data by a noise that is too small, so the precisions are raised to match.
    """
    latent, linear = problem.latent, _Linear.at(problem, point)
    index = linear.index
    _, first, block = np.unique(latent.block[index], return_index=True, return_inverse=True)
    spread = latent.spread[index][first]
    precision = latent.precision[index] / latent.usual[index]
    w, determined = linear.posterior(precision)
    share = linear.share_for_noise(determined)
    v = np.where(spread > 0, -0.5 * np.log(precision[first] * share), 0.0)
    v = np.clip(v, -_WIDEST * spread, _WIDEST * spread)
    limits = (
        np.maximum(v - _MOST_CHANGE, -_WIDEST * spread),
        np.minimum(v + _MOST_CHANGE, _WIDEST * spread),
    )
    for _ in range(_ITERATIONS):
        last, v = v, _likeliest(np.bincount(block, w**2), np.bincount(block, determined), spread)
        v = np.clip(v, *limits)
        precision = np.exp(-2 * v)[block] / share
        w, determined = linear.posterior(precision)
        share = linear.share_for_noise(determined)
        if np.abs(v - last).max() < _SETTLED:
            break
    # Fisher's information on v is about 2 sum(g_i^2), and E[a^2] is exp(2 var v) times that at v.
    variance = spread**2 / (1 + 2 * spread**2 * np.bincount(block, determined**2))
    new = latent._replace(precision=latent.precision.copy(), widening=latent.widening.copy())
    new.precision[index] = precision * latent.usual[index]
    new.widening[index] = np.exp(2 * T["widen"] * variance)[block] / share
    step = w - linear.shift
    return Reweighed(new, float(step @ (linear.matrix @ step + precision * step)) / 2)


def _likeliest(squares: np.ndarray, count: np.ndarray, spread: np.ndarray) -> np.ndarray:
    """The root v of squares * exp(-2 v) = count + v / spread^2, for each block."""
    variance = spread**2 + 1e-300
    low, high = -_WIDEST * spread, _WIDEST * spread
    for _ in range(16):
        v = (low + high) / 2
        too_low = squares * np.exp(-2 * v) > count + v / variance
        low, high = np.where(too_low, v, low), np.where(too_low, high, v)
    return (low + high) / 2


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
    if not constants.any():
        return block
    unit = 1 / np.sqrt(matrix.diagonal()[constants] + 1e-300)
    values, vectors = np.linalg.eigh(matrix[np.ix_(constants, constants)] * unit * unit[:, None])
    kept = values > 1e-12 * values[-1]  # the data leave the other directions open
    factor = unit[:, None] * vectors[:, kept] / np.sqrt(values[kept])
    cross = matrix[np.ix_(constants, weights)]
    return Arrowhead(block, cross[None]).schur_complement(factor[None])[0]
