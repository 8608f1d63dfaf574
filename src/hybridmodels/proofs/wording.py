"""Facts, ranges and witnesses as text."""

from collections.abc import Mapping
from decimal import ROUND_CEILING, ROUND_FLOOR, Context
from fractions import Fraction
from typing import Any

from hybridmodels.expressions import Expr, Name, Num, to_text
from hybridmodels.expressions.builders import add, mul, sub
from hybridmodels.expressions.polynomials import Polynomial, Subexpression, decimal
from hybridmodels.expressions.printing import number_text

from .arithmetic.regions import INF, Range


def outward(value: Any, up: bool, digits: int = 6) -> str:
    """Rounded away from what it bounds, so that the text is true too."""
    if abs(value) > 1e300:
        return "inf" if up else "-inf"
    value, context = Fraction(value), Context(digits, ROUND_CEILING if up else ROUND_FLOOR)
    value = Fraction(0) if abs(value) < 1e-200 and (value > 0) != up else value
    value = Fraction(1 if up else -1, 10**200) if 0 < abs(value) < 1e-200 else value
    return number_text(float(context.divide(value.numerator, value.denominator)))


def range_text(name: str, span: Range, digits: int = 6) -> str:
    lo, hi = outward(span.lo, False, digits), outward(span.hi, True, digits)
    if span.hi == INF:
        return (
            ""
            if span.lo == -INF
            else f"{name} {'>' if span.nonzero and not span.lo else '>='} {lo}"
        )
    if span.lo == -INF or lo == hi:
        return f"{name} {'==' if lo == hi else '<='} {hi}"
    return f"{lo} {'<' if span.nonzero and not span.lo else '<='} {name} <= {hi}"


def weighted(terms: Mapping[Expr, Fraction], digits: int | None = None) -> str:
    total: Expr = Num(0)
    for term, c in terms.items():
        first = total == Num(0)
        part = mul(Num(float(c if first else abs(c))), term)
        total = add(total, part) if first or c > 0 else sub(total, part)
    return to_text(total, digits).replace("-1 * ", "-", 1 * to_text(total).startswith("-1 * "))


def is_short(value: Fraction | None) -> bool:
    """Whether a number prints exactly."""
    return value is not None and abs(value) < 1e300 and decimal(float(value)) == value


def limit_text(poly: Polynomial, relation: str, states: Mapping[str, Any]) -> str:
    """Such as "A + 2 * B <= 3", for a fact that is linear in the states; else nothing."""
    own = {m: c for m, c in poly.items() if len(m) == 1 and m[0] in states}
    rest = Polynomial({m: c for m, c in poly.items() if m not in own})
    names = rest.names
    if not own or any(isinstance(n, Subexpression) or n in states for n in names):
        return ""
    if any(not 1e-300 < abs(c) < 1e300 for c in poly.values()):
        return ""
    sign = 1 if next(iter(own.values())) > 0 else -1
    left = weighted({Name(m[0]): sign * c for m, c in own.items()}, 6)
    doses = any(name.startswith("doses ") for name in names)
    right = {mul(*map(Name, m)): -sign * c for m, c in rest.items() if "doses " not in "".join(m)}
    relation = relation if sign > 0 else relation.replace(">", "<")
    return f"{left} {relation} {weighted(right, 6)}{' plus doses' * doses}"


def values_text(values: Mapping[str, float], most: int = 8) -> str:
    shown = [f"{name} = {number_text(value, 6)}" for name, value in list(values.items())[:most]]
    return ", ".join(shown) + ", ..." * (len(values) > most)
