"""Loosen the penalty on network weights where that makes the data more probable."""

import numpy as np

from hybridmodels.inference.problem import Point, Problem


def first_penalty(problem: Problem) -> float:
    """Mild, but not so mild that a small data set is matched exactly before any is chosen."""
    return max(problem.penalty, (problem.unknowns.gain.max() / 16) ** 2)


def better_penalty(problem: Problem, point: Point) -> float | None:
    """MacKay's evidence, for the model linearised at an optimum. None if little is gained."""
    size, now = problem.unknowns.shared_size, problem.penalty
    free = problem.searched.free[:size]
    weights = problem.unknowns.network[:size] & free
    constants, matrix = free & ~weights, point.gauss_newton.shared
    information = matrix[np.ix_(weights, weights)] - now * np.eye(weights.sum())
    if constants.any():  # what the constants can explain is no evidence for the weights
        unit = 1 / np.sqrt(matrix.diagonal()[constants] + 1e-300)
        cross = matrix[np.ix_(weights, constants)] * unit
        own = matrix[np.ix_(constants, constants)] * unit * unit[:, None]
        information -= cross @ np.linalg.pinv(own, hermitian=True) @ cross.T
    bends, axes = np.linalg.eigh(information)
    kept = bends > 1e-13 * max(bends[-1], now)
    shift = (point.x - problem.anchor)[:size][weights]
    bends, axes = bends[kept], axes[:, kept]
    pull = (bends + now) * (shift @ axes) - point.gradient[:size][weights] @ axes
    # The linear model holds only nearby. A stronger penalty is never tried: on few data it can
    # flatten a network for good, and pass what it should have learned off as noise.
    tried = now / 30 ** np.linspace(0, 1, 11)[:, None]
    evidence = 0.5 * np.sum(pull**2 / (bends + tried) - np.log1p(bends / tried), axis=1)
    best = int(evidence.argmax())
    return float(tried[best, 0]) if evidence[best] > evidence[0] + 1 else None
