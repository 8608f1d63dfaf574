"""The range of an expression over boxes."""

import math
import operator
from collections.abc import Callable, Sequence
from functools import lru_cache
from typing import Any

import numpy as np

from hybridmodels.expressions import COMPARISONS, Call, Expr, Name, Num, reduce_trees
from hybridmodels.expressions.polynomials import decimal

from . import interval
from .custom import CustomOperator
from .interval import TINY, Interval, hull, select
from .rewriting import gap

INTERVAL_RULES: dict[str, Callable[..., Any]] = {
    "+": operator.add,
    "-": operator.sub,
    "*": operator.mul,
    "/": operator.truediv,
    "^": interval.power,
    "neg": operator.neg,
    "abs": abs,
    "min": interval.minimum,
    "max": interval.maximum,
    "pi": lambda: interval.PI,
    "exp": interval.exp,
    "log": interval.log,
    "sin": interval.sin,
    "cos": interval.cos,
    "tan": interval.tan,
    "tanh": interval.tanh,
}
"""For each primitive of `OPERATORS`, apart from `if` and the comparisons."""

Sign = Callable[[Expr], int | None]
"""The sign of an expression just outside a box: 1, -1, 0 if it stays as it is, or None."""


@lru_cache(maxsize=4096)
def _number(value: float) -> Interval:
    """The floats on either side of the decimal that this one prints as."""
    if not math.isfinite(value):
        return interval.UNDEFINED
    return interval.between(decimal(value), decimal(value))


def enclose_all(
    expressions: Sequence[Expr],
    box: Callable[[str], Interval],
    nearby: Sign | None = None,
    adjust: Callable[[Expr, Interval], Interval] | None = None,
) -> list[Interval]:
    """An interval for each expression that holds its values, where `box` gives the names'.

    With `nearby`, each range also holds just outside the box, give or take a multiple of the
    distance from it. That fails for a root at 0 and for a condition at its threshold, unless
    `nearby` knows the sign of their argument out there.

    `adjust` may replace the range of each node before it is passed on.
    """

    def visit(node: Expr, args: list[Interval]) -> Interval:
        if isinstance(node, Name):
            return box(node.name)
        if isinstance(node, Num):
            return _number(node.value)
        if isinstance(node.op, CustomOperator):
            return node.op.enclose(*args)
        if node.op in COMPARISONS:
            return _truth(node, args, nearby)
        if node.op == "if":
            truth, then, otherwise = args
            either = select(truth.hi == 0, otherwise, hull(then, otherwise))
            return select(truth.lo == 1, then, either)  # an undefined condition picks one too
        if node.op == "^" and nearby:
            args = [_nearby_base(node, args[0], args[1], nearby), args[1]]
        return INTERVAL_RULES[node.op](*args)

    def adjusted(node: Expr, args: list[Interval]) -> Interval:
        found = visit(node, args)
        return adjust(node, found) if adjust else found

    with np.errstate(all="ignore"):
        return reduce_trees(expressions, adjusted)


def enclose(expr: Expr, box: Callable[[str], Interval], nearby: Sign | None = None) -> Interval:
    return enclose_all([expr], box, nearby)[0]


def _nearby_base(node: Call, base: Interval, n: Interval, nearby: Sign) -> Interval:
    """The base of a power, widened or made undefined where the power is not Lipschitz nearby."""
    steep = (base.hi == 0) & (n.lo < 1)
    if steep.any() and nearby(node.args[0]) not in (0, -1):
        base = Interval(base.lo, np.where(steep, TINY, base.hi))
    if nearby(node.args[1]) != 0:  # 0^n and (-1)^n jump as n moves
        base = base.only(base.above_zero(True) | ((base.lo >= 0) & (n.lo > 0)))
    return base


def _truth(node: Call, args: list[Interval], nearby: Sign | None) -> Interval:
    """1 where a comparison holds, 0 where it fails, and both where it may do either."""
    left, right = args
    room = left - right if node.op in (">", ">=") else right - left
    strict = node.op in ("<", ">")
    sign = nearby(gap(node)) if nearby else 0
    if sign == 0:
        holds, fails = room.above_zero(strict), (-room).above_zero(not strict)
    elif sign is None:
        holds, fails = room.lo > 0, room.hi < 0
    else:
        holds, fails = sign > 0, sign < 0
    return Interval(np.where(holds, 1.0, 0.0), np.where(fails, 0.0, 1.0)).only(room.defined)
