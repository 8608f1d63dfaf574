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
        self.most_terms, self.ties, self.per_term = most_terms, ties, per_term
        self.variables, self.outputs = tuple(variables), outputs
        self.names = tuple(variable.name for variable in variables)
        self.families = families_of(forms, variables)
        varies = np.array([variable.span > 0 for variable in variables], bool)
        self.uses = varies & (np.ones((outputs, 1), bool) if uses is None else uses)
        self.axes = [tuple(row) for row in np.eye(outputs, dtype=int).tolist()]
        self.monomials = list(dict.fromkeys(self._monomials(3)))
        self.monomial_cost = cache(self._monomial_cost)

    @property
    def fingerprint(self) -> tuple[object, ...]:
        """What a fit depends on. The families do not count: a formula brings its own."""
        return type(self).__name__, self.variables, self.outputs, self.uses, self.per_term

    def _monomials(self, degree: int) -> Iterator[Powers]:
        """All up to `degree`, higher powers of one variable, and quotients by one that avoids 0."""
        count = len(self.variables)
        yield from monomials(count, degree)
        for place, x in enumerate(self.variables):
            for power in range(degree + 1, MAX_DEGREE + 1):
                yield shifted((0,) * count, place, power)
            if x.avoids_zero:
                yield from (shifted(p, place, -1) for p in monomials(count, 1) if not p[place])

    def _monomial_cost(self, powers: Powers) -> float:
        """The cost of its degree, and the log of the number of monomials of that degree."""
        degree, count = sum(map(abs, powers)), int(self.uses.sum(1).max())
        choices = math.comb(max(count, 1) + degree - 1, degree)
        cost = self.per_term + _PER_DEGREE * max(degree, 1) + math.log(choices)
        return cost + _NEGATIVE_POWER if min(powers, default=0) < 0 else cost

    def groups(self) -> list[list[Direction]]:
        """The directions whose terms are searched for together."""
        return [[axis] for axis in self.axes]

    def directions(self, powers: Powers, group: Sequence[Direction]) -> Sequence[Direction]:
        """Those of the group in which this monomial may act."""
        return [d for d in group if self.allows(d, np.flatnonzero(powers))]

    def allows(self, direction: Direction, places: Iterable[int]) -> bool:
        """Whether the output of this direction may depend on the variables at these places."""
        uses = self.uses[direction.index(1)]
        return all(uses[place] for place in places)

    def direction_cost(self, direction: Direction, powers: Powers) -> float:
        """The cost of sharing a term among outputs: none for one, and less than a term each."""
        shares = [abs(share) for share in direction if share]
        return REUSE * (len(shares) - 1) + _PER_MULTIPLE * (max(shares) - 1)

    def cost(self, terms: Iterable[Term]) -> float:
        """The description length of the terms in nats, without their constants."""
        total, seen = 0.0, set()
        for term in terms:
            own = self.monomial_cost(term.powers)
            own += sum(
                min(f.family.cost, REUSE) if f in seen else f.family.cost for f in term.factors
            )
            own += sum(
                f.family.form.odd * (term.powers[f.family.places[0]] % 2) for f in term.factors
            )
            whole = term.powers, frozenset(term.factors)
            total += min(own, REUSE) if whole in seen else own
            total += self.direction_cost(term.direction, term.powers)
            seen.update((whole, *term.factors))
        return total


def shifted(powers: Powers, place: int, change: int) -> Powers:
    """The powers with the one at `place` changed by `change`."""
    return (*powers[:place], powers[place] + change, *powers[place + 1 :])
