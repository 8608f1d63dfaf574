"""Operators that the model language lacks: exact fractions, networks, and the unknown."""

import math
from collections.abc import Callable, Mapping, Sequence
from fractions import Fraction

from hybridmodels.expressions import Call, Expr, Name, Num
from hybridmodels.expressions.builders import add, mul
from hybridmodels.expressions.polynomials import decimal

from . import interval
from .interval import HUGE, Interval

Partial = Callable[[Sequence[Expr], int], Expr]
"""The derivative of an operator, from its arguments and the place of one of them."""


class CustomOperator(str):
    """The `op` of a call that carries its own rules, in place of an entry in `OPERATORS`.

    Operators of the same name must be the same function.
    """

    number: Callable[..., float]
    enclose: Callable[..., Interval]
    partial: Partial
    exact: Fraction | None = None

    @staticmethod
    def make(
        name: str,
        number: Callable[..., float],
        enclose: Callable[..., Interval],
        partial: Partial = lambda args, i: UNDEFINED,
    ) -> "CustomOperator":
        """From its value in floats, its range over intervals and its partial derivatives."""
        op = CustomOperator(name)
        op.number, op.enclose, op.partial = number, enclose, partial
        return op


UNDEFINED: Expr = Call(CustomOperator.make("unknown", lambda: math.nan, lambda: interval.UNDEFINED))
"""A value about which nothing can be proved."""


def rational(value: Fraction | int) -> Expr:
    """A tree whose value is exactly this fraction.

    It is a `Num` if some float prints as the fraction, as 0.1 does for 1/10. Otherwise it is an
    operator without arguments that carries the fraction.
    """
    value = Fraction(value)
    nearest = interval.round_down(value) if abs(value) > HUGE else float(value)
    if math.isfinite(nearest) and decimal(nearest) == value:
        return Num(nearest)
    name = f"{value.numerator:x}/{value.denominator:x}"
    op = CustomOperator.make(name, lambda: nearest, lambda: interval.between(value, value))
    op.exact = value
    return Call(op)


def weighted_sum(weights: Mapping[str, Fraction]) -> Expr:
    """The sum of each name times its exact weight."""
    return add(*(mul(rational(weight), Name(name)) for name, weight in weights.items()))
