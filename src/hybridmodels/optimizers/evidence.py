"""Choose the amplitudes of the prior on weights that make the data most probable (MacKay 1992).

Linearise the model at a point. Let H be the data's Gauss-Newton matrix of the weights w, with the
constants eliminated, and b the negative gradient of the data's term at the prior's mean. Under the
precisions P, the weights then have the covariance C = (H + P)^-1 and the mean C b, and

    log p(y | P) = (b' C b + log det(P C)) / 2,   up to a constant.

A block has P = usual * exp(-2 v), with v normal about 0. Given all other blocks, its evidence is

    sum_i [q_i^2 / (s_i + P) - log(1 + s_i / P)] / 2,

where s_i are the eigenvalues of what is then known of its weights without their prior, and q is the
pull on them along the same axes (Tipping and Faul 2003). So the whole posterior of each v is found
on a grid, one block after the other, and a block that is switched off can come back.
"""

from typing import Any, NamedTuple

import numpy as np

from hybridmodels.inference.arrowhead import Arrowhead
from hybridmodels.inference.kinetic_rates import corrections, in_proportion
from hybridmodels.inference.latent import LatentNormal
from hybridmodels.inference.point import Point
from hybridmodels.inference.problem import Problem
from hybridmodels.inference.run_effects import run_effects

_GRID = np.linspace(-4, 2, 61)  # of v, in spreads
_ABOVE = 0.5
"""Above 0, v has this share of its spread. Real runs differ for reasons that no input records, and
a large departure that singles one out would fit it well and predict badly."""
_SWEEPS, _SETTLED = 3, 0.1  # over the blocks; fewer if no v changes by more than this
_ROUNDING, _RIDGE = 1e-14, 1e-11  # of a variance, and of the information on each constant
_ALLOWANCE = 0.5  # posterior sds of v that errors add: with it, 95% bands cover about 95%
_WIDE = 100  # weights in a block
_LEAST_SHARE = 0.2  # of the observations, that are taken to be left for the noise
_INSISTING = 3.0  # nats of evidence that a correction must gain: odds of 20 to 1


class _Block(NamedTuple):
    members: np.ndarray
    """Its places among the unknowns."""
    own: slice
    """And those of its coordinates in a `_Linear`."""


