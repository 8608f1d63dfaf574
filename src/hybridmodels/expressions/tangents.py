"""Evaluate expressions on NumPy arrays that carry their derivatives.

Such an array has a last axis with the value first, and then its derivative along each direction.
"""

from collections.abc import Mapping
from functools import cache

import numpy as np

from .arithmetic import apply
from .builders import ONE, ZERO
from .operators import OPERATORS
from .tree import Call, Expr, Name, Num, reduce_tree
from .vectorising import ArrayFunction, vectorise


def constant(value: float, width: int) -> np.ndarray:
    """A number whose `width - 1` derivatives are 0."""
    found = np.zeros(width)
    found[0] = value
    return found


@cache
def _rules(op: str) -> tuple[ArrayFunction, list[ArrayFunction]]:
    """The operator as a function of its arguments, and its partial derivative by each."""
    entry = OPERATORS[op]
    labels = [str(i) for i in range(entry.arity)]
    args = tuple(map(Name, labels))
    partials = []
    for i in range(entry.arity if entry.derivative else 0):
        assert entry.derivative
        unit = (ONE if i == j else ZERO for j in range(entry.arity))
        partials.append(vectorise(entry.derivative(Call(op, args), *args, *unit), labels))
    return vectorise(Call(op, args), labels), partials


@np.errstate(all="ignore")
def with_tangents(expr: Expr, values: Mapping[str, np.ndarray], width: int) -> np.ndarray:
    """The value and the derivatives of an expression. `width` is the length of the last axis."""

    def number(value: float) -> np.ndarray:
        return constant(value, width)

    def applied(op: str, args: list[np.ndarray]) -> np.ndarray:
        if not args:
            return number(apply(op, []))
        if op == "if":
            return np.where(args[0][..., :1] != 0, args[1], args[2])
        if OPERATORS[op].definition is not None:
            return OPERATORS[op].by_definition(args, applied, number)
        (function, partials), plain = _rules(op), [arg[..., :1] for arg in args]
        value = function(plain)
        found = np.zeros((*value.shape[:-1], width))
        for partial, arg in zip(partials, args):
            if arg[..., 1:].any():  # where nothing moves, an infinite slope does not matter
                found += np.where(arg == 0, 0.0, partial(plain) * arg)
        found[..., :1] = value
        return found

    def visit(node: Expr, args: list[np.ndarray]) -> np.ndarray:
        if isinstance(node, Name):
            return values[node.name]
        return number(node.value) if isinstance(node, Num) else applied(node.op, args)

    return reduce_tree(expr, visit)
