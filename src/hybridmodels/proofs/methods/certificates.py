"""Show that a polynomial is non-negative, by writing it as a sum of non-negative products."""

from fractions import Fraction
from itertools import combinations

from hybridmodels.expressions import is_call
from hybridmodels.expressions.polynomials import (
    Monomial,
    Polynomial,
    Subexpression,
    TooLarge,
    constant,
    quotient,
    variable,
)
from hybridmodels.proofs.arithmetic.custom import SATURATION
from hybridmodels.proofs.arithmetic.linear import is_a_combination
from hybridmodels.proofs.arithmetic.regions import INF, Region

# Limits on the search. They cost proofs, never correctness.
_MOST_COLUMNS = 400  # of a linear program
_MOST_DENOMINATORS = 8  # that are cleared, one after another
_MOST_PAIRED = 10  # linear facts whose products are tried
_FACT_HOPS = 2  # a fact counts if this many shared names lead to it
_MONOMIAL_ROUNDS = 3  # in which products that bring new monomials call for further products

_Known = tuple[Polynomial, str]  # a polynomial and its relation to 0


def certify(poly: Polynomial, region: Region, strict: bool, search: bool = True) -> bool:
    """Whether the polynomial is proved to be >= 0 (> 0 if `strict`) on the region.

    It must be defined throughout. The ranges of its terms are tried first, and with `search` also a
    sum of squares and a combination of the region's facts. If those fail, a denominator is cleared
    and they are tried again.
    """
    try:
        for _ in range(_MOST_DENOMINATORS):
            poly = _with_point_values(poly, region)
            found = region.bounds(poly)
            if found.positive if strict else found.lo >= 0:
                return True
            if found.hi < 0 and not region.facts:
                return False
            cleared = _without_a_denominator(poly, region)
            if search and (
                _is_a_sum_of_squares(poly, strict) or _follows_from_facts(poly, region, strict)
            ):
                return True
            if cleared is None:
                return False
            poly = cleared
    except TooLarge:
        pass
    return False


def _with_point_values(poly: Polynomial, region: Region) -> Polynomial:
    """The polynomial, with each variable that has only one value in the region replaced by it."""
    spans = {name: region.range(name) for name in poly.names}
    return poly.replace({name: constant(s.lo) for name, s in spans.items() if s and s.is_point})


def _is_reciprocal(atom: Subexpression) -> bool:
    return is_call(atom.expr, "/") and atom.args[0].number == 1


def _without_a_denominator(poly: Polynomial, region: Region) -> Polynomial | None:
    """A polynomial of the same sign with one reciprocal 1 / d fewer, or None.

    It is multiplied by |d|^n, for a d that keeps its sign and has the highest power n.
    """
    for name in poly.names:
        if isinstance(name, Subexpression) and _is_reciprocal(name):
            span = region.range(name)
            if span is None or span.lo < 0 < span.hi:
                continue
            highest_power, total = max(monomial.count(name) for monomial in poly), Polynomial()
            for monomial, c in poly.items():
                rest = Polynomial({tuple(other for other in monomial if other != name): c})
                total += rest * name.args[1] ** (highest_power - monomial.count(name))
            return -total if span.lo < 0 and highest_power % 2 else total
    return None


def _is_a_sum_of_squares(poly: Polynomial, strict: bool) -> bool:
    """Whether a quadratic is non-negative everywhere, by completing one square after another.

    a x^2 + b x + c is a (x + b / 2a)^2 + c - b^2 / 4a, where b and c do not hold x.
    """
    if poly.degree != 2:
        return False
    for name in poly.names:
        square = poly.get((name, name), Fraction(0))
        cross = Polynomial(
            {quotient(m, (name,)) or (): c for m, c in poly.items() if m.count(name) == 1}
        )
        if square < 0 or (cross and not square):
            return False
        poly = Polynomial({m: c for m, c in poly.items() if name not in m})
        if square:
            poly = poly - cross * cross * constant(1 / (4 * square))
    rest = poly.get((), 0)
    return rest > 0 if strict else rest >= 0


def _relevant_facts(poly: Polynomial, region: Region) -> list[_Known]:
    """The pairs (p, relation), meaning `p relation 0` on the region, that bear on `poly`.

    They are the region's facts that shared names link to it, the finite ends other than 0 of its
    variables' ranges, and standard inequalities for the functions in it.
    """
    names, known = dict.fromkeys(poly.names), []
    waiting = [(_with_point_values(p, region), fact.relation) for fact, p in region.facts]
    for _ in range(_FACT_HOPS):
        related = [entry for entry in waiting if not names.keys().isdisjoint(entry[0].names)]
        waiting = [entry for entry in waiting if entry not in related]
        known += related
        names |= dict.fromkeys(name for p, _ in related for name in p.names)
    for name in names:
        span = region.range(name)
        if span is None:
            continue
        if span.lo > -INF and span.lo:
            known.append((variable(name) - constant(span.lo), ">="))
        if span.hi < INF and span.hi:
            known.append((constant(span.hi) - variable(name), ">="))
        if isinstance(name, Subexpression):
            known += [
                (_with_point_values(p, region), relation)
                for p, relation in _function_inequalities(name, region)
            ]
    return known


