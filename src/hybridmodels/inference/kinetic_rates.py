"""Where the weights of each `KineticPredictor` are among the unknowns, and what follows from that."""

from collections.abc import Iterator

import numpy as np

from hybridmodels.predictors import BoundedPredictor, learned_predictors

from .latent import LatentNormal
from .problem import Problem

_LEAST_SIZE = 0.2  # of the guess, even for a rate that seems to be 0


def _fitted(problem: Problem) -> Iterator[tuple[str, BoundedPredictor, np.ndarray]]:
    """The name of each kinetic rate that is fitted, the rate, and a mask of its weights."""
    for name, rate in learned_predictors(problem.model.predictors):
        own = problem.unknowns.of_entry(f"{name}.inner.weights") & problem.space.free
        if rate.is_kinetic and own.any():
            yield name, rate, own


def corrections(problem: Problem) -> dict[str, np.ndarray]:
    """For each correction to a formula, by its predictor's name, a mask of its weights."""
    return {name: own for name, rate, own in _fitted(problem) if rate.inner.corrects}


def in_proportion(problem: Problem, x: np.ndarray) -> LatentNormal:
    """The prior, with the usual sizes of each signed rate's terms in proportion to its largest at `x`.

    Those of a logarithm have no units. A signed rate's rest on a guess, which may be far off.
    """
    usual = problem.latent.usual.copy()
    for _, rate, own in _fitted(problem):
        if rate.out_scaler.bounds[:, 0].min() < 0:
            _, mean, sd, spread = rate.inner.prior
            size = max(np.abs(x[own] - mean).max() / sd[spread > 0].max(), _LEAST_SIZE)
            usual[own] = (sd * np.where(spread > 0, size, max(size, 1.0))) ** -2
    return problem.latent._replace(usual=usual)
