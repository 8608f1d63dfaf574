"""A set of values: a range for each name, cut down by facts that tie names together."""

from __future__ import annotations

import math
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from fractions import Fraction
from functools import cached_property
from typing import Any, NamedTuple

from hybridmodels.expressions import Expr, names
from hybridmodels.expressions.builders import neg
from hybridmodels.expressions.polynomials import Monomial, Polynomial, Subexpression

from .enclosures import Sign, enclose
from .expansion import expand, names_behind
from .interval import HUGE, Interval, between, round_down

INF = math.inf
End = Any  # a Fraction, or else a float, which is then infinite


class Range(NamedTuple):
    """An interval with exact ends. `nonzero` leaves out 0, even where that is an end."""

    lo: End = -INF
    hi: End = INF
    nonzero: bool = False

    @property
    def positive(self) -> bool:
        return self.lo > 0 or (self.lo == 0 and self.nonzero)

    @property
    def finite(self) -> bool:
        return self.lo > -INF and self.hi < INF

    @property
    def is_point(self) -> bool:
        return self.lo == self.hi

    def times(self, other: Range) -> Range:
        """The range of the product: from the least to the greatest product of two ends."""
        ends = [_product(a, b) for a in self[:2] for b in other[:2]]
        excludes_zero = all(r.nonzero or r.lo > 0 or r.hi < 0 for r in (self, other))
        return Range(min(ends), max(ends), excludes_zero)

    def meet(self, other: Range) -> Range:
        """The intersection."""
        return Range(max(self.lo, other.lo), min(self.hi, other.hi), self.nonzero or other.nonzero)


def _product(a: End, b: End) -> End:
    """The product of two ends, where 0 times infinity is 0."""
    if not a or not b:
        return Fraction(0)
    if isinstance(a, float) or isinstance(b, float):
        return INF if (a > 0) == (b > 0) else -INF
    return a * b


def _total(ends: Iterable[End]) -> End:
    """The sum of interval ends, which are exact fractions or else infinite floats.

    They must be all lower ends or all upper ones, so that infinities cannot cancel.
    """
    ends = list(ends)
    infinite = [end for end in ends if isinstance(end, float)]
    return infinite[0] if infinite else sum(ends, Fraction(0))


class Fact(NamedTuple):
    """`expr` is `>=`, `>` or `==` 0."""

    expr: Expr
    relation: str = ">="

    @property
    def sides(self) -> list[Fact]:
        """The inequalities that together say the same."""
        return [Fact(self.expr), Fact(neg(self.expr))] if self.relation == "==" else [self]

    @property
    def opposite(self) -> Fact:
        """The negation of an inequality."""
        return Fact(neg(self.expr), ">" if self.relation == ">=" else ">=")


