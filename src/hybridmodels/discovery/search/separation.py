"""The measurement that would best tell two tied formulas apart."""

from collections.abc import Callable, Sequence

import numpy as np

from hybridmodels.decisions.separation import (
    Expectation,
    Forecaster,
    Separation,
    SettingRange,
    best_separations,
)
from hybridmodels.discovery.library.forms import Variable
from hybridmodels.discovery.library.terms import Formula, coordinates_of, retuned, tunable

from .ranking import FormulaFit

_STEP = 1e-6  # in a factor's coordinates, for derivatives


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
    ranges = [SettingRange(x.name, x.low, x.high) for x in variables]
    return best_separations(map(forecaster, tied), ranges, noise, quantities, times)


def at_points(fit: FormulaFit) -> Forecaster:
    """For the formula's own values, where nothing is integrated."""
    formula, (terms, coefficients) = fit.formula, fit.formula
    outputs, factors = len(terms[0].direction), tunable(terms)
    flat = coordinates_of(factors)[0]
    steps = _STEP * np.eye(len(flat))
    moved = [Formula(retuned(terms, factors, flat + step), coefficients) for step in steps]
    changes = [(each.constants - formula.constants)[i] for i, each in enumerate(moved, len(terms))]

    def forecast(point: np.ndarray) -> Expectation:
        def at(formula: Formula) -> np.ndarray:
            return formula.at(point[:, None], outputs).T

        values = at(formula)
        by_coefficients = [at(Formula((term,), (1.0,))) for term in terms]
        by_inner = [(at(each) - values) / change for each, change in zip(moved, changes)]
        jacobian = np.vstack(by_coefficients + by_inner).T
        return Expectation(values, jacobian @ fit.covariance @ jacobian.T)

    return forecast
