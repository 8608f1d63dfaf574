"""Multiply out exactly, so that equal terms cancel wherever they were written."""

import math
from collections.abc import Mapping
from fractions import Fraction
from hashlib import blake2b

from hybridmodels.expressions import Call, Expr, Name, Num, names
from hybridmodels.expressions.builders import call
from hybridmodels.expressions.polynomials import (
    HIGHEST_DEGREE,
    Polynomial,
    Subexpression,
    TooLarge,
    constant,
    decimal,
    multiply_out,
    variable,
)

from .custom import CustomOperator


def expand(expr: Expr, values: Mapping[str, Fraction] | None = None) -> Polynomial:
    """The polynomial that equals `expr` wherever that is defined, with `values` for some names."""
    known = values or {}

    def other(node: Expr, args: list[Polynomial]) -> Polynomial:
        """The polynomial of a name, a number, or a call that `multiply_out` does not expand."""
        if isinstance(node, Name):
            return constant(known[node.name]) if node.name in known else variable(node.name)
        if isinstance(node, Num):
            if math.isfinite(node.value):
                return constant(decimal(node.value))
            return _opaque(call("+", node, node), [])
        try:
            return _of_call(node, args)
        except TooLarge:
            return _opaque(node, args)

    return multiply_out(expr, other)


def names_behind(name: str) -> tuple[str, ...]:
    """The names that a variable of a polynomial depends on: itself, or those in its expression."""
    return names(name.expr) if isinstance(name, Subexpression) else (name,)


def _of_call(node: Call, args: list[Polynomial]) -> Polynomial:
    """A call as a polynomial, from the polynomials of its arguments.

    Quotients and whole powers are multiplied out, and min, max and abs of numbers are evaluated.
    Any other call becomes a variable of its own.
    """
    match node.op, [arg.number for arg in args]:
        case "/", _:
            return args[0] * _reciprocal(node.args[1], args[1])
        case "^", [_, Fraction() as n] if n.denominator == 1 and abs(n) <= HIGHEST_DEGREE:
            base = args[0] if n >= 0 else _reciprocal(node.args[0], args[0])
            return base ** abs(int(n))
        case "min", [Fraction() as a, Fraction() as b]:
            return constant(min(a, b))
        case "max", [Fraction() as a, Fraction() as b]:
            return constant(max(a, b))
        case "abs", [Fraction() as a]:
            return constant(abs(a))
    if isinstance(node.op, CustomOperator) and node.op.exact is not None:
        return constant(node.op.exact)
    return _opaque(node, args)


def _reciprocal(expr: Expr, polynomial: Polynomial) -> Polynomial:
    """1 / expr, given also multiplied out."""
    if number := polynomial.number:
        return constant(1 / number)
    return _opaque(call("/", 1, expr), [constant(1), polynomial])


def _opaque(node: Call, args: list[Polynomial]) -> Polynomial:
    """A variable for a call, named by a digest, so that equal arguments give the same variable."""
    terms = [sorted((m, hex(c.numerator), hex(c.denominator)) for m, c in a.items()) for a in args]
    digest = blake2b(repr((node.op, terms)).encode(), digest_size=16).hexdigest()
    return variable(Subexpression.named(f"#{digest}", node, args))
