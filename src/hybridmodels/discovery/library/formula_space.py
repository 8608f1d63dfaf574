"""Which formulas are considered, and how many nats it takes to describe each."""

import math
from collections.abc import Iterable, Iterator, Sequence
from functools import cache

import numpy as np

from .forms import Form, Variable
from .terms import Direction, Powers, Term, families_of, monomials

MAX_DEGREE, MAX_FACTORS = 5, 2

# Costs, in nats. They are set by hand, as a preference for simple formulas, and are not estimates.
REUSE = 1.5  # of a term or a factor that the formula already has
_PER_DEGREE = 0.7  # of a monomial: about log 2, so each further degree halves its prior weight
_NEGATIVE_POWER = 3.0  # dividing by a variable is rare
_PER_MULTIPLE = 1.0  # for each step above 1 in the largest multiple of a shared term


class FormulaSpace:
    """Sums of terms for each of several outputs, with coefficients of either sign.

    `uses` marks the variables that each output may depend on, and `most_terms` holds for each
    group. With `ties`, one coefficient may serve several outputs. Each term costs `per_term` more
    than its parts.
    """

    signed = True

    def __init__(
        self,
        variables: Sequence[Variable],
        outputs: int,
        forms: Iterable[Form],
        uses: np.ndarray | None = None,
        most_terms: int = 7,
        ties: bool = True,
        per_term: float = 0.5,
    ) -> None:
        """List the candidate monomials and families of factors in these variables.

        `uses` [outputs, variables] is true where an output may depend on a variable; one that is
        constant in the data is never used. `per_term` is in nats.
        """
        self.most_terms, self.ties, self.per_term = most_terms, ties, per_term
        self.variables, self.outputs = tuple(variables), outputs
        self.names = tuple(variable.name for variable in variables)
        self.families = families_of(forms, variables)
        varies = np.array([variable.span > 0 for variable in variables], bool)
        self.uses = varies & (np.ones((outputs, 1), bool) if uses is None else uses)
        self.axes = [tuple(row) for row in np.eye(outputs, dtype=int).tolist()]
        self.monomials = list(dict.fromkeys(self._monomials(3)))
        self.monomial_cost = cache(self._monomial_cost)
        self._cached_direction_cost = cache(self.direction_cost)

    @property
    def fingerprint(self) -> tuple[object, ...]:
        """What a fit depends on. The families do not count: a formula brings its own."""
        return type(self).__name__, self.variables, self.outputs, self.uses, self.per_term

    def _monomials(self, degree: int) -> Iterator[Powers]:
        """The candidate monomials, each as a tuple with the exponent of every variable.

        They are all monomials of total degree up to `degree`, the pure powers x^n above that up to
        `MAX_DEGREE`, and 1 / x and y / x for each variable x whose range stays clear of zero.
        """
        count = len(self.variables)
        yield from monomials(count, degree)
        for index, variable in enumerate(self.variables):
            for power in range(degree + 1, MAX_DEGREE + 1):
                yield raise_power((0,) * count, index, power)
            if variable.avoids_zero:
                yield from (raise_power(p, index, -1) for p in monomials(count, 1) if not p[index])

    def _monomial_cost(self, powers: Powers) -> float:
        """The description length in nats of the monomial with these exponents.

        It is a fixed cost for a term, a cost for each degree, the log of the number of monomials of
        that degree, and a surcharge for a negative power.
        """
        degree, count = sum(map(abs, powers)), int(self.uses.sum(1).max())
        choices = math.comb(max(count, 1) + degree - 1, degree)
        cost = self.per_term + _PER_DEGREE * max(degree, 1) + math.log(choices)
        return cost + _NEGATIVE_POWER if min(powers, default=0) < 0 else cost

    def groups(self) -> list[list[Direction]]:
        """The directions whose terms are searched for together."""
        return [[axis] for axis in self.axes]

    def directions(self, powers: Powers, group: Sequence[Direction]) -> Sequence[Direction]:
        """Those of the group in which this monomial may act."""
        places = [place for place, power in enumerate(powers) if power]
        return [d for d in group if self.allows(d, places)]

    def allows(self, direction: Direction, places: Iterable[int]) -> bool:
        """Whether the output of this direction may depend on the variables at these places."""
        uses = self.uses[direction.index(1)]
        return all(uses[place] for place in places)

    def direction_cost(self, direction: Direction, powers: Powers) -> float:
        """The cost of sharing a term among outputs: none for one, and less than a term each."""
        shares = [abs(share) for share in direction if share]
        return REUSE * (len(shares) - 1) + _PER_MULTIPLE * (max(shares) - 1)

    def cost(self, terms: Iterable[Term]) -> float:
        """The description length of the terms in nats, without their constants.

        Each pays for its monomial, its factors, and the outputs that it acts on. A factor or a
        whole term that came before costs at most `REUSE`.
        """
        total, seen = 0.0, set()
        for term in terms:
            term_cost = self.monomial_cost(term.powers)
            for factor in term.factors:
                family = factor.family
                term_cost += min(family.cost, REUSE) if factor in seen else family.cost
                # Some forms are unlikely beside an odd power of their variable.
                term_cost += family.form.odd * (term.powers[family.places[0]] % 2)
            shape = term.powers, frozenset(term.factors)
            total += min(term_cost, REUSE) if shape in seen else term_cost
            total += self._cached_direction_cost(term.direction, term.powers)
            seen.update((shape, *term.factors))
        return total


def raise_power(powers: Powers, place: int, change: int) -> Powers:
    """A monomial's exponents, with that of the variable at index `place` raised by `change`."""
    return (*powers[:place], powers[place] + change, *powers[place + 1 :])
