"""The value of an expression in plain floats, by the same rules as in JAX."""

import math
import operator
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from .tree import Expr, Name, Num, reduce_tree

GAS_CONSTANT = 8.31446261815324  # J/(mol K)


def _divide(a: float, b: float) -> float:
    return a / b if b else a * math.copysign(math.inf, b)


def _power(base: float, exponent: float) -> float:
    if base < 0 and exponent % 1 > 0:
        return 0.0
    try:
        return base**exponent
    except (OverflowError, ZeroDivisionError):
        return math.copysign(math.inf, base) if exponent % 2 == 1 else math.inf


def _arrhenius(k_ref: float, energy: float, temperature: float, reference: float) -> float:
    gap = _divide(1, reference) - _divide(1, temperature)
    return k_ref * apply("exp", [energy / GAS_CONSTANT * gap])


_RULES: dict[str, Callable[..., Any]] = {
    "+": operator.add,
    "-": operator.sub,
    "*": operator.mul,
    "/": _divide,
    "^": _power,
    "neg": operator.neg,
    "<": operator.lt,
    "<=": operator.le,
    ">": operator.gt,
    ">=": operator.ge,
    "pi": lambda: math.pi,
    "exp": math.exp,
    "log": lambda x: math.log(x) if x else -math.inf,
    "log10": lambda x: math.log10(x) if x else -math.inf,
    "sqrt": lambda x: 0.0 if x < 0 else math.sqrt(x),
    "sin": math.sin,
    "cos": math.cos,
    "tan": math.tan,
    "tanh": math.tanh,
    "abs": abs,
    "min": lambda a, b: b if math.isnan(b) else min(a, b),
    "max": lambda a, b: b if math.isnan(b) else max(a, b),
    "if": lambda condition, then, otherwise: then if condition else otherwise,
    "arrhenius": _arrhenius,
}


def apply(op: str, args: Sequence[float]) -> float:
    """One operation. Where `math` would raise, the result is inf or nan."""
    try:
        return float(_RULES[op](*args))
    except OverflowError:
        return math.inf
    except ValueError:
        return math.nan


def fold(expr: Expr, values: Mapping[str, float] | None = None) -> float | None:
    """The value of an expression, or None if it has a name that `values` lacks."""
    known = values or {}

    def visit(node: Expr, args: list[float | None]) -> float | None:
        if isinstance(node, Num):
            return node.value
        if isinstance(node, Name):
            return float(known[node.name]) if node.name in known else None
        numbers = [arg for arg in args if arg is not None]
        return apply(node.op, numbers) if len(numbers) == len(args) else None

    return reduce_tree(expr, visit)
