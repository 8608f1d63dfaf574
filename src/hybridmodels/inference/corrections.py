"""Learned corrections to formulas, as `near` asks for."""

import numpy as np

from hybridmodels.predictors import learned_predictors

from .problem import Problem


def corrections(problem: Problem) -> dict[str, np.ndarray]:
    """For each correction that is fitted, by its predictor's name, a mask of its weights."""
    found = {}
    for name, predictor in learned_predictors(problem.model.predictors):
        if predictor.is_kinetic and predictor.inner.corrects:
            own = problem.unknowns.of_entry(f"{name}.inner.weights") & problem.space.free
            if own.any():
                found[name] = own
    return found
