"""Reaction networks: terms that move matter in whole-number proportions, and only forwards."""

import math
from collections.abc import Iterable, Sequence
from functools import cache
from itertools import product

import numpy as np

from .forms import Form, Variable
from .formula_space import FormulaSpace
from .terms import Direction, Powers, Term, monomials, opposite

_MOST_PRODUCTS = 3
_MOST_REACTANTS = 3  # molecules: also the highest order of a rate

# Costs, in nats. They are set by hand, as a preference for elementary reactions.
_UNLIKE_REVERSE = 2.0  # for each way of a reversible reaction whose factors the other lacks
_FURTHER_PRODUCT = 1.5
_UNUSUAL_ORDER = 2.5  # for each reactant whose order is not its coefficient
_CATALYST = 1.0  # for each species in the rate that is not consumed
_FROM_NOTHING = 1.5


class ReactionSpace(FormulaSpace):
    """The first `outputs` variables are species. A rate vanishes with whatever it consumes."""

    signed = False

    def __init__(self, variables: Sequence[Variable], outputs: int, forms: Iterable[Form]) -> None:
        """Offer the rates of mass action up to second order, in the variables that are amounts."""
        super().__init__(variables, outputs, forms, most_terms=9, ties=False, per_term=1.5)
        amounts = [x.is_amount and not x.is_temperature and not x.is_kelvin for x in variables]
        amounts[:outputs] = [True] * outputs
        self.monomials = [
            p
            for p in monomials(len(variables), 2)
            if np.all(np.less_equal(p, 2 * np.array(amounts)))
        ]

    def groups(self) -> list[list[Direction]]:
        return [self.axes]

    def directions(self, powers: Powers, group: Sequence[Direction]) -> Sequence[Direction]:
        return _changes(powers[: self.outputs]) if sum(powers) <= _MOST_REACTANTS else []

    def allows(self, direction: Direction, places: Iterable[int]) -> bool:
        return True

    def cost(self, terms: Iterable[Term]) -> float:
        """As for any formula, and more if the two ways of a reaction differ in their factors.

        Those of a reversible reaction nearly always have the same denominator.
        """
        terms = tuple(terms)
        laws = {term.direction: term.factors for term in terms if term.factors}
        unlike = sum(laws.get(opposite(way), law) != law for way, law in laws.items())
        return super().cost(terms) + _UNLIKE_REVERSE * unlike

    def direction_cost(self, direction: Direction, powers: Powers) -> float:
        """Each product costs a choice of species, and each departure from mass action more."""
        return _direction_cost(direction, powers[: self.outputs])


def _direction_cost(direction: Direction, orders: Powers) -> float:
    """The cost in nats of a reaction with this net stoichiometry and these orders, by species.

    It pays to choose each product, and more for several products, an order that differs from the
    coefficient, a catalyst, and production from nothing.
    """
    products = sum(n for n in direction if n > 0)
    unusual = sum(order + n != 0 for n, order in zip(direction, orders) if n < 0)
    catalysts = sum(order > 0 and n >= 0 for n, order in zip(direction, orders))
    from_nothing = min(direction) >= 0
    choice = math.log(max(len(direction) - 1, 1))
    return (
        choice * products
        + _FURTHER_PRODUCT * max(products - 1, 0)
        + _UNUSUAL_ORDER * unusual
        + _CATALYST * catalysts
        + _FROM_NOTHING * from_nothing
    )


@cache
def _changes(orders: Powers) -> list[Direction]:
    """Every small net stoichiometry that consumes only species whose order in the rate is above 0.

    Each is in lowest terms, and has no species on both sides.
    """
    most = _MOST_PRODUCTS if len(orders) <= 5 else 2
    found = []
    for consumed in product(*(range(3 if order else 1) for order in orders)):
        for produced in monomials(len(orders), most) if sum(consumed) <= _MOST_REACTANTS else ():
            change = tuple(b - a for a, b in zip(consumed, produced))
            if math.gcd(*change) == 1 and not any(a and b for a, b in zip(consumed, produced)):
                found.append(change)
    return list(dict.fromkeys(found))
