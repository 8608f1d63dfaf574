"""Facts, ranges and witnesses as text."""

from collections.abc import Mapping
from decimal import ROUND_CEILING, ROUND_FLOOR, Context
from fractions import Fraction

from hybridmodels.expressions import Expr, Name, Num, to_text
from hybridmodels.expressions.builders import ZERO, add, mul, sub
from hybridmodels.expressions.polynomials import Polynomial, Subexpression, decimal
from hybridmodels.expressions.printing import number_text

from .arithmetic.interval import HUGE, TINY
from .arithmetic.regions import INF, Range
from .dynamics import Dynamics

_NEGLIGIBLE = Fraction(1, 10**200)  # a smaller size comes from rounding outwards


def outward(value: Fraction | float, up: bool, digits: int = 6) -> str:
    """A bound as text, rounded `up` or down: away from what it bounds, so the text is true too."""
    if abs(value) > HUGE:
        return "inf" if up else "-inf"
    exact = Fraction(value)
    if 0 < abs(exact) < _NEGLIGIBLE:
        away = _NEGLIGIBLE if up else -_NEGLIGIBLE
        exact = away if (exact > 0) == up else Fraction(0)
    context = Context(digits, ROUND_CEILING if up else ROUND_FLOOR)
    return number_text(float(context.divide(exact.numerator, exact.denominator)))


def range_text(name: str, span: Range, digits: int = 6) -> str:
    """The range of `name` as text, such as "0 < x <= 2", rounded outwards; "" if it has no ends."""
    if (span.lo, span.hi) == (-INF, INF):
        return ""
    lo, hi = outward(span.lo, up=False, digits=digits), outward(span.hi, up=True, digits=digits)
    is_open = span.nonzero and span.lo == 0
    if span.hi == INF:
        return f"{name} {'>' if is_open else '>='} {lo}"
    if span.lo == -INF or lo == hi:
        return f"{name} {'==' if lo == hi else '<='} {hi}"
    return f"{lo} {'<' if is_open else '<='} {name} <= {hi}"


def weighted(terms: Mapping[Expr, Fraction], digits: int | None = None) -> str:
    """The sum of each term times its weight, as text such as "-A + 2 * B"."""
    total: Expr = ZERO
    for term, c in terms.items():
        first = total == ZERO
        part = mul(Num(float(c if first else abs(c))), term)
        total = add(total, part) if first or c > 0 else sub(total, part)
    text = to_text(total, digits)
    return text.replace("-1 * ", "-", 1) if to_text(total).startswith("-1 * ") else text


def is_short(value: Fraction | None) -> bool:
    """Whether a number prints exactly."""
    return value is not None and abs(value) < HUGE and decimal(float(value)) == value


def limit_text(poly: Polynomial, relation: str, dynamics: Dynamics) -> str:
    """The fact `poly relation 0` as text with the states on the left, such as "A + 2 * B <= 3".

    It is "" unless the fact is linear in the states, with coefficients that can be printed.
    """
    states = dynamics.system.states
    state_terms = {m: c for m, c in poly.items() if len(m) == 1 and m[0] in states}
    rest = Polynomial({m: c for m, c in poly.items() if m not in state_terms})
    if not state_terms or any(isinstance(n, Subexpression) or n in states for n in rest.names):
        return ""
    if any(not TINY < abs(c) < HUGE for c in poly.values()):
        return ""
    sign = 1 if next(iter(state_terms.values())) > 0 else -1
    left = weighted({Name(m[0]): sign * c for m, c in state_terms.items()}, 6)
    totals = {jump.total for jump in dynamics.jumps}
    right = {mul(*map(Name, m)): -sign * c for m, c in rest.items() if totals.isdisjoint(m)}
    relation = relation if sign > 0 else relation.replace(">", "<")
    doses = "" if totals.isdisjoint(rest.names) else " plus doses"
    return f"{left} {relation} {weighted(right, 6)}{doses}"


def values_text(values: Mapping[str, float], most: int = 8) -> str:
    """Such as "k = 0.5, T = 300", for the first `most` names."""
    shown = [f"{name} = {number_text(value, 6)}" for name, value in list(values.items())[:most]]
    return ", ".join(shown) + (", ..." if len(values) > most else "")
