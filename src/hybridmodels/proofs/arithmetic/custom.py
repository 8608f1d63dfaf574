"""Operators that the model language lacks: exact fractions, networks, and the unknown."""

import math
from collections.abc import Callable, Mapping, Sequence
from fractions import Fraction

from hybridmodels.expressions import Call, Expr, Name, Num
from hybridmodels.expressions.builders import ONE, ZERO, add, call, mul
from hybridmodels.expressions.polynomials import decimal

from . import interval
from .interval import HUGE, Interval, point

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

    @staticmethod
    def enclosed_by(name: str, enclose: Callable[..., Interval]) -> "CustomOperator":
        """From its range over intervals alone, which at a point gives its value."""

        def number(*inputs: float) -> float:
            return float(enclose(*map(point, inputs)).lo)

        return CustomOperator.make(name, number, enclose)


UNDEFINED: Expr = Call(CustomOperator.make("unknown", lambda: math.nan, lambda: interval.UNDEFINED))
"""A value about which nothing can be proved."""


def _saturation_enclosure(q: Interval) -> Interval:
    return (interval.ONE - interval.ONE / (interval.ONE + q)).clip(0.0, 1.0, q.nonzero)


SATURATION = CustomOperator.make(
    "saturation",
    lambda q: q / (1 + q),
    _saturation_enclosure,
    lambda args, i: call("^", add(ONE, args[0]), -2),
)
"""q / (1 + q), for a q that is not negative."""


def fading(x: Expr, width: Expr) -> Expr:
    """x / (x + width), and 0 below 0: the factor by which a learned rate vanishes with x."""
    return call(SATURATION, call("/", call("max", x, ZERO), width))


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
