"""A fitted formula as a person would write it: its terms in order, and its constants named."""

import math
from collections.abc import Iterable

import numpy as np

from hybridmodels.discovery.library.formula_space import FormulaSpace
from hybridmodels.discovery.library.terms import Family, Formula, Term, tunable
from hybridmodels.equations import Constant
from hybridmodels.expressions import Name

from .ranking import FormulaFit


class Naming:
    """Names for a formula's constants. The signs of coefficients go into the expressions."""

    def __init__(self, formula: Formula, space: FormulaSpace, taken: Iterable[str]) -> None:
        used, count = {*taken, *space.names}, len(formula.terms)
        wanted = [f"k{i + 1}" if count > 1 else "k" for i in range(count)]
        signed = [False] * count
        for family, _ in tunable(formula.terms):
            wanted += [_usual_name(family, name) for name in family.constants]
            signed += [unit is not None for unit in family.units]
        self.names = [unused(name, used) for name in wanted]
        signs = np.where(np.array(signed, bool) | (formula.constants >= 0), 1.0, -1.0)
        values = (signs * formula.constants).tolist()
        self.constants = [
            Constant(name, value, -math.inf if is_signed else 0.0)
            for name, value, is_signed in zip(self.names, values, signed)
        ]
        self.products = formula.products(space.names, list(map(Name, self.names)))
        self.sums = formula.sums(self.products, signs, space.outputs)


def _usual_name(family: Family, constant: str) -> str:
    """The constant of a form with the variable that it belongs to, as in `K_S`."""
    is_users = family.form.variables is not None
    if is_users or constant in ("Ea", "Q10", "B"):
        return constant
    variable = family.names[-1 if constant in ("Ky", "K") else 0]
    stem = "b" if constant in ("Kx", "Ky") else constant
    return stem + "_" + variable.replace("'", "dot")


def unused(name: str, used: set[str]) -> str:
    """`name`, or else `name_2` and so on: the first that is not in `used`, to which it is added."""
    found, number = name, 1
    while found in used:
        number += 1
        found = f"{name}_{number}"
    used.add(found)
    return found


def in_order(fit: FormulaFit) -> FormulaFit:
    """The same fit with its terms as one would write them: the simplest first, then by equation."""
    terms, coefficients = fit.formula
    order = sorted(range(len(terms)), key=lambda i: _place(terms[i]))
    formula = Formula(tuple(terms[i] for i in order), tuple(coefficients[i] for i in order))
    before = [(f, j) for f in tunable(terms) for j in range(len(f.coordinates))]
    after = [(f, j) for f in tunable(formula.terms) for j in range(len(f.coordinates))]
    order += [len(terms) + before.index(constant) for constant in after]
    return fit._replace(formula=formula, covariance=fit.covariance[np.ix_(order, order)])


def _place(term: Term) -> tuple[bool, int, int, tuple[int, ...]]:
    """A key to sort by. A term belongs to the first output that it lowers, or else raises."""
    lowered = np.less(term.direction, 0)
    output = np.flatnonzero(lowered if lowered.any() else term.direction)[0]
    return bool(term.factors), sum(term.powers), int(output), term.powers[::-1]
