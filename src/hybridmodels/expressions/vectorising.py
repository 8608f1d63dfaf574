"""Evaluate expressions on NumPy arrays."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from .arithmetic import apply
from .operators import OPERATORS
from .tree import Expr, Name, Num, reduce_tree

ArrayFunction = Callable[[Sequence[Any]], Any]


def _power(base: Any, exponent: Any) -> Any:
    """As `np.power`, but a negative base gives 0 unless the exponent is a whole number."""
    if np.ndim(exponent) == 0 and exponent % 1 == 0:
        return base**exponent
    negative = np.less(base, 0)
    if not negative.any():
        return base**exponent
    vanishes = negative & (exponent % 1 > 0)
    return np.where(vanishes, 0.0, np.where(vanishes, 1.0, base) ** exponent)


def _rule(op: str) -> Callable[..., Any] | None:
    """The NumPy function of an operator; None for one that is defined by others."""
    name = OPERATORS[op].numpy
    if name is None:
        return None
    return _power if op == "^" else getattr(np, name)


@np.errstate(all="ignore")
def on_arrays(expr: Expr, values: Mapping[str, np.ndarray]) -> np.ndarray:
    """The value of an expression of any depth. `vectorise` is quicker for many calls."""

    def applied(op: str, args: list[Any]) -> Any:
        if not args:
            return np.float64(apply(op, []))
        rule = _rule(op)
        return rule(*args) if rule else OPERATORS[op].by_definition(args, applied, np.float64)

    def visit(node: Expr, args: list[Any]) -> Any:
        if isinstance(node, Name):
            return values[node.name]
        return np.float64(node.value) if isinstance(node, Num) else applied(node.op, args)

    return reduce_tree(expr, visit)


def vectorise(expr: Expr, arguments: Sequence[str]) -> ArrayFunction:
    """The expression as a function of a list of NumPy arrays, one for each of `arguments`."""

    def constant(value: float) -> ArrayFunction:
        number = np.float64(value)
        return lambda values: number

    def compose(op: str, args: list[ArrayFunction]) -> ArrayFunction:
        """The function that applies `op` to the results of the functions `args`."""
        if not args:
            return constant(apply(op, []))
        if (rule := _rule(op)) is None:
            return OPERATORS[op].by_definition(args, compose, constant)
        return lambda values: rule(*[arg(values) for arg in args])

    def visit(node: Expr, args: list[ArrayFunction]) -> ArrayFunction:
        """The function that evaluates a node, from those that evaluate its arguments."""
        if isinstance(node, Name):
            place = arguments.index(node.name)
            return lambda values: values[place]
        return constant(node.value) if isinstance(node, Num) else compose(node.op, args)

    return reduce_tree(expr, visit)
