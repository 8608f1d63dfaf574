"""Guess at weighted sums of the states that are conserved, or that stay below a limit."""

from collections.abc import Hashable, Iterator, Mapping
from fractions import Fraction
from functools import cached_property
from itertools import combinations_with_replacement as with_replacement
from typing import Any, NamedTuple

from hybridmodels.expressions import Expr, Name
from hybridmodels.expressions.builders import add, mul, sub
from hybridmodels.expressions.polynomials import Monomial
from hybridmodels.proofs.arithmetic.custom import rational, weighted_sum
from hybridmodels.proofs.arithmetic.expansion import expand, names_behind
from hybridmodels.proofs.arithmetic.linear import combination, echelon, null_space, whole
from hybridmodels.proofs.arithmetic.regions import INF, Fact, Range, Region
from hybridmodels.proofs.arithmetic.rewriting import write_out
from hybridmodels.proofs.dynamics import NON_NEGATIVE, Dynamics

from .invariants import Induction, LieDerivative
from .signs import ALGEBRAIC, prove

Weights = dict[str, Fraction]
_ONE = Fraction(1)
MOST_STATES_FOR_PROGRAMS = 200  # beyond this, a linear program in exact arithmetic is too slow
_MOST_STATES_FOR_ENERGIES = 4


def conservation_laws(dynamics: Dynamics) -> list[Weights]:
    """A basis of the weights w for which w . x is conserved, whatever the constants.

    That is the left null space of the stoichiometry. Weights are not negative where that can be.
    """
    states, count = dynamics.system.states, len(dynamics.system.reactions)
    place = {state: i for i, state in enumerate(states)}
    changes = [flux.change for flux in (*dynamics.fluxes[:count], *dynamics.noises)]
    terms: dict[Monomial, Weights] = {}
    for rate, (state,) in dynamics.fluxes[count:]:
        for monomial, c in expand(rate).items():
            terms.setdefault(monomial, {})[state] = c
    rows = [{place[s]: c for s, c in change.items()} for change in (*changes, *terms.values())]
    rows = [{i: Fraction(c) for i, c in row.items()} for row in echelon(rows).values()]
    basis = null_space(rows, len(states))
    positive = _non_negative_laws(rows, basis, len(states))
    laws: list[dict[int, Fraction]] = []
    for law in positive + basis:
        if len(laws) < len(basis) and len(echelon([*laws, law])) > len(laws):
            laws.append(law)
    scaled = [sorted(whole(law).items()) for law in laws]
    return [{states[i]: Fraction(c if law[0][1] > 0 else -c) for i, c in law} for law in scaled]


def _non_negative_laws(
    rows: list[dict[int, Fraction]], basis: list[dict[int, Fraction]], size: int
) -> list[dict[int, Fraction]]:
    """Conservation laws w >= 0 that cover as many of the `size` states as can be.

    A law is a sparse vector that is orthogonal to all `rows`, and `basis` spans them all. For each
    state not yet covered, a linear program finds the law with weight 1 on it and the least sum of
    weights.
    """
    if size > MOST_STATES_FOR_PROGRAMS:
        return []
    columns = [{k: row[i] for k, row in enumerate(rows) if i in row} for i in range(size)]
    laws: list[dict[int, Fraction]] = []
    for i in sorted({i for law in basis for i in law}):
        if not any(i in law for law in laws):
            marked = [c | {"chosen": _ONE} if j == i else c for j, c in enumerate(columns)]
            found = combination(marked, {"chosen": _ONE}, dict.fromkeys(range(size), _ONE))
            if found:
                laws.append(found)
    return laws


def energies(dynamics: Dynamics, space: Region) -> list[Expr]:
    """A basis of the conserved quadratics in the states, such as an oscillator's energy.

    They are the combinations of x_i and x_i x_j whose time derivative cancels term by term, with
    the constants that `space` settles put in. Only small models are tried.
    """
    states = dynamics.system.states
    if len(states) > _MOST_STATES_FOR_ENERGIES:
        return []
    terms = [*map(Name, states), *(mul(*map(Name, p)) for p in with_replacement(states, 2))]
    rows: dict[Monomial, dict[int, Fraction]] = {}
    for i, term in enumerate(terms):
        for monomial, c in space.expand(LieDerivative(term, dynamics, space).rate).items():
            rows.setdefault(monomial, {})[i] = c
    laws = [law for law in null_space(rows.values(), len(terms)) if max(law) >= len(states)]
    return [add(*(mul(rational(c), terms[i]) for i, c in law.items())) for law in laws]


