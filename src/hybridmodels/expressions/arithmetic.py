"""Evaluate expressions in plain floats."""

import math
from collections.abc import Mapping, Sequence

from .operators import OPERATORS
from .tree import Expr, Name, Num, reduce_tree


def apply(op: str, args: Sequence[float]) -> float:
    """One operation on floats. Where `math` would raise, the result is inf or nan."""
    operator = OPERATORS[op]
    if operator.floats is None:
        return operator.by_definition(args, apply, float)
    try:
        return float(operator.floats(*args))
    except OverflowError:
        return math.inf
    except ValueError:
        return math.nan


def fold(expr: Expr, values: Mapping[str, float] | None = None) -> float | None:
    """The value of an expression, or None if it has a name that `values` lacks."""
    known = values or {}

    def visit(node: Expr, args: list[float | None]) -> float | None:
        """A node's value from those of its arguments, or None if any is unknown."""
        if isinstance(node, Num):
            return node.value
        if isinstance(node, Name):
            return float(known[node.name]) if node.name in known else None
        numbers = [arg for arg in args if arg is not None]
        return apply(node.op, numbers) if len(numbers) == len(args) else None

    return reduce_tree(expr, visit)
