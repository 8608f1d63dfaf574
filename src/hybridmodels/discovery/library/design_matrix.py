"""Libraries of candidate terms, as columns of a regression."""

from collections.abc import Callable, Hashable, Iterable, Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from hybridmodels.discovery.search.regression import PER_CONSTANT, Regression, finite

from .formula_space import MAX_DEGREE, MAX_FACTORS, REUSE, raise_power
from .terms import Direction, Factor, Family, Powers, Term, Terms, opposite, structure_of

_STORED_BYTES = 400_000_000


class ColumnGroup(NamedTuple):
    """Columns that differ only in their place on a grid, of which one will be chosen."""

    size: int
    cost: float
    inner: int  # constants to tune
    terms: Callable[[int], Terms]  # for a place on the grid
    width: int = 1  # how many terms those are


class Library:
    """Columns of length 1, group by group. `kinds` sorts the groups by their inner constants."""

    def __init__(self, columns: Sequence[np.ndarray], groups: Sequence[ColumnGroup]) -> None:
        """Take over the blocks of `columns`, a candidate in each row, and scale each to length 1.

        `starts` has the first row of each group, and `costs` its cost in nats with its tuned
        constants. `kinds` lists the groups with 0, 1, and more such constants.
        """
        self.column_groups, self.starts = groups, np.cumsum([0, *(group.size for group in groups)])
        if len(columns) == 1:
            self.columns = columns[0]
        else:
            self.columns = np.concatenate(columns) if groups else np.empty((0, 0))
        self.columns /= np.sqrt(np.einsum("ij,ij->i", self.columns, self.columns))[:, None] + 1e-300
        self.costs = np.array([group.cost + PER_CONSTANT * group.inner for group in groups])
        inner = np.minimum([group.inner for group in groups], 2)
        self.kinds = [np.flatnonzero(inner == n) for n in np.unique(inner)]


def _times_factor(terms: Terms, family: Family, row: int) -> Terms:
    """Each term times the family's factor, with the constants in this row of its grid."""
    factor = Factor(family, tuple(family.grid[row].tolist()))
    return tuple(Term(t.direction, t.powers, (*t.factors, factor)) for t in terms)


def _with_simple_monomials(terms: Sequence[Term], monomials: Sequence[Powers]) -> list[Term]:
    """Each factor of these terms, times each monomial up to the second degree."""
    factors = dict.fromkeys((term.direction, f) for term in terms for f in term.factors)
    simple = [p for p in monomials if sum(p) <= 2 and min(p) >= 0]
    return [Term(direction, powers, (f,)) for direction, f in factors for powers in simple]