def _function_inequalities(atom: Subexpression, region: Region) -> list[_Known]:
    """Pairs (p, relation), meaning `p relation 0`, that tie the call `atom` to its argument.

    Examples are exp(x) >= 1 + x, tanh(x) <= x for x >= 0, and x^2 <= x on [0, 1].
    """
    value = variable(atom)
    if _is_reciprocal(atom):
        return [(value * atom.args[1] - constant(1), "==")]
    if is_call(atom.expr, "exp"):
        return [(value - atom.args[0] - constant(1), ">=")]
    if is_call(atom.expr, "log"):
        return [(atom.args[0] - constant(1) - value, ">=")]
    if is_call(atom.expr, "tanh", "sin", SATURATION) and region.bounds(atom.args[0]).lo >= 0:
        return [(atom.args[0] - value, ">=")]
    exponent = atom.args[1].number if is_call(atom.expr, "^") else None
    if exponent is not None and exponent > 0:
        base = region.bounds(atom.args[0])
        if base.lo >= 0 and (base.hi <= 1 or base.lo >= 1):
            below_base = (exponent > 1) == (base.hi <= 1)
            return [(atom.args[0] - value if below_base else value - atom.args[0], ">=")]
    return []


def _follows_from_facts(poly: Polynomial, region: Region, strict: bool) -> bool:
    """Whether `poly >= 0` (`> 0` if `strict`) follows as a non-negative sum of the region's facts.

    If the facts alone do not serve, the products of two linear ones are added, as in Handelman's
    form.
    """
    known = _relevant_facts(poly, region)
    if not known:
        return False
    if _is_a_sum_of_facts(poly, known, region, strict):
        return True
    linear = [p for p, relation in known if relation != "==" and p.degree == 1]
    if poly.degree < 2 or not 2 <= len(linear) <= _MOST_PAIRED:
        return False
    products = [(a * b, ">=") for a, b in combinations(linear, 2)]
    return _is_a_sum_of_facts(poly, known + products, region, strict)


def _is_a_sum_of_facts(poly: Polynomial, known: list[_Known], region: Region, strict: bool) -> bool:
    """Whether poly = the sum of w * monomial * fact, with w >= 0 and each product non-negative.

    That proves poly >= 0 on the region, or > 0 if `strict`, for which some product must be
    positive. `known` holds each fact as a polynomial and its relation to 0. A linear program finds
    the w, among the products that share a monomial with the polynomial or with earlier products.
    """
    signs: dict[Monomial, list[tuple[int, bool]]] = {}

    def signed(monomial: Monomial) -> list[tuple[int, bool]]:
        """The sign that makes it non-negative, if one does, and whether it is then positive."""
        if monomial not in signs:
            span = region.span(monomial)
            sides = [sign for sign, fits in ((1, span.lo >= 0), (-1, span.hi <= 0)) if fits]
            signs[monomial] = [(sign, span.nonzero or not monomial) for sign in sides]
        return signs[monomial]

    columns: list[tuple[Polynomial, bool]] = []
    monomials, tried = dict.fromkeys([*poly, ()]), set()
    fresh, highest = list(monomials), poly.degree
    for _ in range(_MONOMIAL_ROUNDS):
        for monomial in fresh:
            for i, (fact, relation) in enumerate(known):
                for factor in (quotient(monomial, term) for term in fact if term):
                    if factor is None or (i, factor) in tried or len(columns) > _MOST_COLUMNS:
                        continue
                    tried.add((i, factor))
                    if len(factor) + fact.degree > max(highest, fact.degree) + (highest > 1):
                        continue
                    sides = [(1, False), (-1, False)] if relation == "==" else signed(factor)
                    for sign, positive in sides:
                        product = fact * Polynomial({factor: Fraction(sign)})
                        columns.append((product, positive and relation == ">"))
        fresh = list(dict.fromkeys(m for c, _ in columns for m in c if m not in monomials))
        monomials |= dict.fromkeys(fresh)
    columns += [
        (Polynomial({m: Fraction(s)}), positive) for m in monomials for s, positive in signed(m)
    ]
    if not strict:
        return is_a_combination([column for column, _ in columns], poly)
    # Some multiple of the polynomial must hold one unit of what is strictly positive.
    marked = [
        {**column, "unit": Fraction(1)} if is_positive else column
        for column, is_positive in columns
    ]
    return is_a_combination([*marked, -poly], {"unit": Fraction(1)})
