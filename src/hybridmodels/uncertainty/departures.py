"""Where a rate that is `near` a formula departs from it, if the data say that it does."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from hybridmodels.equations.declarations import CORRECTION
from hybridmodels.inference.kinetic_rates import corrections
from hybridmodels.inference.problem import Problem
from hybridmodels.predictors import learned_predictors

from .covariance import Covariance
from .extrapolation import Visited
from .rate_bands import correction_band

_POINTS = 400  # of those visited, at which a correction is looked at


class Departure(NamedTuple):
    """The rate over its formula at some inputs, with a 95% interval."""

    at: dict[str, float]
    factor: float
    ci95: tuple[float, float]


def departures(
    problem: Problem,
    is_converged: bool,
    covariance: Callable[[], Covariance],
    visited: Callable[[], Visited],
) -> dict[str, list[Departure] | None]:
    """By rate: None if its formula is enough, or else where it is most surely below and above it.

    A fit that has not converged, or under a fixed prior, gives no answer.
    The list is empty if the model does not give the inputs by name.
    """
    found: dict[str, list[Departure] | None] = {}
    rates = dict(learned_predictors(problem.model.predictors))
    for name, weights in corrections(problem).items():
        rate = name.removesuffix(CORRECTION)
        if not problem.latent.spread[weights].any() or not is_converged:
            continue  # the evidence has not been asked
        if problem.latent.is_off[weights].all():
            found[rate] = None
            continue
        keys, seen = rates[name].input_keys, visited()
        found[rate] = []
        if seen.keys() >= set(keys):
            rows = np.linspace(0, len(seen[keys[0]]) - 1, _POINTS).astype(int)
            found[rate] = _clearest(covariance(), name, {key: seen[key][rows] for key in keys})
    return found


def _clearest(covariance: Covariance, name: str, inputs: dict[str, np.ndarray]) -> list[Departure]:
    value, lower, upper = correction_band(covariance, name, inputs)
    below, above = int(upper.argmin()), int(lower.argmax())
    rows = [i for i, is_clear in ((below, upper[below] < 1), (above, lower[above] > 1)) if is_clear]
    return [
        Departure(
            {key: float(x[i]) for key, x in inputs.items()},
            float(value[i]),
            (float(lower[i]), float(upper[i])),
        )
        for i in rows or [int(np.abs(np.log(value)).argmax())]
    ]
