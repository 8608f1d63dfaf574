"""Lay learned rates out again where a fit has shown the range of an input that nobody measured."""

from collections.abc import Mapping

import numpy as np

from hybridmodels.models import Model
from hybridmodels.predictors import learned_predictors

from .learned import values_seen
from .problem import Problem

_BEYOND, _WITHIN = 0.25, 0.25  # of a guessed range: how far values may pass it, or how little fill


def guessed_inputs(unfitted: Model, problem: Problem) -> dict[str, list[tuple[float, float]]]:
    """The ranges that `Problem.build` had to guess for inputs, in building rates for a model."""
    system = unfitted.equations
    new = [name for name in system.learned if name not in unfitted.predictors] if system else []
    if system is None or not new:
        return {}
    seen, found = values_seen(system, problem.columns), {}
    for rate in (problem.model.predictors[name] for name in new):
        for i, key in enumerate(rate.input_keys):
            if key not in seen:
                found.setdefault(key, []).append(rate.in_scaler.span(i))
    return found


def are_off(
    guessed: Mapping[str, list[tuple[float, float]]], visited: Mapping[str, np.ndarray]
) -> bool:
    """Whether some input has gone well beyond its guessed range, or has filled little of it."""
    return any(
        max(low - visited[key].min(), visited[key].max() - high) > _BEYOND * (high - low)
        or np.ptp(visited[key]) < _WITHIN * (high - low)
        for key in guessed.keys() & visited.keys()
        for low, high in guessed[key]
    )


def unvaried_inputs(problem: Problem) -> set[str]:
    """The inputs of learned rates to which the table gives one value throughout."""
    columns, system = problem.columns, problem.model.equations
    keys = {
        key for _, rate in learned_predictors(problem.model.predictors) for key in rate.input_keys
    }
    if system and keys:
        seen = values_seen(system, columns)
    else:
        given = keys & set(columns.dependencies.offered)
        seen = {key: columns.input(key) for key in given if columns.find(key)}
    return {key for key in keys & seen.keys() if np.nanmin(seen[key]) == np.nanmax(seen[key])}
