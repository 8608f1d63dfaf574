"""The weights of each `KineticPredictor` among the unknowns."""

from collections.abc import Iterator

import numpy as np

from hybridmodels.predictors import BoundedPredictor, learned_predictors
from hybridmodels.predictors.kinetic import by_term

from .latent import LatentNormal
from .problem import Problem

_LEAST_SIZE = 0.2  # of the guess, even for a rate that seems to be 0
_MOST_SIZE = 30.0  # times the guess: what a signed rate may well be


def _fitted(problem: Problem) -> Iterator[tuple[str, BoundedPredictor, np.ndarray]]:
    """The name of each kinetic rate that is fitted, the rate, and a mask of its weights."""
    for name, rate in learned_predictors(problem.model.predictors):
        path = "" if isinstance(problem.model.predictors, BoundedPredictor) else f"{name}."
        own = problem.unknowns.of_entry(f"{path}inner.weights") & problem.space.free
        if rate.is_kinetic and own.any():
            yield name, rate, own


def corrections(problem: Problem) -> dict[str, np.ndarray]:
    """For each correction to a formula, by its predictor's name, a mask of its weights."""
    return {name: own for name, rate, own in _fitted(problem) if rate.inner.corrects}


def levels_of_positive_rates(problem: Problem) -> np.ndarray:
    """Where the logarithm of each one's size is among the unknowns."""
    found = [
        np.flatnonzero(own).reshape(rate.inner.out_size, -1)[:, 0]
        for _, rate, own in _fitted(problem)
        if not _is_signed(rate)
    ]
    return np.concatenate([np.zeros(0, int), *found])


def levels_by_rate(problem: Problem) -> dict[str, int]:
    """Where the level of each kinetic rate's first output is among the unknowns."""
    return {name: int(own.argmax()) for name, _, own in _fitted(problem)}


def with_loose_trends(problem: Problem) -> LatentNormal:
    """The prior for a first descent, in which a signed rate may be far larger than guessed."""
    precision = problem.latent.precision.copy()
    for _, rate, own in _fitted(problem):
        for output in (
            np.flatnonzero(own).reshape(rate.inner.out_size, -1) if _is_signed(rate) else ()
        ):
            places = by_term(output, rate.inner.basis)
            precision[[places.level, *places.own[:, 0]]] /= _MOST_SIZE**2
    return problem.latent._replace(precision=precision)


def _is_signed(rate: BoundedPredictor) -> bool:
    return bool(rate.out_scaler.bounds[:, 0].min() < 0)


def in_proportion(problem: Problem, x: np.ndarray) -> LatentNormal:
    """The prior, with the usual sizes in each signed rate in proportion to its largest term.

    Those of a logarithm have no units. A signed rate's rest on a guess, which may be far off.
    """
    usual = problem.latent.usual.copy()
    for _, rate, own in _fitted(problem):
        if _is_signed(rate):
            _, mean, sd, spread = rate.inner.prior
            size = max(np.abs(x[own] - mean).max() / sd[spread > 0].max(), _LEAST_SIZE)
            usual[own] = (sd * np.where(spread > 0, size, max(size, 1.0))) ** -2
    return problem.latent._replace(usual=usual)