class _Linear(NamedTuple):
    """The data's term near a point, as a quadratic in the free weights.

    Its coordinates are the directions in each block that the data see, in units of their usual sd.
    """

    blocks: list[_Block]
    matrix: np.ndarray
    gradient: np.ndarray
    shift: np.ndarray
    """The weights less their means."""
    spare: float
    """Observations less constants; infinite if the noise is given."""
    prior: LatentNormal
    """Of any effects of runs, and then of the unknowns. `blocks` count in this order."""

    @staticmethod
    def at(problem: Problem, point: Point, scatter: bool = True) -> "_Linear":
        latent, space, x = problem.latent, problem.searched, point.x
        moving = space.free & (x > space.lower) & (x < space.upper)
        whole = point.gauss_newton.plus_diagonal(-latent.precision)
        gradient = point.gradient - latent.gradient(x)
        if scatter and (effects := run_effects(problem, point)):
            all_of_them = np.ones(len(effects.gradient), bool)
            latent = LatentNormal.of_weights(all_of_them, [effects.prior]).followed_by(latent)
            whole, gradient = effects.before(whole), np.append(effects.gradient, gradient)
            moving, x = np.append(all_of_them, moving), np.append(effects.prior.mean, x)
        size = len(whole.shared)
        index, constants = np.flatnonzero(moving & latent.members), moving & ~latent.members
        if constants.any():  # what they explain is no evidence, so they follow the weights
            unit = constants / np.sqrt(np.maximum(whole.diagonal(), 1e-300))
            solve = whole.scaled(unit).plus_diagonal(np.where(constants, _RIDGE, 1.0)).inverse()
            gradient -= whole.times(unit * solve(unit * gradient))
        matrix = _given_constants(whole.profiled(), index, np.flatnonzero(constants[:size]))

        sd, label = latent.usual[index] ** -0.5, latent.block[index]
        matrix *= sd * sd[:, None]
        blocks, axes, count = [], np.zeros(matrix.shape), 0
        for own in (np.flatnonzero(label == b) for b in np.unique(label)):
            seen = _directions_seen(matrix[np.ix_(own, own)])
            blocks.append(_Block(index[own], slice(count, count + seen.shape[1])))
            axes[own, blocks[-1].own] = seen
            count += seen.shape[1]
        axes, spare = axes[:, :count], problem.observations.weight.sum() - constants.sum()
        return _Linear(
            blocks,
            axes.T @ matrix @ axes,
            (gradient[index] * sd) @ axes,
            ((x - latent.mean)[index] / sd) @ axes,
            spare if problem.noise_groups.max() >= 0 else np.inf,
            latent,
        )

    def precision(self, latent: LatentNormal) -> np.ndarray:
        """Of each coordinate."""
        first = [block.members[0] for block in self.blocks]
        counts = [block.own.stop - block.own.start for block in self.blocks]
        return np.repeat(latent.precision[first] / latent.usual[first], counts)

    def posterior(self, precision: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The weights' mean and covariance. A step from the point loses the fewest digits."""
        unit = precision**-0.5
        covariance = np.linalg.inv(self.matrix * unit * unit[:, None] + np.eye(len(unit)))
        covariance *= unit * unit[:, None]
        return self.shift - covariance @ (self.gradient + precision * self.shift), covariance

    def log_evidence(self, precision: np.ndarray, worth: float) -> float:
        w, covariance = self.posterior(precision)
        step = w - self.shift
        least = step @ (self.gradient + self.matrix @ step / 2) + precision @ w**2 / 2
        return float(np.linalg.slogdet(covariance * precision)[1] / 2 - worth * least)

    def share_for_noise(self, determined: np.ndarray) -> float:
        """Maximum likelihood makes the noise's variance too small by this factor.

        `determined` has, for each weight, the share of it that the data decide.
        """
        return max(1 - determined.sum() / max(self.spare, 1), _LEAST_SHARE)


def _directions_seen(matrix: np.ndarray) -> np.ndarray:
    """Orthonormal columns that span a Gauss-Newton matrix. That of a wide layer has a low rank."""
    if len(matrix) < _WIDE:
        return np.eye(len(matrix))
    from scipy.linalg import get_lapack_funcs

    cholesky_with_pivots: Any = get_lapack_funcs("pstrf", (matrix,))
    factor, pivots, rank, _ = cholesky_with_pivots(matrix, lower=True)
    return np.linalg.qr(np.tril(factor)[np.argsort(pivots), : max(rank, 1)])[0]


def reweighed(problem: Problem, point: Point, worth: float, scatter: bool) -> LatentNormal:
    """The prior that the evidence at `point` favours, with each observation counted `worth` times.

    The objective takes the noise to be too small, so the precisions are raised to match. With
    `scatter`, a random factor on each run competes with the weights.
    """
    linear = _Linear.at(problem.with_latent(in_proportion(problem, point.x)), point, scatter)
    return _settled(linear, linear.prior, worth).last(len(point.x))


def determined_weights(problem: Problem, point: Point) -> float:
    """Their effective number: the sum of 1 - prior precision * posterior variance."""
    linear = _Linear.at(problem, point, scatter=False)
    precision = linear.precision(linear.prior)
    return float(np.sum(1 - precision * linear.posterior(precision)[1].diagonal()))


def _settled(linear: _Linear, latent: LatentNormal, worth: float) -> LatentNormal:
    """The amplitudes that sweeps over the blocks lead to, from those of `latent`."""
    is_off = latent.is_off
    blocks = [block for block in linear.blocks if not is_off[block.members[0]]]
    chosen = latent._replace(precision=latent.precision.copy(), widening=latent.widening.copy())
    for _ in range(_SWEEPS):
        precision = linear.precision(chosen)
        w, covariance = linear.posterior(precision)
        share = worth * linear.share_for_noise(1 - precision * covariance.diagonal())
        for members, own in blocks:
            variances, axes = np.linalg.eigh(covariance[own, own])
            old, along = precision[own.start], w[own] @ axes
            variances = np.maximum(variances, _ROUNDING / old)
            known = np.maximum(1 / variances - old, 0.0)
            new, widening = _amplitude(known, along / variances, latent.spread[members[0]], share)
            chosen.precision[members] = new * latent.usual[members]
            chosen.widening[members] = widening
            # Woodbury's identity, for the change in this block's precision.
            columns = covariance[:, own] @ axes
            shrinking = columns * ((new - old) / (variances * (known + new)))
            w -= shrinking @ along
            covariance -= shrinking @ columns.T
        if np.abs(np.log(linear.precision(chosen) / precision)).max() < 2 * _SETTLED:
            break
    return chosen


def _amplitude(s: np.ndarray, q: np.ndarray, spread: float, share: float) -> tuple[float, float]:
    """A block's precision in the objective, and how many times lower errors should take it to be.

    The first is for the posterior mean of v, and the second for somewhat above that.
    """
    v = spread * _GRID
    tried = np.exp(-2 * v)[:, None] / share
    log_evidence = (share * q**2 / (s + tried) - np.log1p(s / tried)).sum(axis=1) / 2
    log_posterior = log_evidence - np.where(_GRID > 0, _GRID / _ABOVE, _GRID) ** 2 / 2
    weights = np.exp(log_posterior - log_posterior.max())
    weights /= weights.sum()
    mean = weights @ v
    sd = np.sqrt(weights @ (v - mean) ** 2)
    return np.exp(-2 * mean) / share, np.exp(2 * _ALLOWANCE * sd) / share


def without_idle_corrections(problem: Problem, point: Point, worth: float) -> LatentNormal:
    """The prior with each correction to a formula held at 1, unless the data insist on it."""
    found = corrections(problem)
    if not found:
        return problem.latent
    linear, size = _Linear.at(problem, point), len(point.x)
    latent, is_idle = _settled(linear, linear.prior, worth), np.zeros(size, bool)
    for own in found.values():
        off = np.append(np.zeros(len(latent.block) - size, bool), own)
        rivals = latent, _settled(linear, latent.switched_off(off), worth)
        with_it, without = (linear.log_evidence(linear.precision(each), worth) for each in rivals)
        if with_it - without < _INSISTING:
            latent, is_idle = rivals[1], is_idle | own
    return problem.latent.switched_off(is_idle) if is_idle.any() else problem.latent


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
