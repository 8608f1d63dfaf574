"""Loosen the penalty on network weights where that makes the data more probable.

The evidence for a precision p is p(y | p), with the weights w integrated out (MacKay 1992). For the
model linearised at an optimum, let the data's Gauss-Newton matrix of the weights have the
eigenvalues h_i, and let b_i be the negative gradient of the data's term at the prior's mean, along
the same axes. Then, up to a constant,

    log p(y | p) = sum_i [b_i^2 / (h_i + p) - log(1 + h_i / p)] / 2.
"""

import numpy as np

from hybridmodels.inference.arrowhead import Arrowhead
from hybridmodels.inference.problem import Point, Problem

_MILD_GAIN = 16  # the first penalty is 1 for a network whose last layer has this gain
_MOST_LOOSENING = 30  # the linear model holds only nearby
_WORTHWHILE = 1.0  # nats of evidence, for which a fit is repeated


def first_penalty(problem: Problem) -> float:
    """Mild, but not so mild that a small data set is matched exactly before any is chosen."""
    return max(problem.latent.penalty, (problem.unknowns.gain.max() / _MILD_GAIN) ** 2)


def better_penalty(problem: Problem, point: Point) -> float | None:
    """The weaker penalty with the most evidence; None if little is gained.

    A stronger one is never tried: on few data it can flatten a network for good, and pass what it
    should have learned off as noise.
    """
    size, penalty = problem.unknowns.shared_size, problem.latent.penalty
    free = problem.searched.free[:size]
    weights = problem.latent.members[:size] & free
    matrix = _given_constants(point.gauss_newton.shared, weights, free & ~weights)
    h, axes = np.linalg.eigh(matrix - penalty * np.eye(len(matrix)))
    kept = h > 1e-13 * max(h[-1], penalty)  # the rest is rounding
    h, axes = h[kept], axes[:, kept]
    shift = (point.x - problem.latent.mean)[:size][weights]
    b = (h + penalty) * (shift @ axes) - point.gradient[:size][weights] @ axes
    tried = penalty / _MOST_LOOSENING ** np.linspace(0, 1, 11)[:, None]
    evidence = 0.5 * np.sum(b**2 / (h + tried) - np.log1p(h / tried), axis=1)
    best = int(evidence.argmax())
    return float(tried[best, 0]) if evidence[best] > evidence[0] + _WORTHWHILE else None


def _given_constants(matrix: np.ndarray, weights: np.ndarray, constants: np.ndarray) -> np.ndarray:
    """The weights' block with the constants eliminated: what those explain is no evidence."""
    block = matrix[np.ix_(weights, weights)]
    if not constants.any():
        return block
    unit = 1 / np.sqrt(matrix.diagonal()[constants] + 1e-300)
    values, vectors = np.linalg.eigh(matrix[np.ix_(constants, constants)] * unit * unit[:, None])
    kept = values > 1e-15 * values[-1]  # the data leave the other directions open
    factor = unit[:, None] * vectors[:, kept] / np.sqrt(values[kept])
    cross = matrix[np.ix_(constants, weights)]
    return Arrowhead(block, cross[None]).schur_complement(factor[None])[0]
