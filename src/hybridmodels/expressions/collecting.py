"""Collect like terms, in exact decimal arithmetic: (0.97 * C - C) / 0.1 is -0.3 * C."""

import math
from collections import Counter

from .arithmetic import fold
from .builders import ZERO, call, mul, neg, power
from .operators import COMPARISONS
from .polynomials import Polynomial, Subexpression, constant, decimal, multiply_out, variable
from .tree import Call, Expr, Num, is_call

_MOST_TERMS = 8  # a product is multiplied out only if it stays this short


def collect(expr: Expr) -> Expr:
    """The same function as a sum of unlike terms, whose factors keep their order."""
    factors: dict[Expr, Subexpression] = {}

    def as_factor(node: Expr, args: list[Polynomial]) -> Polynomial:
        """A non-polynomial node as its number if it has one, else as a variable of its own."""
        if isinstance(node, Call):
            node = Call(node.op, tuple(map(_as_sum, args)))
        value = None if is_call(node, *COMPARISONS) else fold(node)  # a comparison has to stay one
        if value is not None and math.isfinite(value):
            return constant(decimal(value))
        return variable(factors.setdefault(node, Subexpression.numbered(len(factors), node)))

    return _as_sum(multiply_out(expr, as_factor, _stays_short))


def _stays_short(a: Polynomial, b: Polynomial) -> bool:
    return len(a) * len(b) <= _MOST_TERMS or a.degree == 0 or b.degree == 0


def _as_sum(polynomial: Polynomial) -> Expr:
    """The tree of a polynomial in `Subexpression`s, as one would write it: `-x + 2 * y^2`."""
    total: Expr | None = None
    for monomial, coefficient in polynomial.items():
        powers = Counter(name.expr for name in monomial if isinstance(name, Subexpression))
        factors = [power(base, n) for base, n in powers.items()]
        if total is not None:
            term = mul(Num(float(abs(coefficient))), *factors)
            total = call("+" if coefficient > 0 else "-", total, term)
        elif float(coefficient) == -1 and factors:
            total = mul(neg(factors[0]), *factors[1:])
        else:
            total = mul(Num(float(coefficient)), *factors)
    return ZERO if total is None else total