class Libraries:
    """The libraries of one group of directions. `grids` has each family's values on its grid.

    A stem is a term that is yet to get a factor or, if its direction is empty, a direction.
    """

    def __init__(
        self, regression: Regression, group: Sequence[Direction], grids: Sequence[np.ndarray]
    ) -> None:
        self.regression, self.group, self.grids = regression, group, grids
        self.space, self.points = regression.space, regression.points
        self._made: dict[Hashable, Library] = {}

    def base(self) -> Library:
        """The starting library: monomials, alone and times one factor at each point of its grid.

        It also offers the terms and factors that are already kept for other outputs, at the lower
        cost of reusing them.
        """
        space, kept = self.space, self.regression.kept
        used = (*kept, *_with_simple_monomials(kept, space.monomials))
        stems = [*(Term((), p) for p in space.monomials), *(Term((), *term[1:]) for term in used)]
        kept_cost = space.cost(kept)
        columns, groups = self._in_directions(
            dict.fromkeys(stems), lambda t: space.cost((*kept, t)) - kept_cost
        )
        if len(self.group) > 1:
            # Grids in every direction would be too many. One typical saturation stands for them.
            stems = [
                _times_factor((Term((), powers),), family, len(family.grid) // 2)[0]
                for family in space.families
                for powers in space.monomials
                if family.form.partners == 2 and 0 < sum(powers) == powers[family.places[0]]
            ]
            more = self._in_directions(stems, lambda t: space.cost([t]), tuned=True)
            return Library(columns + more[0], groups + more[1])
        for powers in space.monomials:
            if min(powers, default=0) >= 0 and space.directions(powers, self.group):
                families = [f for f in space.families if sum(powers) <= f.form.partners]
                self._add_grids(columns, groups, (Term(self.group[0], powers),), families, [1.0])
        return Library(columns, groups)

    def sharing(self, terms: Terms) -> Library:
        """A library of the factors in `terms`, each times every monomial up to degree 2."""
        stems = _with_simple_monomials(terms, self.space.monomials)
        return Library(
            *self._in_directions(stems, lambda t: self.space.cost([Term(*t[:2])]) + REUSE)
        )

    def variants(self, term: Term) -> Library:
        """A cached library of a term's neighbours, any of which might replace it.

        They are the term acting on other outputs, with one power changed by 1, or with one factor
        fewer.
        """
        if term not in self._made:
            stems = [term._replace(direction=()), *self.shifts(term, range(len(term.powers)))]
            stems += [term._replace(factors=(f,)) for f in term.factors if len(term.factors) > 1]
            self._store(
                term,
                Library(*self._in_directions(stems, lambda t: self.space.cost([t]), tuned=True)),
            )
        return self._made[term]

    def shifts(self, term: Term, places: Iterable[int]) -> list[Term]:
        """The terms that have the power at one of these places one higher or lower."""
        steps = [raise_power(term.powers, place, n) for place in places for n in (1, -1)]
        return [
            term._replace(powers=powers)
            for powers in steps
            if min(powers) >= 0
            and sum(powers) <= MAX_DEGREE
            and term.direction in self.space.directions(powers, self.group)
        ]

    def multiples(self, stems: Terms, weights: Any = (1.0,)) -> Library:
        """A cached library of the weighted sum of the terms `stems`, times each further factor.

        The stems act in one direction among the outputs, or in its opposite. The cache's key rounds
        their constants and weights, so that nearly equal sums share a library.
        """
        numbers = [u for stem in stems for f in stem.factors for u in f.coordinates]
        numbers += np.arcsinh(30 * np.divide(weights, weights[0])).tolist()
        key = structure_of(stems), tuple(np.round(4 * np.array(numbers)))  # near enough will do
        if key not in self._made:
            columns, groups = [], []
            if len(stems[0].factors) < MAX_FACTORS:
                self._add_grids(columns, groups, stems, self.space.families, weights)
            self._store(key, Library(columns, groups))
        return self._made[key]

    def _store(self, key: Hashable, library: Library) -> None:
        """Keep a library, and drop the oldest if they take too much memory."""
        while sum(each.columns.nbytes for each in self._made.values()) > _STORED_BYTES:
            del self._made[next(iter(self._made))]
        self._made[key] = library

    def _in_directions(
        self, stems: Iterable[Term], price: Callable[[Term], float], tuned: bool = False
    ) -> tuple[list[np.ndarray], list[ColumnGroup]]:
        """The regression columns of the `stems`, with a group of one for each column.

        A direction says by what multiple a term enters each output. A stem without one gets a
        column for each that is allowed, and any other only for its own and the opposite. `price`
        gives a term's cost in nats. With `tuned`, the constants in its factors count as still to be
        fitted.
        """
        space, columns, groups = self.space, [], []
        for stem in stems:
            directions = space.directions(stem.powers, self.group)
            if stem.direction:
                directions = [
                    d for d in (stem.direction, opposite(stem.direction)) if d in directions
                ]
            places = [place for factor in stem.factors for place in factor.family.places]
            if places:
                directions = [d for d in directions if space.allows(d, places)]
            if directions and all(f.family.fits(stem.powers) for f in stem.factors):
                columns.append(self.regression.columns_of(finite(stem.at(self.points)), directions))
                inner = self.regression.inner([stem]) if tuned else 0
                for term in (Term(direction, *stem[1:]) for direction in directions):
                    groups.append(
                        ColumnGroup(1, price(term) + PER_CONSTANT, inner, lambda _, t=term: (t,))
                    )
        return columns, groups

    def _add_grids(
        self,
        columns: list[np.ndarray],
        groups: list[ColumnGroup],
        stems: Terms,
        families: Sequence[Family],
        weights: Any,
    ) -> None:
        """Append to `columns` and `groups` the weighted sum of `stems` times each suitable factor.

        Each family of factors gives one group, with a column for every point of its grid of
        constants. A family with constants is skipped if factors with constants already cover its
        variables.
        """
        direction, present = stems[0].direction, [factor.family for factor in stems[0].factors]
        already_shaped = {
            place for family in present if family.constants for place in family.places
        }
        families = [
            family
            for family in families
            if all(family.fits(stem.powers) for stem in stems)
            and self.space.allows(direction, family.places)
            and not (family.form.alone and family in present)
            and not (family.constants and already_shaped.issuperset(family.places))
        ]
        if not families:
            return
        values = sum(
            weight * (1 if stem.direction == direction else -1) * stem.at(self.points)
            for weight, stem in zip(weights, stems)
        )
        grids = np.concatenate([self.grids[family.index] for family in families])
        columns.append(grids @ (self.regression.operator(direction) * finite(np.asarray(values))).T)
        cost = self.space.cost(stems) + REUSE * (len(stems) - 1) + PER_CONSTANT * len(stems)
        of_stems = self.regression.inner(stems)
        for family in families:
            inner = of_stems + len(family.constants)
            make = partial(_times_factor, stems, family)
            groups.append(
                ColumnGroup(len(family.grid), cost + family.cost, inner, make, len(stems))
            )
