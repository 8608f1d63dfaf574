"""Simpler formulas that a fit suggests: with a term dropped, or with coefficients shared."""

from collections import defaultdict
from collections.abc import Iterator, Sequence

import numpy as np

from hybridmodels.discovery.library.terms import Formula

from .ranking import FormulaFit

_NEEDED = 4  # standard errors; a smaller coefficient gains less than about two terms cost
_EQUAL = 3  # standard errors, within which one coefficient may be a multiple of another
_MOST_MULTIPLE = 2

_Merge = dict[int, int]
"""For some terms, the multiple that each coefficient is of the first one's."""


def without_a_term(fit: FormulaFit) -> Iterator[Formula]:
    """The formula without each term that the data hardly need."""
    terms, coefficients = fit.formula
    for i, (coefficient, variance) in enumerate(zip(coefficients, np.diag(fit.covariance))):
        if coefficient**2 < _NEEDED**2 * variance:
            yield Formula(terms[:i] + terms[i + 1 :], coefficients[:i] + coefficients[i + 1 :])


def with_shared_coefficients(fit: FormulaFit) -> Iterator[Formula]:
    """The formula with one coefficient for a term that leaves one equation and enters another.

    First for all such terms, and then for each alone.
    """
    merges = list(_merges(fit))
    if merges:
        yield _merged(fit.formula, merges)
    if len(merges) > 1:
        yield from (_merged(fit.formula, [merge]) for merge in merges)


def _merges(fit: FormulaFit) -> Iterator[_Merge]:
    """Groups of terms of one shape whose coefficients could be whole multiples of the smallest."""
    terms, coefficients = fit.formula
    errors = np.sqrt(np.diag(fit.covariance))
    alike = defaultdict(list)
    for i in np.argsort(np.abs(coefficients)):
        alike[terms[i].shape].append(i)
    for indices in alike.values():
        while indices:
            first, *others = indices
            merge = {first: 1}
            for i in others:
                n = round(coefficients[i] / coefficients[first])
                gap = abs(coefficients[i] - n * coefficients[first])
                if abs(n) <= _MOST_MULTIPLE and gap < _EQUAL * (errors[i] + abs(n) * errors[first]):
                    merge[i] = n
            indices = [i for i in others if i not in merge]
            if len(merge) > 1:
                yield merge


def _merged(formula: Formula, merges: Sequence[_Merge]) -> Formula:
    """With one term for each group, whose direction begins with a positive number."""
    terms, coefficients = formula
    parts = dict(enumerate(zip(terms, coefficients)))
    for merge in merges:
        first = next(iter(merge))
        direction = np.dot([*merge.values()], [parts.pop(i)[0].direction for i in merge])
        sign = np.sign(direction[np.flatnonzero(direction)[0]]) if direction.any() else 1
        term = terms[first]._replace(direction=tuple((sign * direction).tolist()))
        parts[first] = term, float(sign * coefficients[first])
    return Formula(*zip(*parts.values()))
