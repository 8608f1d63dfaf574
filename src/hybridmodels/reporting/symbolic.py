"""Expressions as SymPy objects and as LaTeX. They are built from the tree, never from text."""

import operator
from collections.abc import Callable
from typing import Any

import sympy

from hybridmodels.expressions import OPERATORS, Expr, Name, Num, reduce_tree

_WITHOUT_A_FUNCTION: dict[str, Callable[..., Any]] = {
    "-": operator.sub,
    "/": operator.truediv,
    "neg": operator.neg,
    "pi": lambda: sympy.pi,
    "if": lambda test, then, otherwise: sympy.Piecewise((then, test), (otherwise, True)),
}
_LARGEST_INTEGER = 1e6  # a larger one reads better as a float, with an exponent


def _number(value: float) -> sympy.Basic:
    is_whole = value.is_integer() and abs(value) < _LARGEST_INTEGER
    return sympy.Integer(int(value)) if is_whole else sympy.Float(value)


def _apply(op: str, args: list[sympy.Basic]) -> sympy.Basic:
    """An operator of the model language applied in SymPy, by its definition if SymPy lacks it."""
    if op in _WITHOUT_A_FUNCTION:
        return _WITHOUT_A_FUNCTION[op](*args)
    entry = OPERATORS[op]
    if entry.sympy is None:
        return entry.by_definition(args, _apply, _number)
    return getattr(sympy, entry.sympy)(*args)


def to_sympy(expr: Expr) -> Any:
    """The expression in SymPy. Every name becomes a plain symbol, `E`, `I` and `gamma` included."""

    def visit(node: Expr, args: list[sympy.Basic]) -> sympy.Basic:
        if isinstance(node, Name):
            return sympy.Symbol(node.name)
        return _number(node.value) if isinstance(node, Num) else _apply(node.op, args)

    return reduce_tree(expr, visit)


def to_latex(expr: Expr, digits: int = 4) -> str:
    converted = to_sympy(expr)
    rounded = {x: sympy.Float(f"{float(x):.{digits}g}") for x in converted.atoms(sympy.Float)}
    return sympy.latex(converted.xreplace(rounded))
