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
    "atan": interval.atan,
    "floor": interval.floor,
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
        """The range of a node, from the ranges of its arguments."""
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
        if node.op == "floor" and nearby and nearby(node.args[0]) != 0:  # it may jump out there
            args = [args[0] + Interval(-TINY, TINY)]
        return INTERVAL_RULES[node.op](*args)

    def adjusted(node: Expr, args: list[Interval]) -> Interval:
        found = visit(node, args)
        return adjust(node, found) if adjust else found

    with np.errstate(all="ignore"):
        return reduce_trees(expressions, adjusted)


def enclose(expr: Expr, box: Callable[[str], Interval], nearby: Sign | None = None) -> Interval:
    return enclose_all([expr], box, nearby)[0]


def _nearby_base(node: Call, base: Interval, exponent: Interval, nearby: Sign) -> Interval:
    """The range of the base of the power `node`, changed to hold just outside the box as well.

    A root is infinitely steep at 0, so a base that ends at 0 is widened past it unless it is known
    not to turn positive out there. If the exponent varies out there, the result is undefined
    wherever the power would jump with it. `nearby` gives an expression's sign just outside the box.
    """
    steep = (base.hi == 0) & (exponent.lo < 1)
    if steep.any() and nearby(node.args[0]) not in (0, -1):
        base = Interval(base.lo, np.where(steep, TINY, base.hi))
    if nearby(node.args[1]) != 0:  # 0^n and (-1)^n jump as n moves
        base = base.only(base.above_zero(strictly=True) | ((base.lo >= 0) & (exponent.lo > 0)))
    return base


def _truth(node: Call, args: list[Interval], nearby: Sign | None) -> Interval:
    """The truth of a comparison on each box: [1, 1] if it holds, [0, 0] if it fails, else [0, 1].

    `args` are the ranges of its two sides. With `nearby`, which gives an expression's sign just
    outside the box, the answer holds out there too.
    """
    left, right = args
    margin = left - right if node.op in (">", ">=") else right - left
    strict = node.op in ("<", ">")
    sign = nearby(gap(node)) if nearby else 0
    if sign == 0:
        holds, fails = margin.above_zero(strict), (-margin).above_zero(not strict)
    elif sign is None:
        holds, fails = margin.lo > 0, margin.hi < 0
    else:
        holds, fails = sign > 0, sign < 0
    return Interval(np.where(holds, 1.0, 0.0), np.where(fails, 0.0, 1.0)).only(margin.defined)
