"""The measurement that would best tell two tied candidates apart."""

from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from hybridmodels.discovery.library.forms import Variable
from hybridmodels.discovery.library.terms import Formula, coordinates_of, retuned, tunable

from .candidates import Separation
from .ranking import FormulaFit

_OPTIONS, _MOST_PAIRS = 64, 4
_BEYOND = 0.25  # of its range: how far a setting may lie outside what was seen
_ON_EDGE = 0.2  # shares are drawn so far beyond 0 and 1 and clipped, since extremes tell most
_STEP = 1e-6  # in a factor's coordinates, for derivatives


class Forecast(NamedTuple):
    """What a candidate expects of one experiment."""

    values: np.ndarray  # (times, quantities)
    covariance: np.ndarray  # of the flattened values, from that of its constants


Forecaster = Callable[[np.ndarray], Forecast | None]
"""One candidate's forecast for given settings, or None where it cannot be solved."""


def _options(variables: Sequence[Variable]) -> Iterator[np.ndarray]:
    """Settings within the ranges that were seen, and a little beyond."""
    low, high = np.array([(x.low, x.high) for x in variables]).reshape(-1, 2).T
    margin = _BEYOND * (high - low)
    least = np.where(low >= 0, np.maximum(low - margin, low / 2), low - margin)
    shares = (
        np.random.default_rng(0).uniform(-_ON_EDGE, 1 + _ON_EDGE, (_OPTIONS, len(low))).clip(0, 1)
    )
    for row in least + shares * (high + margin - least):
        yield np.array([float(f"{value:.3g}") for value in row])


@np.errstate(all="ignore")
def separations(
    tied: Sequence[FormulaFit],
    variables: Sequence[Variable],
    forecaster: Callable[[FormulaFit], Forecaster],
    noise: Callable[[np.ndarray], np.ndarray],
    quantities: Sequence[str],
    times: np.ndarray | None = None,
) -> tuple[Separation, ...]:
    """The best settings for the first candidate against each of the next few."""
    if len(tied) < 2:
        return ()
    leader, *rivals = map(forecaster, tied[: 1 + _MOST_PAIRS])
    best: dict[int, Separation] = {}
    for option in _options(variables):
        first = leader(option)
        if first is None:
            continue
        variances = noise(first.values).ravel() ** 2
        for i, rival in enumerate(rivals, 1):
            second = rival(option)
            found = second and _distance(first, second, variances)
            if found and (i not in best or found[0] > best[i].distance):
                distance, widest = found
                when, which = divmod(widest, len(quantities))
                settings = {x.name: float(v) for x, v in zip(variables, option) if x.span > 0}
                time = None if times is None else float(times[when])
                best[i] = Separation((0, i), settings, quantities[which], time, distance)
    return tuple(best[i] for i in sorted(best))


def _distance(first: Forecast, second: Forecast, variances: np.ndarray) -> tuple[float, int] | None:
    """Mahalanobis's distance between two forecasts, and the value in which they differ most.

    The covariance is the sum of theirs and of the noise's `variances`.
    """
    gap = (first.values - second.values).ravel()
    covariance = first.covariance + second.covariance + np.diag(variances)
    if not np.isfinite(covariance.sum() + gap.sum()):
        return None
    sd = np.sqrt(np.diag(covariance)) + 1e-300
    correlation, z = covariance / np.outer(sd, sd) + 1e-9 * np.eye(len(gap)), gap / sd
    return float(np.sqrt(np.abs(z @ np.linalg.solve(correlation, z)))), int(np.abs(z).argmax())


def at_points(fit: FormulaFit) -> Forecaster:
    """For the formula's own values, where nothing is integrated."""
    formula, (terms, coefficients) = fit.formula, fit.formula
    outputs, factors = len(terms[0].direction), tunable(terms)
    flat = coordinates_of(factors)[0]
    steps = _STEP * np.eye(len(flat))
    moved = [Formula(retuned(terms, factors, flat + step), coefficients) for step in steps]
    changes = [(each.constants - formula.constants)[i] for i, each in enumerate(moved, len(terms))]

    def forecast(point: np.ndarray) -> Forecast:
        def at(formula: Formula) -> np.ndarray:
            return formula.at(point[:, None], outputs).T

        values = at(formula)
        by_coefficients = [at(Formula((term,), (1.0,))) for term in terms]
        by_inner = [(at(each) - values) / change for each, change in zip(moved, changes)]
        jacobian = np.vstack(by_coefficients + by_inner).T
        return Forecast(values, jacobian @ fit.covariance @ jacobian.T)

    return forecast