@dataclass(frozen=True, eq=False)
class Region:
    """The points whose names lie in `ranges`, and at which the `facts` hold.

    A region is `loose` where a solution is only supposed not to have left it by much. What is shown
    on it then also holds nearby, give or take a multiple of the distance, which is what Gronwall's
    inequality needs. `crossed` is known to be negative at those nearby points, which differ from
    the region only in the `moving` names.
    """

    ranges: Mapping[str, Range]
    values: Mapping[str, Fraction] = field(default_factory=dict)  # of constants that are settled
    moving: frozenset[str] = frozenset()
    facts: tuple[tuple[Fact, Polynomial], ...] = ()
    loose: bool = False
    crossed: Polynomial | None = None

    @cached_property
    def empty(self) -> bool:
        return any(r.lo > r.hi for r in self.ranges.values())

    @cached_property
    def _subexpression_ranges(self) -> dict[str, Range | None]:
        return {}

    @property
    def nearby(self) -> Sign | None:
        return self._sign_nearby if self.loose else None

    def _sign_nearby(self, expr: Expr) -> int | None:
        """The sign of `expr` at points just outside the region, where `crossed` is negative.

        It is 1 or -1 if `expr` is a multiple of `crossed` by a factor of known sign, 0 if it reads
        nothing that moves and so is the same as inside, and None if unknown.
        """
        if self.moving.isdisjoint(names(expr)):
            return 0
        polynomial = self.expand(expr)
        if self.crossed is None:
            return None
        ratio = polynomial.ratio(self.crossed)
        if ratio:
            return -1 if ratio > 0 else 1
        if len(polynomial) == len(self.crossed) == 1:  # as in (S / K)^n, where S has crossed 0
            [(monomial, c)] = polynomial.items()
            [(crossed_monomial, d)] = self.crossed.items()
            rest = tuple(name for name in monomial if (name,) != crossed_monomial)
            rest_is_constant = all(self.moving.isdisjoint(names_behind(name)) for name in rest)
            if len(rest) == len(monomial) - 1 and rest_is_constant and self.span(rest).positive:
                return -1 if c * d > 0 else 1
        return None

    def expand(self, expr: Expr) -> Polynomial:
        return expand(expr, self.values)

    def interval(self, name: str) -> Interval:
        return between(*self.ranges.get(name, Range()))

    def enclose(self, expr: Expr) -> Interval:
        return enclose(expr, self.interval, self.nearby)

    def range(self, name: str) -> Range | None:
        """The range of a variable of a polynomial; None if it may be undefined."""
        if not isinstance(name, Subexpression):
            return self.ranges.get(name, Range())
        if name not in self._subexpression_ranges:
            self._subexpression_ranges[name] = self.range_of(name.expr)
        return self._subexpression_ranges[name]

    def range_of(self, expr: Expr) -> Range | None:
        """The range of an expression, by intervals; None if it may be undefined."""
        found = self.enclose(expr)
        if not found.defined:
            return None
        ends = (float(end) for end in (found.lo, found.hi))
        lo, hi = (end if math.isinf(end) else Fraction(end) for end in ends)
        return Range(lo, hi, bool(found.nonzero))

    def span(self, monomial: Monomial, c: Fraction = Fraction(1)) -> Range:
        """The range of c times a monomial, which is a tuple of names with one for each factor."""
        found = Range(c, c)
        for name in dict.fromkeys(monomial):
            factor, power = self.range(name) or Range(), monomial.count(name)
            if power % 2 == 0:
                factor = Range(
                    max(factor.lo, -factor.hi, Fraction(0)),
                    max(-factor.lo, factor.hi),
                    factor.nonzero,
                )
            found = found.times(Range(factor.lo**power, factor.hi**power, factor.nonzero))
        return found

    def bounds(self, poly: Polynomial) -> Range:
        """A range that holds a polynomial: the sum of the ranges of its terms."""
        spans = [self.span(monomial, c) for monomial, c in poly.items()]
        positive = all(s.lo >= 0 for s in spans) and any(s.positive for s in spans)
        return Range(_total(s.lo for s in spans), _total(s.hi for s in spans), positive)

    def given(self, facts: Iterable[Fact], revisit: bool = True) -> Region:
        """The part of the region where these facts hold too. They must be defined throughout.

        Each fact narrows the ranges of its names, and is also stored unless those ranges say it
        all. With `revisit`, the facts that were stored before narrow the ranges again.
        """
        added = [(fact, self.expand(fact.expr)) for fact in facts]
        narrowing = sorted(
            [*added, *self.facts] if revisit else added, key=lambda entry: len(entry[1])
        )
        ranges = dict(self.ranges)
        region = replace(self, ranges=ranges)
        passes = 2 if len(narrowing) > 1 else 1  # what one fact narrows may help an earlier one
        for _ in range(passes):
            for fact, poly in narrowing:
                for side in (poly, -poly) if fact.relation == "==" else (poly,):
                    for name, found in region._narrow(side, strict=fact.relation == ">"):
                        ranges[name] = ranges.get(name, Range()).meet(found)
                        if ranges[name].lo > ranges[name].hi:
                            return replace(self, ranges=ranges)
        beyond_ranges = [(fact, poly) for fact, poly in added if not _is_a_range(fact, poly)]
        return replace(self, ranges=ranges, facts=(*self.facts, *beyond_ranges))

    def _narrow(self, poly: Polynomial, strict: bool) -> list[tuple[str, Range]]:
        """The ranges that `poly >= 0` (`> 0` if `strict`) implies for names with their own term.

        From c x + rest >= 0 follows c x >= -max(rest), and likewise for c x^2 with c < 0.
        """
        term_maxima = {monomial: self.span(monomial, c).hi for monomial, c in poly.items()}
        unbounded = [monomial for monomial, top in term_maxima.items() if top == INF]
        total = sum((top for top in term_maxima.values() if top != INF), Fraction(0))
        found = []
        if len(unbounded) > 1:
            return found
        for monomial in unbounded or term_maxima:
            if len(set(monomial)) != 1 or isinstance(monomial[0], Subexpression):
                continue
            c = poly[monomial]
            end = -(total if unbounded else total - term_maxima[monomial]) / c
            if len(monomial) == 1:
                limits = (end, INF) if c > 0 else (-INF, end)
                found.append((monomial[0], Range(*limits, strict and end == 0)))
            elif len(monomial) == 2 and c < 0 and 0 <= end < HUGE:
                # Never exactly 0, where a root would be too steep for a loose region.
                root = Fraction(math.nextafter(math.sqrt(-round_down(-end)), INF))
                found.append((monomial[0], Range(-root, root)))
        return found


def _is_a_range(fact: Fact, poly: Polynomial) -> bool:
    """Whether a fact, whose expression is `poly`, only limits one name, so a `Range` can hold it.

    A range can leave out an end only at 0, so a strict fact must have no constant term.
    """
    single = poly.degree == len(poly.names) == 1 and not isinstance(poly.names[0], Subexpression)
    return single and (fact.relation != ">" or () not in poly)
