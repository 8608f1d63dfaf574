"""Expressions as SymPy objects and as LaTeX. They are built from the tree, never from text."""

import operator
from typing import Any

import sympy

from hybridmodels.expressions import GAS_CONSTANT, Expr, Name, Num, reduce_tree

_RULES: dict[str, Any] = {
    **{op: getattr(sympy, op) for op in ("exp", "log", "sqrt", "sin", "cos", "tan", "tanh")},
    **{"+": operator.add, "-": operator.sub, "*": operator.mul, "/": operator.truediv},
    **{"<": sympy.Lt, "<=": sympy.Le, ">": sympy.Gt, ">=": sympy.Ge},
    **{
        "^": operator.pow,
        "neg": operator.neg,
        "abs": sympy.Abs,
        "min": sympy.Min,
        "max": sympy.Max,
    },
    "pi": lambda: sympy.pi,
    "log10": lambda x: sympy.log(x, 10),
    "if": lambda test, then, otherwise: sympy.Piecewise((then, test), (otherwise, True)),
    "arrhenius": lambda k, energy, t, at: k * sympy.exp(energy / GAS_CONSTANT * (1 / at - 1 / t)),
}


def to_sympy(expr: Expr) -> Any:
    """Every name becomes a plain symbol, `E`, `I` and `gamma` included."""

    def visit(node: Expr, args: list[Any]) -> Any:
        if isinstance(node, Num):
            whole = node.value.is_integer() and abs(node.value) < 1e6
            return sympy.Integer(int(node.value)) if whole else sympy.Float(node.value)
        return sympy.Symbol(node.name) if isinstance(node, Name) else _RULES[node.op](*args)

    return reduce_tree(expr, visit)


def to_latex(expr: Expr, digits: int = 4) -> str:
    converted = to_sympy(expr)
    rounded = {x: sympy.Float(f"{float(x):.{digits}g}") for x in converted.atoms(sympy.Float)}
    return sympy.latex(converted.xreplace(rounded))