def without_doses(dynamics: Dynamics, weights: Weights) -> Expr:
    """The weighted sum, less what doses have added to it."""
    given = {jump.total: -weights[jump.state] for jump in dynamics.jumps if jump.state in weights}
    return weighted_sum(weights | given)


class _RateTerm(NamedTuple):
    """Part of the rates: `change`, times something steady, times what its `group` stands for."""

    group: Hashable
    steady: Range
    change: Mapping[str, Fraction]


class LinearBounds:
    """Find `w` and the least `m` for which `d(w.x)/dt <= decay * (m - w.x)`, by linear program.

    `region` is what is hoped to hold. Nothing here is trusted: each guess is proved afterwards.
    """

    def __init__(self, induction: Induction, region: Region) -> None:
        self.induction, self.dynamics, self.region = induction, induction.dynamics, region
        self.spans: dict[Hashable, Range] = {}

    def _monomials(self, rate: Expr, change: Mapping[str, Fraction]) -> Iterator[_RateTerm]:
        """Multiply out the rate of one flux, and yield a term for each monomial.

        Its `group` is the pair (factors that vary in time, constant factors), for `_merged` to add
        up. The range of the varying factors is recorded in `spans`.
        """
        for monomial, c in self.region.expand(rate).items():
            moves = [not self.dynamics.moving.isdisjoint(names_behind(n)) for n in monomial]
            group = tuple(name for name, moving in zip(monomial, moves) if moving)
            steady = tuple(name for name, moving in zip(monomial, moves) if not moving)
            self.spans[group] = self.region.span(group)
            yield _RateTerm((group, steady), Range(), {s: c * n for s, n in change.items()})

    def _merged(self, terms: list[_RateTerm]) -> list[_RateTerm]:
        """Add up the terms that have the same varying and constant factors.

        Each sum is then grouped by its varying factors alone, and carries the range of its constant
        ones.
        """
        total: dict[Any, Weights] = {}
        for key, _, change in terms:
            summed = total.setdefault(key, {})
            summed |= {state: summed.get(state, 0) + c for state, c in change.items()}
        return [
            _RateTerm(group, self.region.span(steady), c) for (group, steady), c in total.items()
        ]

    @cached_property
    def _by_monomial(self) -> list[_RateTerm]:
        """All rates as terms, multiplied out."""
        return self._merged([t for flux in self.dynamics.fluxes for t in self._monomials(*flux)])

    @cached_property
    def _by_reaction(self) -> list[_RateTerm]:
        """The right-hand side as a list of terms, multiplied out into monomials.

        A reaction whose rate is proved >= 0 stays one term, since only its sign matters.
        """
        whole_reactions, rest = [], []
        for i, (rate, change) in enumerate(self.dynamics.fluxes):
            if i < len(self.dynamics.system.reactions) and prove(
                Fact(rate), self.region, ALGEBRAIC
            ):
                self.spans[i] = NON_NEGATIVE
                whole_reactions.append(_RateTerm(i, Range(_ONE, _ONE), change))
            else:
                rest += self._monomials(rate, change)
        return whole_reactions + self._merged(rest)

    def _decays(self) -> list[Fraction]:
        """Values of `decay` to try, from the rates at which single states decay linearly."""
        rates: dict[str, Any] = {}
        for group, steady, change in self._by_monomial:
            for state, c in change.items():
                if group == (state,):
                    rates[state] = rates.get(state, 0) - steady.times(Range(c, c)).hi
        found = sorted({rate for rate in rates.values() if 0 < rate < INF})
        if not found:
            return []
        slowest_two, fastest = found[:2], found[2:][-1:]
        return [found[0] / 16, found[0] / 2, *slowest_two, *fastest]

    def over(self, wanted: Weights, leaky: bool) -> list[Fact]:
        """At most one guess `w . x <= limit` that would bound the sum with `wanted` weights.

        If `leaky`, w . x decays towards the limit, the least that is found over several rates of
        decay. Otherwise it never grows, and the limit is its value at the start. Doses are not
        counted in the sum.
        """
        found = []
        for decay in self._decays() if leaky else [Fraction(0)]:
            terms = self._by_monomial if decay else self._by_reaction
            solution = self._solve(wanted, terms, decay)
            if solution:
                found.append(solution)
        if not found:
            return []
        weights, limit = min(found, key=lambda solution: solution[1])
        total = without_doses(self.dynamics, weights)
        start = write_out(total, self.induction.starts)
        return [Fact(sub(rational(limit) if leaky else start, total))]

    def _solve(
        self, wanted: Weights, terms: list[_RateTerm], decay: Fraction
    ) -> tuple[Weights, Fraction] | None:
        """Weights w and the least limit m with `d(w.x)/dt <= decay * (m - w.x)`, or None.

        The rates are the sum of `terms`. w starts from `wanted`, and may differ from it where a
        state's range still lets w . x bound the wanted sum. It is a linear program in standard
        form, so each quantity of either sign is the difference of two variables >= 0.
        """
        columns: list[dict[Any, Fraction]] = []
        costs: dict[int, Fraction] = {}

        def column(entries: Mapping[Any, Any], cost: Any = 0) -> int | None:
            """Add a variable >= 0 to the program and return its place, unless it needs infinity."""
            if any(abs(c) == INF for c in (*entries.values(), cost)):
                return None
            columns.append({key: Fraction(c) for key, c in entries.items() if c})
            costs[len(columns) - 1] = Fraction(cost)
            return len(columns) - 1

        # Row i defines term i's coefficient in d(w.x)/dt, and row ("group", g) bounds that of
        # group g. Row "inflow" says that their greatest sum is <= decay * m, and "start" that
        # w.x(0) <= m.
        effects: dict[str, dict[Any, Any]] = {s: {} for s in self.dynamics.system.states}
        for i, (group, steady, change) in enumerate(terms):
            for state, c in change.items():
                effects[state][i] = c
            column({i: -1, ("group", group): steady.hi})
            column({i: 1, ("group", group): -steady.lo})
        groups = dict.fromkeys(term.group for term in terms)
        for state in effects if decay else ():
            effects[state]["group", (state,)] = decay
            groups[state,] = None
            self.spans[state,] = self.region.span((state,))
        for group in groups:
            column({("group", group): -1, "inflow": self.spans[group].hi})
            column({("group", group): 1, "inflow": -self.spans[group].lo})
        column({"inflow": 1})
        column({"start": 1})
        limit_plus = column({"inflow": -decay, "start": -1}, cost=1)
        limit_minus = column({"inflow": decay, "start": 1}, cost=-1)

        target: dict[Any, Fraction] = {}
        weight_changes: dict[int | None, tuple[str, int]] = {}
        for state, effect in effects.items():
            start = self.region.bounds(self.region.expand(self.induction.starts[state]))
            span = self.region.span((state,))
            if start.hi == INF and decay:
                return None
            effect["start"] = _ONE if start.hi == INF else start.hi
            # A weight may exceed the wanted one where the state has a floor, and the reverse.
            weight_changes[column(effect, -span.lo)] = state, 1
            weight_changes[column({key: -c for key, c in effect.items()}, span.hi)] = state, -1
            for key, c in effect.items():
                target[key] = target.get(key, Fraction(0)) - c * wanted.get(state, 0)
        found = combination(columns, {key: c for key, c in target.items() if c}, costs)
        if found is None:
            return None
        weights = dict(wanted)
        for j in found.keys() & weight_changes.keys():
            state, sign = weight_changes[j]
            weights[state] = weights.get(state, 0) + sign * found[j]
        limit = found.get(limit_plus or 0, Fraction(0)) - found.get(limit_minus or 0, 0)
        return {s: weights[s] for s in effects if weights.get(s)}, limit
